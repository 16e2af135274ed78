"""Learning rates and exploration that follow the environment steps."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tests.agents.batches import CONTINUOUS, DISCRETE, batch, exploring, same_features
from tests.test_guides import blocks
from tf_hrl.agents import DQNAgent, PPOAgent, SACAgent, TD3Agent
from tf_hrl.config.building import Builder
from tf_hrl.config.reading import read_config
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.schedules import current
from tf_hrl.core.transitions import Rollout
from tf_hrl.hierarchy import GoalList
from tf_hrl.runs.stored_config import plan_run

schedules = keras.optimizers.schedules


@pytest.mark.parametrize(
    ("kind", "spaces", "settings"),
    [
        (DQNAgent, DISCRETE, ["learning_rate"]),
        (
            TD3Agent,
            CONTINUOUS,
            ["critic_learning_rate", "exploration_noise", "random_action_share"],
        ),
        (SACAgent, CONTINUOUS, ["actor_learning_rate", "target_entropy"]),
        (partial(PPOAgent, epochs=1), DISCRETE, ["learning_rate", "entropy_weight", "clip_ratio"]),
    ],
)
def test_a_schedule_acts_as_its_present_value_would(kind, spaces, settings):
    def results(value):
        keras.utils.set_random_seed(0)
        agent = kind(spaces, hidden_sizes=[], **dict.fromkeys(settings, value))
        agent.set_env_steps(tf.constant(75, tf.int64))
        data, yes = batch(spaces, annotations=tf.fill([8], -2.0)), tf.ones([8, 1], tf.bool)
        metrics = agent.learn_from_batch(
            Rollout(data, yes, ~yes) if agent.rollout_steps else data, Rng(0)
        )
        return [*metrics.values(), agent.act(same_features(64), exploring())]

    scheduled = results(schedules.PolynomialDecay(1.0, 100, 0.0))
    for got, wanted in zip(scheduled, results(0.25), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5)


def test_a_managers_schedules_count_the_steps_of_all_rows_in_the_compiled_loop():
    rate = schedules.PiecewiseConstantDecay([24], [0.1, 0.0])
    epsilon = schedules.PolynomialDecay(1.0, 96, 0.0)
    manager = partial(DQNAgent, hidden_sizes=[], learning_rate=rate, epsilon_schedule=epsilon)
    levels = [
        toys.level(manager),
        toys.level(toys.Scripted, in_action_space=GoalList([1, 2], [0], stop_at_goal=False)),
    ]
    graph = toys.build(levels, toys.Counter, limits=[1, 3], num_envs=2, eager=False)
    weights = [graph.get_weights()["level_0/agent/network/weights"]]
    for _ in range(4):
        graph.train_and_act(12)
        weights.append(graph.get_weights()["level_0/agent/network/weights"])
    assert np.diff(weights, axis=0).any(axis=1).tolist() == [True, True, False, False]
    assert graph.levels[0].agent.epsilon(None) == 0.5


def test_the_manuals_schedules_build(tmp_path):
    (path := tmp_path / "mine.gin").write_text(
        "include 'hiro'\n" + "".join(x for x in blocks("agents.md", "gin") if "Decay" in x)
    )
    plan = plan_run(read_config([path]))
    manager, _ = Builder(plan).build(plan.root).graph_manager.agents_params
    agent = manager.agent(CONTINUOUS, hidden_sizes=[])
    agent.set_env_steps(tf.constant(100_000, tf.int64))
    assert float(current(agent.exploration_noise)) == pytest.approx(
        0.25
    )  # half way down the cosine


@pytest.mark.parametrize(
    ("first", "message"), [(1, "whole number 1.* Write 1.0"), (2.0, "from 0 to 1, not 2.0")]
)
def test_a_schedule_that_begins_wrongly_is_refused(first, message):
    with pytest.raises(UsageError, match=f"DQNAgent.epsilon_schedule .*{message}"):
        DQNAgent(DISCRETE, epsilon_schedule=schedules.PolynomialDecay(first, 10, 0.1))
