"""Agents under action masks, and with one choice for each element of an action."""

import dataclasses
import itertools
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tests.agents.batches import DISCRETE, batch, exploring, features, same_features
from tests.hierarchy.test_masks import OneWay
from tf_hrl.agents import BootstrappedDQNAgent, DQNAgent, PPOAgent, RandomAgent
from tf_hrl.core.random import Rng
from tf_hrl.core.transitions import Rollout, Transition

ELEMENTS = dataclasses.replace(DISCRETE, action=spaces.MultiDiscrete([2, 3]))
SMALL = {"hidden_sizes": [6]}
HEADS = SMALL | {"num_heads": 3, "epsilon_start": 0.5}
AGENTS = {
    "random": RandomAgent,
    "dqn": partial(DQNAgent, **SMALL, epsilon_start=0.5),
    "vote": partial(BootstrappedDQNAgent, **HEADS),
    "ucb": partial(BootstrappedDQNAgent, **HEADS, ucb_weight=9.0),
    "ppo": partial(PPOAgent, **SMALL),
}
both_kinds = pytest.mark.parametrize(
    "agent_spaces", [DISCRETE, ELEMENTS], ids=["index", "elements"]
)


def make(kind, agent_spaces, **options):
    keras.utils.set_random_seed(0)
    return kind(agent_spaces, **options)


def columns(agent_spaces, actions):
    """Where a mask has each value of these actions: [B, elements]."""
    starts = [0, 2] if agent_spaces is ELEMENTS else [0]
    return np.reshape(actions, [-1, len(starts)]) + starts


def random_mask(agent_spaces, rows):
    mask = Rng(4).bernoulli([rows, agent_spaces.action_size], 0.3).numpy()
    np.put_along_axis(mask, columns(agent_spaces, agent_spaces.random_actions(rows, Rng(5))), 1, 1)
    return mask


@both_kinds
@pytest.mark.parametrize("name", AGENTS)
def test_no_agent_picks_a_barred_action(name, agent_spaces):
    agent, mask = make(AGENTS[name], agent_spaces), random_mask(agent_spaces, 200)
    observation = features(200).with_mask(tf.constant(mask))
    for exploration in (None, exploring(episode=agent.begin_episode(200, Rng(0)))):
        chosen = columns(agent_spaces, agent.act(observation, exploration))
        assert np.take_along_axis(mask, chosen, axis=1).all()
        assert len(np.unique(chosen)) == agent_spaces.action_size


def test_random_actions_are_uniform_over_what_is_allowed():
    mask = tf.constant([[True, True, True, False, True]] * 4000)
    chosen = columns(ELEMENTS, ELEMENTS.random_actions(4000, Rng(0), mask))
    np.testing.assert_allclose(
        np.bincount(chosen.ravel()) / 4000, [0.5, 0.5, 0.5, 0, 0.5], atol=0.03
    )


@both_kinds
@pytest.mark.parametrize("double", [False, True])
def test_a_target_takes_the_best_action_that_the_next_state_allows(double, agent_spaces):
    agent = make(DQNAgent, agent_spaces, **SMALL, discount=0.9, double=double)
    agent.network.target_weights.assign(Rng(5).normal(agent.network.weights.shape))
    data, mask = batch(agent_spaces, 20), random_mask(agent_spaces, 20)
    mask[data.terminal.numpy()] = False
    following = data.next_observation
    online, target = (agent.q_values(following, x)[0].numpy() for x in (None, agent.network.target))
    actions = itertools.product(range(2), range(3)) if agent_spaces is ELEMENTS else range(3)
    every, wanted = columns(agent_spaces, list(actions)), data.reward.numpy()
    for i in np.flatnonzero(~data.terminal):
        allowed = every[mask[i, every].all(axis=1)]
        best = allowed[(online if double else target)[i, allowed].mean(axis=1).argmax()]
        wanted[i] += 0.9 * target[i, best].mean()
    data = data._replace(
        observation=data.observation.with_mask(tf.constant(~mask)),
        next_observation=following.with_mask(tf.constant(mask)),
    )
    np.testing.assert_allclose(agent.targets(data)[0], wanted, rtol=1e-4, atol=1e-5)
    agent.learn_from_batch(data, Rng(0))
    assert np.isfinite(agent.network.weights).all()


def test_ppo_draws_stores_and_learns_with_the_masked_distribution():
    agent = make(PPOAgent, ELEMENTS, hidden_sizes=[], epochs=1, batch_size=4000, entropy_weight=9)
    agent.network.weights.assign(0.3 * Rng(1).normal(agent.network.weights.shape))
    mask = np.array([True, True, True, False, True])
    observation = same_features(4000).with_mask(tf.constant([mask] * 4000))
    logits = agent.network(observation)[0].numpy()[0]
    odds = np.exp(logits) * mask
    shares = np.concatenate([odds[:2] / odds[:2].sum(), odds[2:] / odds[2:].sum()])

    action = agent.act(observation, exploring())
    chosen, logp = columns(ELEMENTS, action), agent.annotate(observation, action, None)
    np.testing.assert_allclose(np.bincount(chosen.ravel()) / 4000, shares, atol=0.03)
    np.testing.assert_allclose(np.exp(logp), shares[chosen].prod(axis=1), rtol=1e-4)

    ends = tf.ones([1, 4000], tf.bool)
    steps = Transition(
        observation, action, Rng(2).normal([4000]), observation, ends[0], logp, tf.ones([4000])
    )
    entropy = agent.learn_from_batch(Rollout(steps, ends, ~ends), Rng(0))["entropy"]
    assert entropy.numpy() == pytest.approx(-shares[mask] @ np.log(shares[mask]), rel=1e-3)
    moved = agent.network(observation)[0].numpy()[0] - logits
    assert (np.abs(moved) > 1e-5).tolist() == mask.tolist()


@pytest.mark.parametrize(
    ("kind", "choices", "wanted"),
    [
        (DQNAgent, (10, 10, 10), spaces.Discrete(1000)),
        (DQNAgent, (2,) * 10, spaces.MultiDiscrete([2] * 10)),
        (PPOAgent, (2, 3), spaces.MultiDiscrete([2, 3])),
        (PPOAgent, (3,), spaces.Discrete(3)),
    ],
)
def test_each_agent_takes_the_form_of_action_that_suits_it(kind, choices, wanted):
    assert kind(dataclasses.replace(DISCRETE, choices=choices), **SMALL).spaces.action == wanted


class Peeking(DQNAgent):
    def act(self, observation, exploration):
        self.mask = observation.mask
        return super().act(observation, exploration)


class Stubborn(DQNAgent):
    def act(self, observation, exploration):
        return tf.zeros([len(observation.vector)], tf.int64)


def test_a_subclass_with_its_own_act_keeps_the_mask_and_plays_no_barred_action():
    for kind in (Stubborn, Peeking):
        graph = toys.build([toys.level(partial(kind, hidden_sizes=[], batch_size=2))], OneWay)
        graph.train_and_act(2)
        assert toys.simulator(graph).received == [5, 6]  # The actions count from 5.
    assert graph.levels[0].agent.mask.numpy().tolist() == [[False, False, True]]
