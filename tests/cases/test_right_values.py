"""The small environments, each for what could go wrong with it.

Learning takes seconds, so only those that are about the scale of an input or an output are learnt
here, with smaller networks. benchmarks/environments.py trains the whole presets on all.
"""

import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tests.cases.catalog import SMALL
from tf_hrl.graph import EnvironmentEpisodes

_SMALLER = {
    "dqn": ["DQNAgent.hidden_sizes = [32]", "DQNAgent.learning_rate = 5e-3"],
    "td3": [
        "TD3Agent.hidden_sizes = [32, 32]",
        "TD3Agent.batch_size = 32",
        "TD3Agent.actor_learning_rate = 1e-3",
        "TD3Agent.critic_learning_rate = 3e-3",
        "TD3Agent.discount = 0.9",
        "TD3Agent.tau = 0.05",
    ],
    "ppo": ["PPOAgent.hidden_sizes = [16]"],
}
_STEPS = {"dqn": (400, 600), "td3": (1000, 2000)}  # of heatup, and of training


@pytest.fixture
def smaller(build):
    return lambda name, eager=True: build(SMALL[name], _SMALLER[SMALL[name].preset], eager)


def evaluated(graph, episodes=1):
    figures = graph.evaluate(EnvironmentEpisodes(episodes))
    return figures["return_mean"], figures["episode_length"]


@pytest.mark.parametrize(("name", "length"), [("SkipOverLimit", 10), ("PaidAtLimit", 40)])
def test_any_policy_earns_what_the_wrappers_pay(smaller, name, length):
    assert evaluated(smaller(name)) == (40, length)


@pytest.mark.parametrize("name", ["ByteBoard", "LooseBounds", "IntegerBox"])
def test_the_right_return_is_learnt(smaller, name):
    graph, (heatup, training) = smaller(name, eager=False), _STEPS[SMALL[name].preset]
    graph.heatup(heatup)
    graph.train_and_act(training)
    assert evaluated(graph, 10) == (10, 10)


@pytest.mark.parametrize(
    ("name", "outputs"), [("Switches", 32), ("Masked", 4), ("NamedSensors", 4), ("Exclusive", 4)]
)
def test_the_agent_sees_the_whole_clue_and_plays_a_legal_episode(smaller, name, outputs):
    graph = smaller(name)
    spaces = graph.levels[0].agent.spaces
    assert (spaces.observation.vector.shape, spaces.action_size) == ([4], outputs)
    assert spaces.is_masked == (name == "Masked")
    assert evaluated(graph)[1] == 10


@pytest.mark.parametrize("name", ["Reach", "NestedGoal"])
def test_a_fall_keeps_its_cost_and_its_ending_whatever_the_goal(smaller, name):
    graph = smaller(name)
    graph.heatup(1)
    simulator = toys.simulator(graph)
    simulator.x, step = simulator.goal, simulator.step
    simulator.step = lambda action: step(0 * action)
    graph.heatup(1)  # A real success, which shows that reaching the goal ends nothing.
    simulator.x = np.float32([1.2])
    graph.heatup(1)
    level, played = graph.levels[0], toys.stored(graph)
    relabelled = level.with_target(played, played.next_achieved, tf.ones([3], tf.bool))
    scored = graph.collector.trainers[level.name].score(relabelled, played)
    assert played.reward.numpy().tolist() == [-1, 0, -51]
    assert scored.reward.numpy().tolist() == [0, 0, -50]
    assert scored.terminal.numpy().tolist() == [False, False, True]
