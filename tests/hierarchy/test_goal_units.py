"""The scale and offset of goals change nothing, and goals may wrap around."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import toys
from tests.cases.field_cases import Turret, wrap
from tests.hierarchy.test_feature_goals import chosen
from tf_hrl.agents import Agent, BCAgent
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.envs.batch import EnvStep
from tf_hrl.envs.factory import as_batch
from tf_hrl.graph import AgentParameters, ScheduleParameters
from tf_hrl.hierarchy import FeatureGoals, GoalSpace, Move, Planner
from tf_hrl.hierarchy.directives import Evidence, Steps
from tf_hrl.hierarchy.estimates import find_periods

MOVES = np.random.default_rng(0).uniform(-1, 1, [400, 3])
WALK = np.cumsum(MOVES * [1, 1, 0], axis=0)  # The third element never moves.
SCALES = st.sampled_from([1e-6, 1e-3, 7.0, 1e6])


def estimated(points, **options):
    """A goal space over a walk, with all its settings estimated from it."""
    box = spaces.Box(-np.inf, np.inf, points.shape[1:])
    env, points = as_batch(toys.Noise(box, spaces.Discrete(2))), tf.constant(points, tf.float32)
    steps = [Steps(points[:-1], points[1:], None, np.zeros([len(points) - 1, 1]))]
    found = (
        GoalSpace(**options).fitted(env).estimate(Evidence(lambda: steps, lambda: steps, 10, 0, 3))
    )
    env.close()
    return GoalSpace(**options, **found).fitted(env), points


def seen_by_the_worker(walk, **options):
    goals, points = estimated(walk, scale_reward=True, **options)
    start, end = goals.achieved(points[:-1]), goals.achieved(points[1:])
    target = goals.target(
        goals.space.low + np.float32(0.6) * 2 * goals.half_width + 0 * start, start
    )
    reward, _ = goals.score(Move(start, end, target), 0.0, tf.zeros([len(start)], tf.bool))
    return np.column_stack([*goals.encode(target, end), reward])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    SCALES,
    st.sampled_from([0, -1000, 1000]),
    st.booleans(),
    st.sampled_from(["distance", "progress"]),
)
def test_a_worker_sees_and_earns_the_same_in_any_units(scale, offset, relative, reward):
    plain, changed = (
        seen_by_the_worker(x, relative=relative, reward=reward)
        for x in (WALK, scale * (WALK + offset))
    )
    np.testing.assert_allclose(changed, plain, atol=2e-3)


def test_an_element_in_smaller_units_still_counts():
    walk = np.cumsum(MOVES[:, [0, 0]], axis=0)
    plain, mixed = (seen_by_the_worker(x, relative=True) for x in (walk, walk * [1, 1e-4]))
    np.testing.assert_allclose(mixed, plain, atol=1e-3)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (0.1, 5), (1e6, -3e6), (1, 1e6)])
def test_feature_goals_are_the_same_in_any_units(scale, offset):
    cells = np.column_stack([np.arange(40) % 5, np.zeros(40), np.linspace(0.01, 7.9, 40) ** 0.9])
    unseen = np.array([[0, 1, 0.5]])

    def met(scale, offset):
        low, high, seen, later = (
            np.float32(x * scale + offset)
            for x in (np.zeros(3), np.array([4, 1, 8]), cells, unseen)
        )
        goals = chosen(spaces.Box(low, high), seen)
        return goals.achieved(np.concatenate([seen, later])).numpy()[:, :6]

    np.testing.assert_array_equal(met(scale, offset), met(1, 0))
    assert met(1, 0)[-1].tolist() == [1, 0, 0, 0, 0, 1]


def test_infinite_readings_leave_goals_finite():
    walk = WALK.copy()
    walk[::7, 1] = np.inf
    assert np.isfinite(seen_by_the_worker(walk, relative=True)).all()
    goals = chosen(spaces.Box(-np.inf, np.inf, (3,)), np.float32(walk), task_goal=False)
    assert goals.achieved(np.float32([[0, np.inf, 0]])).numpy().sum() == 2


@settings(max_examples=30, deadline=None, derandomize=True)
@given(SCALES, st.floats(-3, 3), st.floats(0.02, 0.2), st.booleans())
def test_the_period_of_an_angle_is_found(period, offset, speed, is_declared):
    turns = np.cumsum(speed * (MOVES[:, :1] + 0.5) / 1.5, axis=0)
    angle = np.float32(period * (turns % 1 + offset))
    [found] = find_periods(angle[:-1], angle[1:], np.array([period if is_declared else np.inf]))
    assert found == pytest.approx(period, rel=1e-6 if is_declared else 0.03)


def test_a_dial_wraps_and_other_jumps_do_not():
    time, noise = np.arange(400), MOVES[:, 0]
    others = [
        time // 50 % 2,  # a switch
        time // 50 % 2 + 0.05 * noise,
        noise,
        np.where(time % 100 == 5, 10, 0.3 * noise),  # a spike
        np.where(time < 200, time, time + 1000),  # a door to another room
        WALK[:, 0],
        0 * time,
    ]
    x = np.column_stack([np.cumsum(np.sign(noise)) % 8, *others])
    assert find_periods(x[:-1], x[1:], np.full(8, 7.0)) == [8] + [0] * 7


class Turns(Agent):
    """Turns towards its goal."""

    learns = False

    def act(self, observation, exploration):
        return tf.clip_by_value(20 * observation.vector[:, -1:], -1, 1)


@pytest.mark.parametrize("graph", ["lattice", pytest.param("landmarks", marks=pytest.mark.slow)])
def test_a_planner_crosses_the_seam_and_goes_round_the_stop(graph):
    worker = AgentParameters(Turns, in_action_space=GoalSpace(relative=True))
    levels = [toys.level(None, planner=Planner(graph, max_nodes=64)), worker]
    built = toys.build(levels, partial(Turret), [1, 5], eager=False, max_frames=60, num_envs=8)
    goals = built.levels[1].in_action_space
    assert goals.wraps == pytest.approx([2 * np.pi])
    assert 0.5 < goals.half_width[0] < 15 * 0.15
    built.train_and_act(4000)
    assert built.evaluate(1000)["return_mean"] > 0.9
    assert np.abs(built.levels[0].path([0.5], [-0.5])).max() > 2.8


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1000, -5000)])
def test_the_task_goal_pays_alike_for_rewards_in_any_units(scale, offset):
    goals = FeatureGoals([("observation", 0, 1, 1)]).fitted(as_batch(toys.Counter()))
    reward, no = tf.constant([offset, offset + scale], tf.float32), tf.zeros([2], tf.bool)
    goals.read_step(EnvStep({}, reward, no, no, (), {}, {}))
    move = Move(tf.zeros([2, 2]), tf.zeros([2, 2]), tf.one_hot([1, 1], 2))
    assert np.diff(goals.score(move, reward, no)[0]) == pytest.approx(1, abs=1e-3)


class FarAway(toys.GymCounter):
    """A counter in float64, where float32 could not tell its steps apart."""

    observation_space = spaces.Box(1e9, 1e9 + 128, (2,), np.float64)

    def reset(self, **options):
        return 1e9 + np.float64(super().reset(**options)[0]), {}

    def step(self, action):
        state, *rest = super().step(action)
        return 1e9 + np.float64(state), *rest


def test_settings_and_reported_goals_are_in_real_units_where_readings_are_centred():
    env = as_batch(FarAway())
    seen = env.reset(0)["observation"] + [3, 0]
    goals = GoalSpace([0], 1e9 + 1, 1e9 + 5).fitted(env)
    assert goals.describe(goals.achieved(seen)).numpy().tolist() == [[1e9 + 3]]
    assert goals.encode(goals.achieved(seen), None)[0].numpy().tolist() == [[0]]
    listed = FeatureGoals([("observation", 0, 1e9 + x, 1e9 + x) for x in (2, 3)], task_goal=False)
    assert listed.fitted(env).achieved(seen).numpy().tolist() == [[0, 1]]
    env.close()


@pytest.mark.slow
def test_a_dataset_shows_the_period_and_its_wraps_are_ordinary_moves(tmp_path):
    actions = np.float32(0.5 + MOVES[:, :1] / 2)
    angles = np.float32(wrap(0.15 * (np.cumsum(actions, axis=0) - actions)))
    timeouts = np.arange(400) % 200 == 199
    np.savez(
        tmp_path / "turns.npz",
        observations=angles,
        actions=actions,
        terminals=0 * timeouts,
        timeouts=timeouts,
    )
    dataset = DatasetParameters(str(tmp_path / "turns.npz"), offline=True)
    worker = toys.level(
        partial(BCAgent, hidden_sizes=[4]), in_action_space=GoalSpace(relative=True)
    )
    levels = [toys.level(None, planner=Planner(max_nodes=16)), worker]
    schedule = ScheduleParameters(
        improve_steps=1, steps_between_evaluation_periods=1, evaluation_steps=0
    )
    graph = toys.build(
        levels, None, [1, 5], eager=False, schedule=schedule, dataset=dataset, goal_info_key="goal"
    )
    found = graph.estimates["level_1"]
    assert found["periods"] == pytest.approx([2 * np.pi], rel=0.01)
    assert found["high"][0] <= 5 * 0.15
    nodes, _, edges, _ = graph.levels[0].describe_graph()
    assert np.ptp(wrap(nodes[edges]), axis=1).max() > 5  # an edge crosses the seam
