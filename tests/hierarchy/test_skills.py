import dataclasses
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tf_hrl.agents import RandomAgent
from tf_hrl.core.errors import UsageError
from tf_hrl.filters import ObservationNormalization
from tf_hrl.graph import AgentParameters
from tf_hrl.hierarchy import GoalSpace, LevelSkill, Skill, Skills

ACTIONS = spaces.Box(-100.0, 100.0, (1,))
ENV = toys.counter("gymnasium", [8], actions=ACTIONS)


class InTurn(toys.Scripted):
    """Picks the next skill every two steps."""

    def act(self, observation, exploration):
        return tf.cast(observation.vector[:, 0], tf.int64) // 2 % self.spaces.action_size


class Stopwatch(Skill):
    """Acts 50 plus the steps of its run so far."""

    state_size = 1

    def act(self, observation, is_first, state):
        state = tf.where(is_first[:, None], 0.0, state) + 1
        return 50 + state, state


@pytest.fixture(scope="module")
def worker():
    """A level that has been trained alone, on the goals of a random manager."""
    parameters = toys.level(
        "td3",
        in_action_space=GoalSpace([0], -4, 4, relative=True),
        input_filter=[ObservationNormalization()],
    )
    graph = toys.build([toys.level(RandomAgent), parameters], ENV, limits=[1, 2])
    start = graph.get_weights()
    graph.train_and_act(4)
    assert list(graph.collector.trainers) == ["level_1"]
    assert len(set(toys.stored(graph, 1).target.numpy().ravel())) == 2
    assert "level_1/agent/actor/weights" in toys.changed(start, graph.get_weights())
    weights = {name: x.numpy() for name, x in graph.levels[1].variables().items()}
    return graph.levels[1], dataclasses.replace(parameters, initial_weights=weights)


def best_action(level, t, target):
    view = {"observation": tf.constant([[t, 0.0]])}
    features = level.features(view, tf.constant([[float(target)]]), view["observation"][:, :1])
    return level.output(level.agent.act(features, None)).numpy().item()


def test_a_manager_plays_functions_stateful_skills_and_trained_levels(worker, tmp_path):
    trained, parameters = worker
    skills = [lambda x: -x[:, :1], lambda _: [7.0], Stopwatch(), LevelSkill(parameters, [3.0])]
    levels = [toys.level(InTurn), AgentParameters(in_action_space=Skills(skills))]
    graph = toys.build(levels, ENV, limits=[1, 2], eager=False)
    wanted = [0, -1, 7, 7, 51, 52, best_action(trained, 6, 9), best_action(trained, 7, 9)]

    graph.train_and_act(16)
    np.testing.assert_allclose(np.ravel(toys.simulator(graph).received), 2 * wanted, atol=1e-3)
    assert toys.stored(graph).reward.numpy().tolist() == 2 * [3, 7, 11, 15]
    assert graph.evaluate(1)["return_mean"] == 36

    policy = toys.exported(graph, tmp_path)
    for t in range(8):
        assert policy.act([t, 0], t == 0)[0] == pytest.approx(wanted[t], abs=1e-3)
        assert policy.directives["directive_1"] == t // 2


@pytest.mark.parametrize("frozen", [True, False])
def test_a_loaded_level_stays_bit_identical_only_if_frozen(worker, frozen):
    trained, parameters = worker
    levels = [toys.level("sac"), dataclasses.replace(parameters, frozen=frozen)]
    graph = toys.build(levels, ENV, limits=[1, 2], seed=1)
    start = graph.get_weights()

    def moved():
        now = {name: x.numpy() for name, x in graph.levels[1].variables().items()}
        return toys.changed(parameters.initial_weights, now)

    assert not moved()
    graph.heatup(2)
    graph.train_and_act(2)
    assert "level_0/agent/actor/weights" in toys.changed(start, graph.get_weights())
    if frozen:
        assert not moved()
        target = toys.transitions(graph)[0][1]
        wanted = [best_action(trained, t, target) for t in (0, 1)]
        np.testing.assert_allclose(np.ravel(toys.simulator(graph).received)[:2], wanted, atol=1e-3)
    else:
        assert {name.split("/")[0] for name in moved()} == {"agent", "input"}


def test_a_loaded_level_is_refused_where_it_does_not_fit(worker):
    wider = toys.counter("tensor", actions=spaces.Box(-1.0, 1.0, (2,)))
    with pytest.raises(UsageError, match="level_1: The loaded level does not fit"):
        toys.build([toys.level("td3"), worker[1]], wider)
    with pytest.raises(UsageError, match="level_1: .*LevelSkill.directive"):
        toys.build([toys.level("dqn"), AgentParameters(in_action_space=Skills([worker[1]]))], ENV)


def test_a_skill_with_actions_of_the_wrong_shape_is_named():
    skills = Skills([partial(tf.reduce_sum, axis=1, keepdims=True), tf.identity])
    with pytest.raises(UsageError, match="level_1: skill identity gives actions of shape"):
        toys.build([toys.level(InTurn), AgentParameters(in_action_space=skills)], ENV).heatup(1)
