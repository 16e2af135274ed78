"""Windows, turns that an agent ends, a manager's values, and the two methods built on them."""

import ast
import importlib
import runpy
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_hrl
from tests import toys
from tests.agents.batches import CONTINUOUS, DISCRETE, batch, exploring, features
from tf_hrl.agents import (
    ManagerValues,
    PPOAgent,
    ReplayWindow,
    Rng,
    Rollout,
    SACAgent,
    TD3Agent,
    UsageError,
)
from tf_hrl.filters import RewardNormalization
from tf_hrl.option_critic import OptionCriticAgent, Options

ROOT = Path(__file__).parents[2]
METHODS = ["tf_hrl/option_critic.py", "examples/recurrent_agent.py"]


class Summing(toys.Scripted):
    """Its state is the sum of the times that it has seen."""

    state_spec = tf.TensorSpec([1])

    def __init__(self, spaces, window):
        super().__init__(spaces, batch_size=24)
        self.replay_window = window

    def step(self, observation, state, exploration):
        return self.act(observation, exploration), state + observation.vector[:, :1]

    def learn_from_batch(self, batch, rng):
        states = batch.history.states(lambda seen, state, _: self.step(seen, state, None)[1])
        times = batch.observation.vector[:, 0], batch.next_observation.vector[:, 0]
        self.seen = np.stack([*times, *(state[:, 0] for state in states)], axis=1)
        return {}


def summed(window):
    graph = toys.build([toys.level(partial(Summing, window=window))], toys.Counter, max_frames=6)
    graph.heatup(11)
    graph.train_and_act(1)
    return graph.levels[0].agent.seen.T


def test_a_windows_states_are_those_of_acting_across_episodes_and_n_steps():
    time, next_time, before, after = summed(ReplayWindow(length=3, burn_in=2, n_step=2))
    np.testing.assert_array_equal(next_time, np.minimum(time + 2, 6))
    np.testing.assert_array_equal(before, time * (time - 1) / 2)
    np.testing.assert_array_equal(after, next_time * (next_time - 1) / 2)


def test_without_stored_states_only_the_burn_in_counts():
    time, _, before, _ = summed(ReplayWindow(burn_in=2, stored_state=False))
    np.testing.assert_array_equal(before, np.maximum(time - 1, 0) + np.maximum(time - 2, 0))


class Chooser(toys.Scripted):
    """Picks option t % 2, and values option i at t + 100 i."""

    def act(self, observation, exploration):
        return tf.cast(observation.vector[:, 0], tf.int64) % 2

    def critic_net(self, observation, action):
        return observation.vector[:, 0] + 100 * tf.cast(action, tf.float32)


class Quitter(toys.Scripted):
    """Ends its turn at each multiple of 3."""

    needs_manager_values = True

    def ends_turn(self, observation, exploration):
        return observation.vector[:, 0] % 3 == 0


def options(manager=Chooser, **own):
    worker = toys.level(partial(Quitter, batch_size=64), in_action_space=Options(2), **own)
    return toys.build([toys.level(manager), worker], toys.Counter, [1, None], max_frames=9)


def test_an_agent_ends_its_turn_in_training_evaluation_and_the_export(tmp_path):
    graph = options()
    graph.train_and_act(9)
    assert toys.stored(graph).steps.numpy().tolist() == [3, 3, 3]
    assert graph.evaluate(tf_hrl.graph.EnvironmentEpisodes(1))["levels"][1]["turn_length"] == 3
    policy, chosen = toys.exported(graph, tmp_path), []
    for t in range(7):
        policy.act(np.float32([t, 0]), t == 0)
        chosen.append(int(policy.directives["directive_1"]))
    assert chosen == [0, 0, 0, 1, 1, 1, 0]


def test_a_worker_gets_its_managers_values_in_its_own_units():
    graph = options(input_filter=[RewardNormalization()])
    graph.train_and_act(9)
    got = graph.levels[1].agent.batches[-1]
    time, in_task = got.next_observation.vector[:, 0], graph.levels[1].input.task_value
    given = (time - 1) // 3 * 3 % 2
    np.testing.assert_allclose(in_task(got.manager.current), time + 100 * given, rtol=1e-4)
    np.testing.assert_allclose(in_task(got.manager.best), time + 100 * (time % 2), rtol=1e-4)


def test_a_manager_without_values_is_refused():
    with pytest.raises(UsageError, match="^level_1: Quitter learns from its manager's values"):
        options(toys.Scripted)


@pytest.mark.parametrize(("gain", "ends_more"), [(0.09, False), (0.11, True)])
def test_an_option_learns_to_end_only_where_a_change_is_worth_its_cost(gain, ends_more):
    keras.utils.set_random_seed(0)
    agent = OptionCriticAgent(DISCRETE, hidden_sizes=[], deliberation_cost=0.1)
    agent.policy.weights.assign(tf.zeros_like(agent.policy.weights))
    data = batch(DISCRETE)._replace(manager=ManagerValues(tf.ones([8]), tf.fill([8], 1 + gain)))
    agent.learn_from_batch(data, Rng(0))
    assert (agent.policy(data.next_observation)[:, -1].numpy().mean() > 0) == ends_more


def test_the_value_on_arrival_mixes_going_on_with_switching():
    agent = OptionCriticAgent(DISCRETE, hidden_sizes=[])
    agent.policy = lambda _: tf.constant([[9.0, 1, 0, np.log(3)]], tf.float32)
    agent.critic.target = lambda _: tf.constant([[1.0, 2, 4]])
    after = features(1).with_mask(tf.constant([[False, True, True]]))
    value = agent.value_on_arrival(batch(DISCRETE, 1)._replace(next_observation=after), 10.0)
    assert float(value[0]) == pytest.approx(0.25 * 2 + 0.75 * 10)


@pytest.mark.parametrize("path", METHODS)
def test_a_method_imports_only_what_is_public(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tf_hrl"):
            assert node.module.count(".") == 1
            assert {x.name for x in node.names} <= set(importlib.import_module(node.module).__all__)


@pytest.mark.slow
def test_the_recurrent_example_learns_to_remember():
    assert runpy.run_path(str(ROOT / METHODS[1]))["model"].evaluate(100).success_rate == 1


@pytest.mark.slow
def test_option_critic_solves_four_rooms():
    model = tf_hrl.Model("option_critic", seed=100)
    model.train(70_000, progress_bar=False)
    result = model.evaluate(5, checkpoint="best")
    assert result.success_rate == 1


@pytest.mark.parametrize("kind", [TD3Agent, SACAgent])
def test_only_demonstrated_actions_that_the_critic_prefers_are_imitated(kind):
    agent = kind(CONTINUOUS, hidden_sizes=[])
    agent.critic_net = lambda observation, action: action[:, 0]
    shown, weight = tf.constant([[1.0, 0], [-1, 0], [1, 0]]), tf.constant([2.0, 2, 0])
    data = batch(CONTINUOUS, 3)._replace(action=shown, imitation_weight=weight)
    term = agent.imitation_term(tf.zeros([3, 2]), tf.fill([3], -3.0), data)
    assert float(term) == pytest.approx(3 * (2 * 0.5) / 3)


def test_ppos_torso_is_the_policy_that_acted_despite_dropout_and_batch_statistics():
    def torso():
        return keras.Sequential([keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)])

    agent = PPOAgent(CONTINUOUS, hidden_sizes=[], torso=torso, epochs=1, learning_rate=1e-12)
    agent.network.weights.assign(Rng(1).uniform(agent.network.weights.shape, 0.1, 1.0))
    data, logps, own = batch(CONTINUOUS), [], agent._logp_and_entropy
    data = data._replace(action=agent.act(data.observation, exploring()))
    data = data._replace(annotations=agent.annotate(data.observation, data.action, None))
    agent._logp_and_entropy = lambda *given: logps.append(own(*given)[0]) or own(*given)
    yes = tf.ones([8, 1], tf.bool)
    agent.learn_from_batch(Rollout(data, yes, ~yes), Rng(0))
    np.testing.assert_allclose(np.sort(logps[0]), np.sort(data.annotations), rtol=1e-4)
