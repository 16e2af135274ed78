import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tests.agents.batches import DISCRETE, batch, exploring, features, gradient, pieces
from tf_hrl.agents import BootstrappedDQNAgent, DQNAgent
from tf_hrl.agents.dqn import argmax_with_random_ties, vote
from tf_hrl.core.random import Rng
from tf_hrl.hierarchy import GoalList

HEADS = 4


def make(**options):
    keras.utils.set_random_seed(0)
    defaults = {"num_heads": HEADS, "hidden_sizes": [6], "discount": 0.9, "epsilon_start": 0.0}
    return BootstrappedDQNAgent(DISCRETE, **defaults | options)


def with_q(agent, q):
    agent.q_values = lambda observation: tf.constant(q, tf.float32)
    return agent


def parts(arrays):
    """The torso's kernel and bias, and the heads' kernels and biases."""
    return [next(x for x in arrays if x.shape == s) for s in [(4, 6), (6,), (4, 6, 3), (4, 1, 3)]]


def head_q(weights, head, x):
    torso, bias, kernels, biases = parts(weights)
    return np.maximum(x @ torso + bias, 0) @ kernels[head] + biases[head, 0]


@pytest.mark.parametrize(("double", "prior_scale"), [(False, 0.0), (True, 3.0)])
def test_the_compiled_update_matches_a_loop_over_samples_and_heads(double, prior_scale):
    agent = make(double=double, prior_scale=prior_scale, mask_probability=0.5)
    agent.network.target_weights.assign(Rng(5).normal(agent.network.weights.shape))
    data = batch(DISCRETE, annotations=Rng(6).bernoulli([8, HEADS], 0.5))
    online, target = pieces(agent.network), pieces(agent.network, agent.network.target_weights)
    prior = pieces(agent.prior or agent.network)

    def q(weights, head, x):
        return head_q(weights, head, x) + prior_scale * head_q(prior, head, x)

    wanted, loss = np.zeros([HEADS, 8]), 0.0
    columns = [x.numpy() for x in tf.nest.flatten(data[:6])]
    for i, (s, a, r, next_s, done, mask) in enumerate(zip(*columns, strict=True)):
        for k in range(HEADS):
            best = np.argmax(q(online if double else target, k, next_s))
            wanted[k, i] = r + 0.9 * (not done) * q(target, k, next_s)[best]
            error = abs(q(online, k, s)[a] - wanted[k, i])
            loss += mask[k] * (error**2 / 2 if error < 1 else error - 0.5) / 8

    update = tf.function(
        lambda: (agent.targets(data), agent.learn_from_batch(data, Rng(0))),
        jit_compile=True,
        autograph=False,
    )
    targets, metrics = update()
    np.testing.assert_allclose(targets, wanted, rtol=1e-4, atol=1e-5)
    assert metrics["loss"].numpy() == pytest.approx(loss, rel=1e-4)
    if prior_scale:
        assert all(map(np.array_equal, prior, pieces(agent.prior)))


def test_only_unmasked_heads_and_the_action_taken_get_a_gradient():
    agent = make(mask_probability=0.5)
    data = batch(DISCRETE, annotations=tf.constant([[True, False, True, False]] * 8))
    agent.learn_from_batch(data._replace(action=tf.ones([8], tf.int64)), Rng(0))
    _, _, kernels, biases = parts(gradient(agent.network))
    moved = np.abs(kernels).sum(axis=1) + np.abs(biases[:, 0]) > 0
    assert np.argwhere(moved).tolist() == [[0, 1], [2, 1]]


def test_the_torso_gets_one_kth_of_each_heads_gradient():
    agent, data = make(huber_loss=False), batch(DISCRETE)
    weights, targets = [tf.constant(x) for x in parts(pieces(agent.network))], agent.targets(data)
    with tf.GradientTape() as tape:
        tape.watch(weights)
        q = tf.nn.relu(data.observation.vector @ weights[0] + weights[1]) @ weights[2] + weights[3]
        errors = tf.reduce_sum(q * tf.one_hot(data.action, 3), axis=2) - targets
        loss = tf.reduce_sum(errors**2 / 2) / 8
    agent.learn_from_batch(data, Rng(0))
    plain = tape.gradient(loss, weights)
    scales = [1 / HEADS, 1 / HEADS, 1, 1]
    for ours, unscaled, scale in zip(parts(gradient(agent.network)), plain, scales, strict=True):
        np.testing.assert_allclose(ours, scale * unscaled, rtol=1e-3, atol=1e-6)


def test_separate_networks_share_no_weights():
    agent = make(separate_networks=True, mask_probability=0.5)
    only_third = tf.constant([[False, False, True, False]] * 8)
    before = agent.q_values(features(5)).numpy()
    agent.learn_from_batch(batch(DISCRETE, annotations=only_third), Rng(0))
    moved = (agent.q_values(features(5)).numpy() != before).any(axis=(1, 2))
    assert moved.tolist() == [False, False, True, False]


def test_a_dueling_head_is_a_value_plus_centred_advantages():
    agent = DQNAgent(DISCRETE, hidden_sizes=[], dueling=True)
    kernel, bias = pieces(agent.network)
    raw = features(5).vector.numpy() @ kernel[0] + bias[0]
    wanted = raw[:, :1] + raw[:, 1:] - raw[:, 1:].mean(axis=1, keepdims=True)
    np.testing.assert_allclose(agent.q_values(features(5))[0], wanted, atol=1e-5)


def test_the_target_is_copied_once_a_period():
    agent = make(target_update_period=2)
    equal = []
    for _ in range(4):
        agent.learn_from_batch(batch(DISCRETE), Rng(0))
        equal.append(np.array_equal(agent.network.weights, agent.network.target_weights))
    assert equal == [False, True, False, True]


def test_evaluation_takes_the_vote_and_a_tie_goes_to_the_lowest_action():
    outvoted = [[[0, 1, 0]], [[0, 1, 0]], [[0, 0, 99]], [[1, 0, 0]]]
    assert with_q(make(), outvoted).act(features(1), None).numpy().tolist() == [1]
    assert vote(tf.constant([[[0.0, 0, 9]], [[0, 1, 0]]])).numpy().tolist() == [1]


def test_training_follows_each_rows_own_head():
    agent = with_q(make(), np.eye(3)[[0, 1, 2, 1], None].repeat(4, axis=1))
    heads = tf.constant([2, 0, 3, 1], tf.int64)
    assert agent.act(features(4), exploring(episode=heads)).numpy().tolist() == [2, 0, 1, 1]


@pytest.mark.parametrize(("weight", "action"), [(0.45, 0), (0.55, 1)])
def test_ucb_adds_the_population_deviation_in_training_only(weight, action):
    q = [[[1, -2]], [[1, -2]], [[1, 2]], [[1, 2]]]  # means 1 and 0, deviations 0 and 2
    agent = with_q(make(ucb_weight=weight), q)
    assert agent.act(features(1), exploring()).numpy().tolist() == [action]
    assert agent.act(features(1), None).numpy().tolist() == [0]


def test_epsilon_falls_linearly_and_sets_the_share_of_random_actions():
    agent = DQNAgent(DISCRETE, hidden_sizes=[], epsilon_end=0.2, epsilon_steps=100)
    np.testing.assert_allclose(agent.epsilon(tf.constant([0, 50, 100, 900])), [1, 0.6, 0.2, 0.2])
    actions = with_q(agent, [[[0, 1, 0]] * 4000]).act(features(4000), exploring(steps=50))
    np.testing.assert_allclose(np.bincount(actions) / 4000, [0.2, 0.6, 0.2], atol=0.03)


def test_ties_are_broken_at_random():
    picks = argmax_with_random_ties(tf.constant([[1.0, 0.0, 1.0]] * 2000), Rng(0))
    np.testing.assert_allclose(np.bincount(picks) / 2000, [0.5, 0, 0.5], atol=0.04)


class HeadTeller(BootstrappedDQNAgent):
    """Plays the number of its head."""

    def __init__(self, spaces):
        super().__init__(spaces, num_heads=50, hidden_sizes=[], mask_probability=0.3)

    def act(self, observation, exploration):
        return exploration.episode


def test_a_head_lasts_an_episode_or_below_the_top_a_run_and_masks_are_stored():
    goals = GoalList(range(50), [0], stop_at_goal=False)
    graph = toys.build(
        [toys.level(HeadTeller, updates_per_step=0, in_action_space=x) for x in (None, goals)],
        toys.counter("tensor", [4, 4], actions=toys.spaces.Discrete(50)),
        limits=2,
        num_envs=2,
    )
    graph.train_and_act(16)
    for index in (0, 1):
        rows = [toys.stored(graph, index, row) for row in (0, 1)]
        pairs = np.array([row.action for row in rows]).reshape(2, -1, 2)
        assert (pairs[..., 0] == pairs[..., 1]).all()
        assert (pairs[0] != pairs[1]).any()
        assert (pairs[:, 0] != pairs[:, 1]).any()
    masks = np.concatenate([row.annotations for row in rows])
    assert masks.mean() == pytest.approx(0.3, abs=0.05)
    assert len(np.unique(masks, axis=0)) == 16
