"""A planner over a scripted worker, which only ever goes straight at its waypoint."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import toys
from tf_hrl.agents import Agent, RandomAgent
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import compiled, select
from tf_hrl.envs import TensorEnvironment
from tf_hrl.graph import AgentParameters
from tf_hrl.hierarchy import (
    CountBonus,
    GoalList,
    GoalSpace,
    HindsightActions,
    LearnedGoalSpace,
    Planner,
    Window,
)
from tf_hrl.hierarchy.planning.graph import shortest_paths
from tf_hrl.hierarchy.relabellers.base import LowerTurn
from tf_hrl.memory.memory import Experience

START, GOAL, REACH, STRIDE = (0.5, 1.5), (4.5, 1.5), 1.5, 0.25
ROWS = [".....", ".#.#.", ".###.", "....."]  # the short way is along the top


class Rooms(TensorEnvironment):
    """A wall lies between the start and the goal, and the short way round it has a door."""

    max_frames = 100
    action_space = spaces.Box(-1.0, 1.0, (2,))

    def __init__(self, size=2):
        self.size, self.is_shut = size, tf.Variable(False)
        point = spaces.Box(-np.inf, np.inf, (size,))
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict(dict.fromkeys(keys, point))

    def reset(self, rows, rng):
        return tf.zeros([rows, 2]) + START

    def observe(self, state):
        here, goal = (tf.pad(x, [[0, 0], [0, self.size - 2]]) for x in (state, 0 * state + GOAL))
        return {"observation": here, "achieved_goal": here, "desired_goal": goal}

    def step(self, state, action, rng):
        moved = state + STRIDE * action
        x, y = tf.unstack(tf.cast(tf.floor(moved), tf.int32) + 1, axis=1)
        walls = np.pad([[cell == "#" for cell in row] for row in ROWS], 1, constant_values=True)
        is_blocked = tf.gather(walls.ravel(), 7 * y + x) | (self.is_shut & (x == 4) & (y == 1))
        return select(is_blocked, state, moved), tf.zeros_like(state[:, 0]), tf.zeros_like(x) > 0


class Straight(Agent):
    learns = False

    def __init__(self, spaces, size=2):
        super().__init__(spaces)
        self.size = size

    def act(self, observation, exploration):
        gap = observation.vector[:, -self.size :][:, :2] * REACH / STRIDE
        return gap / tf.maximum(tf.norm(gap, axis=1, keepdims=True), 1)


def planning_levels(size=2, own_goals=None, **options):
    goals = GoalSpace(relative=True, low=-REACH, high=REACH)
    return [
        toys.level(None, planner=Planner(**options), in_action_space=own_goals),
        AgentParameters(partial(Straight, size=size), in_action_space=goals),
    ]


def play(act, task, steps):
    """The points of one episode."""
    points = [task.reset(1, None)]
    take_step = compiled(lambda state, action: task.step(state, action, None)[0], xla=False)
    for _ in range(steps):
        points.append(take_step(points[-1], tf.constant(act(task.observe(points[-1])))))
    return np.concatenate(points)


@pytest.fixture(scope="module")
def trained():
    levels = planning_levels(max_nodes=64, patience=2)
    graph = toys.build(levels, Rooms, [1, 2], eager=False, num_envs=8)
    assert graph.levels[0].path(START, GOAL).tolist() == [list(START), list(GOAL)]
    graph.train_and_act(48_000)
    return graph


@pytest.fixture(scope="module")
def export(trained, tmp_path_factory):
    return toys.exported(trained, tmp_path_factory.mktemp("policy"))


def test_the_graph_covers_the_free_cells_and_its_path_goes_round_the_wall(trained):
    described = trained.levels[0].describe_graph()
    free = {(x, y) for y, row in enumerate(ROWS) for x, cell in enumerate(row) if cell == "."}
    assert free <= set(map(tuple, np.floor(described.nodes).astype(int)))
    assert described.visits.sum() >= trained.env_steps
    assert np.ptp(described.nodes[described.edges], axis=1).max() < 1.5  # none through the wall
    assert (trained.levels[0].path(START, GOAL)[:, 1] < 1).any()


@pytest.mark.parametrize(("is_shut", "steps"), [(False, 40), (True, 250)])
def test_the_export_takes_the_short_detour_or_replans_when_that_is_shut(export, is_shut, steps):
    task = Rooms()
    task.is_shut.assign(is_shut)
    export.reset()
    points = play(lambda seen: export.act(tf.nest.map_structure(np.array, seen)), task, steps)
    np.testing.assert_allclose(points[-1], GOAL, atol=0.01)
    assert (points[:, 1].max() > 3) == is_shut


def test_a_worker_that_settles_just_outside_the_goals_node_is_not_sent_away(trained, export):
    level = trained.levels[0]
    here = np.float32([level.path(START, GOAL)[-3]])
    export.reset()
    for _ in range(20):
        export.act({"observation": here, "achieved_goal": here, "desired_goal": np.float32([GOAL])})
        np.testing.assert_allclose(export.directives["directive_1"], [GOAL], atol=1e-5)


def test_training_resumes_exactly_and_counts_the_failures_at_a_door_that_has_shut(trained, export):
    before = trained.get_state()
    toys.simulator(trained).is_shut.assign(True)
    middle = trained.get_state()
    trained.train_and_act(8000)
    after, level = trained.get_state(), trained.levels[0]
    failures = (after[x := "level_0/learners/0/failures"] - before[x]).sum(axis=1)
    near_door = np.abs(level.graph.nodes.numpy() - (3.5, 0.5)).max(axis=1) < 1.25
    assert failures[near_door].sum() > failures[~near_door].sum()

    trained.set_state(middle)
    trained.train_and_act(8000)
    assert toys.changed(after, trained.get_state()) == []
    trained.set_state(before)


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 2**32))
def test_shortest_paths_agree_with_floyd_and_warshall(seed):
    draw, count = np.random.default_rng(seed), 9
    neighbours = draw.integers(count, size=(count, 2))
    costs = draw.integers(1, 9, (count, 2, 3)).astype("f4")
    exits = draw.choice([0, 30, 1000, 1000, 1000], (count, 3)).astype("f4")
    start = draw.integers(count, size=3)
    value, successor = map(
        np.array, shortest_paths(*map(tf.constant, (neighbours, costs, exits, start)))
    )
    for row, node in enumerate(start):
        edges = np.where(np.eye(count), 0, np.inf)
        np.minimum.at(edges, (np.arange(count)[:, None], neighbours), costs[:, :, row])
        apart = edges
        for via in range(count):
            apart = np.minimum(apart, apart[:, via, None] + apart[via])
        at, paid = node, 0
        while (onward := successor[row, at]) != at:
            at, paid = onward, paid + edges[at, onward]
        assert value[row, node] == paid + exits[at, row] == min(apart[node] + exits[:, row])


def test_a_full_lattice_grows_coarser_and_keeps_its_counts():
    graph = toys.build(planning_levels(max_nodes=16, spacing=1.0), Rooms, [1, 2]).levels[0].graph
    points = tf.constant([[x + 0.5, 0.5] for x in range(16)])
    graph._add_nodes(points, tf.range(16) < 15)
    graph.successes.scatter_nd_add([[x, x + 1] for x in range(14)], np.ones(14, np.int64))
    graph._add_nodes(points, tf.range(16) == 15)
    visits, nodes = graph.visits.numpy(), graph.nodes.numpy()
    assert graph.spacing == 1.25
    assert (visits.sum(), np.count_nonzero(visits), graph.successes.numpy().sum()) == (16, 13, 14)
    np.testing.assert_allclose(visits @ nodes / 16, [8, 0.5])


def test_landmarks_learn_to_ignore_an_element_that_changes_within_a_turn():
    built = toys.build(planning_levels(4, max_nodes=16), partial(Rooms, 4), [1, 2])
    built.train_and_act(4)
    graph = built.levels[0].graph
    assert graph.embedding.optimizer.steps == 2

    @compiled
    def learn(count):
        rng = Rng(0, count)
        start = rng.uniform([128, 4], -2.0, 2.0) * [1, 0, 0, 1]
        end = start * [1, 0, 0, 0] + rng.uniform([128, 4], -2.0, 2.0) * [0.1, 0, 0, 1]
        run = LowerTurn(start[:, None], end[:, None], (), (), (), ())
        graph.learn(Window(Experience(*[()] * 9, below=run), None), rng)

    for count in range(400):
        learn(tf.constant(count, tf.int64))
    graph.nodes[0].assign(tf.zeros([4]))
    slow, quick = graph.distances(tf.constant([[1.0, 0, 0, 0], [0, 0, 0, 1.0]]))[:, 0]
    assert slow > 4 * quick


def test_a_manager_learns_above_a_planner_which_then_never_explores():
    manager = toys.level("td3", relabellers=[HindsightActions()])
    levels = [manager, *planning_levels(own_goals=GoalSpace(low=0, high=5), max_nodes=16)]
    graph = toys.build(levels, Rooms, [1, 2, 2], num_envs=4)
    before = graph.get_weights()
    graph.train_and_act(16)
    moved = toys.changed(before, graph.get_weights())
    assert {"level_0/agent/actor/weights", "level_1/learners/0/nodes"} <= set(moved)
    assert not before["level_1/learners/0/pursuits"].any()
    assert "level_1/learners/0/pursuits" not in moved


@pytest.mark.parametrize(
    ("levels", "task", "message"),
    [
        (planning_levels()[:1], Rooms, "level_0: A Planner needs a level below"),
        (
            [planning_levels()[0], toys.level(Straight, in_action_space=GoalList([[0, 0]]))],
            Rooms,
            "needs a level below",
        ),
        (planning_levels(), toys.Counter, "A Planner at the top needs a goal of 2 values"),
        (planning_levels(4, graph="lattice"), partial(Rooms, 4), "up to 3 numbers, not 4"),
        (planning_levels(own_goals=GoalSpace([1, 0], 0, 5)), Rooms, "the same `key` and"),
        (planning_levels(max_nodes=10**7), Rooms, "Lower Planner.max_nodes"),
    ],
)
def test_a_planner_that_does_not_fit_is_refused(levels, task, message):
    with pytest.raises(UsageError, match=message):
        toys.build(levels, task, 2)


def test_a_scaled_reward_is_the_same_in_any_units():
    for unit in (1, 100):
        goals = GoalSpace(low=-2 * unit, high=2 * unit, reward="progress", scale_reward=True)
        fitted = goals.fitted(toys.build([toys.level(Straight)], Rooms).collector.env)
        assert fitted.goal_reward(*(unit * tf.constant([[x, 0.0]]) for x in (0, 1, 2))) == 0.5


@pytest.mark.slow
def test_nodes_follow_the_encoder_of_a_learned_goal_space():
    goals = LearnedGoalSpace(key="achieved_goal", hidden_sizes=[8], batch_size=8)
    levels = [
        toys.level(None, planner=Planner(max_nodes=32)),
        toys.level(RandomAgent, in_action_space=goals),
    ]
    built = toys.build(levels, Rooms, [1, 2], eager=False, num_envs=8)
    graph, worker = built.levels[0].graph, built.levels[1]
    built.train_and_act(400)
    used, first = graph.visits.numpy() > 0, graph.anchor_points.numpy()
    places = dict.fromkeys(built.collector.env.leaves, *graph.anchors.read().values())
    before = worker.achieved(places).numpy()
    assert np.abs(first - before)[used].max() < 0.02  # Training has kept them up to date.

    graph.follow_anchors()
    nodes = graph.nodes.numpy()
    weights = worker.variables()["goals/network/weights"]
    weights.assign(-5 * weights)
    graph.follow_anchors()
    moved = (worker.achieved(places).numpy() - before)[used]
    assert used.sum() > 1
    assert np.abs(moved).max() > 0.25
    np.testing.assert_allclose((graph.nodes.numpy() - nodes)[used], moved, atol=1e-4)


def test_a_count_bonus_over_a_space_that_is_being_learned_is_refused():
    levels = [
        toys.level("td3", learners=[CountBonus()]),
        toys.level("td3", in_action_space=LearnedGoalSpace()),
    ]
    with pytest.raises(UsageError, match="CountBonus cannot count places while"):
        toys.build(levels, Rooms, [1, 2]).train_and_act(2)
