import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tests.agents.batches import CONTINUOUS, DISCRETE, batch, exploring, same_features
from tf_hrl.agents import PPOAgent
from tf_hrl.agents.ppo import _descending_order
from tf_hrl.core import resources
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import compiled
from tf_hrl.core.transitions import Rollout, Transition


def make(spaces, **options):
    keras.utils.set_random_seed(0)
    return PPOAgent(spaces, **{"hidden_sizes": [8], "epochs": 2, "batch_size": 64} | options)


def scramble(agent):
    agent.network.weights.assign(0.5 * Rng(1).normal(agent.network.weights.shape))
    return agent


def test_a_shuffle_follows_its_keys_and_keeps_ties_in_order():
    keys = np.random.default_rng(0).uniform(0, 3, (3, 500)).round(2).astype(np.float32)
    order = compiled(_descending_order)(tf.constant(keys))
    np.testing.assert_array_equal(order, np.argsort(-keys, kind="stable"))


def test_discrete_actions_are_drawn_with_the_probabilities_that_are_stored():
    agent = scramble(make(DISCRETE))
    shares = np.bincount(agent.act(same_features(8000), exploring())) / 8000
    logp = agent.annotate(same_features(3), tf.range(3, dtype=tf.int64), Rng(0))
    np.testing.assert_allclose(shares, np.exp(logp), atol=0.02)
    assert agent.act(same_features(1), None).numpy()[0] == shares.argmax()


def test_continuous_actions_are_drawn_with_the_density_that_is_stored():
    agent = make(CONTINUOUS, initial_std=0.8)
    actions = agent.act(same_features(4000), exploring())
    z = (actions - agent.act(same_features(1), None)).numpy() / 0.8
    np.testing.assert_allclose(z.std(axis=0), 1, atol=0.04)
    wanted = (-(z**2) / 2 - np.log(0.8 * np.sqrt(2 * np.pi))).sum(axis=1)
    np.testing.assert_allclose(
        agent.annotate(same_features(4000), actions, None), wanted, atol=1e-4
    )


def test_returns_stop_at_a_runs_end_and_bootstrap_unless_it_is_terminal():
    agent = make(CONTINUOUS, discount=0.5, gae_lambda=1.0)
    agent.critic_net = lambda observation, action: tf.fill([5], 8.0)
    steps = batch(CONTINUOUS, 5, tf.zeros([5]), 0.5)._replace(
        reward=tf.ones([5]), terminal=tf.constant([False, True, False, False, False])
    )
    continues = tf.constant([[True], [False], [True], [False], [False]])
    rollout = Rollout(steps, tf.ones([5, 1], tf.bool), continues)
    returns = [1 + 0.5 * 1, 1, 1 + 0.5 * 5, 1 + 0.5 * 8, 1 + 0.5 * 8]
    assert agent.learn_from_batch(rollout, Rng(0))["q"].numpy() == pytest.approx(np.mean(returns))


def test_the_empty_slots_of_a_rollout_change_nothing():
    valid = np.array([[True, True], [True, False], [True, False], [True, False]])
    continues = tf.constant(np.pad(valid[1:], [(0, 1), (0, 0)]))
    weights = []
    for rubbish in (0.0, 1000.0):
        agent, steps = make(CONTINUOUS, batch_size=4), batch(CONTINUOUS, 8, tf.fill([8], -2.0))
        steps = steps._replace(reward=tf.where(valid.ravel(), steps.reward, rubbish))
        agent.learn_from_batch(Rollout(steps, tf.constant(valid), continues), Rng(0))
        weights.append(agent.network.weights.numpy())
    np.testing.assert_array_equal(*weights)
    assert (weights[0] != make(CONTINUOUS).network.weights.numpy()).any()


@pytest.mark.parametrize("spaces", [DISCRETE, CONTINUOUS], ids=["discrete", "continuous"])
def test_an_update_makes_the_better_actions_likelier(spaces):
    agent, observation = make(spaces, learning_rate=0.01), same_features(64)
    action = agent.act(observation, exploring())
    is_good = (action == 2 if spaces.is_discrete else action[:, 0] > 0).numpy()
    logp, ends = agent.annotate(observation, action, None), tf.ones([1, 64], tf.bool)
    steps = Transition(
        observation, action, np.float32(is_good), observation, ends[0], logp, tf.ones([64])
    )
    agent.learn_from_batch(Rollout(steps, ends, ~ends), Rng(0))
    gain = (agent.annotate(observation, action, None) - logp).numpy()
    assert gain[is_good].mean() > 0 > gain[~is_good].mean()


def test_a_rollout_whose_activations_cannot_fit_is_refused(monkeypatch):
    graph = toys.build([toys.level("ppo")], toys.counter("tensor"), eager=False)
    monkeypatch.setattr(resources, "available_bytes", lambda: 10)
    with pytest.raises(UsageError, match="^Valuing a rollout .* Lower PPOAgent.rollout_steps or"):
        graph.train_and_act(1)
