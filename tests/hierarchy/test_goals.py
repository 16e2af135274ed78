"""Goal spaces, their estimated bounds, and HIRO's correction."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tf_hrl.core.random import Rng
from tf_hrl.envs.factory import as_batch
from tf_hrl.envs.tasks.point_maze import PointMaze
from tf_hrl.hierarchy import GoalSpace, OffPolicyCorrection
from tf_hrl.hierarchy.directives import Move
from tf_hrl.hierarchy.relabellers.base import SampleContext


def fitted(**options):
    return GoalSpace(**options).fitted(as_batch(toys.Counter()))


def points(*rows):
    return tf.constant(rows, tf.float32)


def test_a_relative_goal_keeps_its_target_while_the_agent_sees_what_is_left():
    goals = fitted(low=-4, high=4, relative=True)
    target = goals.target(points([2, -1]), points([10, 10]))
    assert target.numpy().tolist() == [[12, 9]]
    assert goals.encode(target, points([11, 12]))[0].numpy().tolist() == [[1 / 4, -3 / 4]]


@pytest.mark.parametrize(
    ("reward", "wanted"),
    [
        ("distance", [-5, -1]),
        ("progress", [5, 9]),
        ("sparse", [-1, 0]),
        ("reached", [0, 1]),
        ("environment", [7, 7]),
    ],
)
@pytest.mark.parametrize("stop", [False, True])
def test_rewards_and_terminals(reward, wanted, stop):
    goals = fitted(reward=reward, threshold=1.0, stop_at_goal=stop)
    move = Move(points([6, 8], [6, 8]), points([3, 4], [0, 1]), tf.zeros([2, 2]))
    found, terminal = goals.score(move, tf.fill([2], 7.0), tf.zeros([2], tf.bool))
    assert (found.numpy().tolist(), terminal.numpy().tolist()) == (wanted, [False, stop])


def test_a_list_of_thresholds_applies_to_each_dimension_and_angles_wrap():
    goals = fitted(threshold=[0.2, 5], periods=[2 * np.pi, 0])
    achieved, target = points([3.1, 0], [3.1, 0], [2.8, 0]), points([-3.1, 5], [-3.1, 6], [-3.1, 0])
    assert goals.reached(achieved, target).numpy().tolist() == [True, False, False]


def test_a_worker_on_a_goal_task_aims_at_achieved_goals_and_never_sees_the_tasks_own():
    levels = [toys.level("td3"), toys.level("td3", in_action_space=GoalSpace())]
    graph = toys.build(levels, PointMaze)
    assert graph.levels[1].action_space == spaces.Box(-2, 10, (2,))
    assert graph.estimates == {"level_1": {"periods": [0, 0]}}
    views = [set(level.input.view_spec) for level in graph.levels]
    assert views[0] - views[1] == {"observation_desired_goal"}


class Unbounded(toys.GymCounter):
    observation_space = spaces.Box(-np.inf, np.inf, (2,))


def test_missing_bounds_are_estimated_on_a_separate_copy():
    absolute, relative = GoalSpace(), GoalSpace([0], relative=True)
    goals = [None, absolute, relative, relative, GoalSpace([0], low=-1, relative=True)]
    levels = [toys.level(toys.Scripted, in_action_space=x) for x in goals]
    graph = toys.build(levels, partial(Unbounded, 9), limits=[1, 2, 2, 3, 2])
    assert {name: (x["low"], x["high"]) for name, x in graph.estimates.items()} == {
        "level_1": ([0, -4.5], [9, 4.5]),  # an element that never changes takes the other's range
        "level_2": ([-9], [9]),  # a run could last 12 steps, but not across a reset
        "level_3": ([-6], [6]),
        "level_4": ([-1], [2]),
    }
    assert toys.simulator(graph).received == []
    assert (absolute.low, relative.low) == (None, None)


class Slider(toys.Counter):
    """Moves by its action."""

    def __init__(self):
        super().__init__(actions=spaces.Box(-1.0, 1.0, (2,)))

    def step(self, state, action, rng):
        return state + action, 0.0, False


class Linear(toys.Scripted):
    """Covers a quarter of what is left of its goal."""

    def act(self, observation, exploration):
        return observation.vector[:, 2:]


class Constant(toys.Scripted):
    def act(self, observation, exploration):
        return tf.zeros_like(observation.vector) + np.float32([0.5, -0.25])


@pytest.fixture(scope="module")
def hiro():
    """A full run and a short one, in which the worker followed the displacement (2, -1)."""
    levels = [
        toys.level(Constant, relabellers=[OffPolicyCorrection(500)], updates_per_step=0),
        toys.level(Linear, in_action_space=GoalSpace(low=-4, high=4, relative=True)),
    ]
    graph = toys.build(levels, Slider, limits=[1, 4], max_frames=6)
    graph.train_and_act(6)
    return graph


def corrected(graph, experience):
    top = graph.levels[0]
    return top.output(
        top.relabellers[0].relabel(experience, SampleContext(None, None, Rng(0))).action
    )


def test_the_worker_earns_minus_its_distance_and_bootstraps_under_the_same_target(hiro):
    worker = toys.stored(hiro, 1)
    left = np.sqrt(5) * 0.75 ** np.array([1, 2, 3, 4, 1, 2])
    np.testing.assert_allclose(worker.reward, -left, rtol=1e-5)
    assert not worker.terminal.numpy().any()
    batch = hiro.levels[1].agent.batches[-1]
    goals = [x.vector[:, 2:] for x in (batch.observation, batch.next_observation)]
    np.testing.assert_allclose(goals[1], 0.75 * goals[0], rtol=1e-4)


def test_the_correction_keeps_a_goal_that_still_explains_the_run(hiro):
    np.testing.assert_allclose(corrected(hiro, toys.stored(hiro)), [[2, -1]] * 2, atol=1e-5)


def test_the_correction_recovers_a_linear_workers_goal_and_ignores_unused_slots(hiro):
    experience = toys.stored(hiro)
    run = experience.below
    assert run.length.numpy().tolist() == [4, 2]
    used = (np.arange(4) < run.length.numpy()[:, None])[..., None]
    segment = run.segment._replace(action=tf.where(used, run.segment.action, -9.0))
    forgotten = experience._replace(action=-experience.action, below=run._replace(segment=segment))
    np.testing.assert_allclose(corrected(hiro, forgotten), [[2, -1]] * 2, atol=0.25)
