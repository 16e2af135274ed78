"""Learned goals and skills: their losses, what they find, and that replay never goes stale."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tf_hrl.agents import RandomAgent, TD3Agent
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.envs import TensorEnvironment
from tf_hrl.envs.tasks.hidden_point import MixedPointMaze, PixelPointMaze
from tf_hrl.filters import FrameStack, ObservationSelection, Resize
from tf_hrl.graph import AgentParameters
from tf_hrl.hierarchy import (
    HindsightGoals,
    LearnedGoalSpace,
    LearnedSkills,
    OffPolicyCorrection,
    Planner,
)
from tf_hrl.hierarchy.directives import Move
from tf_hrl.hierarchy.learned_goals import embedding_metrics
from tf_hrl.hierarchy.learned_skills import diayn_reward, metra_reward, metra_slack
from tf_hrl.hierarchy.learned_space import StepWhitening, temporal_distance_loss
from tf_hrl.networks.torso import Keypoints

ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0].astype(np.float32)
SMALL = {"hidden_sizes": [8], "batch_size": 8, "updates_per_step": 0.5}


class Hidden(TensorEnvironment):
    """A place on a line, mixed with five larger noises. Beside them are a clock and a constant."""

    observation_space = spaces.Box(-np.inf, np.inf, (8,))
    action_space = spaces.Box(-1.0, 1.0, (1,))
    max_frames = 40

    def reset(self, rows, rng):
        return (
            tf.zeros([rows, 1]),
            rng.normal([rows, 5]),
            tf.zeros([rows, 1]),
            rng.normal([rows, 1]),
        )

    def observe(self, state):
        return tf.concat([tf.concat(state[:2], axis=1) @ ROTATION, *state[2:]], axis=1)

    def step(self, state, action, rng):
        place, noise, clock, constant = state
        return (place + 0.1 * action, rng.normal(noise.shape), clock + 0.01, constant), 0.0, False


def observed(places, seed):
    others = Rng(seed).normal([len(places), 7])
    return Hidden().observe((np.float32(places)[:, None], *tf.split(others, [5, 1, 1], axis=1)))


def test_the_losses_match_worked_values():
    start, end = tf.constant([[0.0, 0], [3, 0]]), tf.constant([[0.0, 4], [3, 0.5]])
    # The moves are 4 and 0.5 long, and the other rows' ends are 3.04 and 5 away.
    expected = (10 * (4 / 2 - 1) ** 2 - math.log(1 + math.hypot(3, 0.5)) - math.log(6)) / 2
    assert float(temporal_distance_loss(start, end, 2.0)) == pytest.approx(expected, rel=1e-5)
    move = Move(start, end, tf.constant([[0.6, 0.8], [0, -1]]))
    np.testing.assert_allclose(metra_reward(move), [3.2, -0.5], rtol=1e-6)
    np.testing.assert_allclose(metra_slack(move), [1 - 8, 0.001], rtol=1e-6)
    logits = tf.math.log([[1.0, 1, 2], [1, 1, 1]])
    skills = LearnedSkills(3, discrete=True).target(tf.constant([2, 0]), None)
    np.testing.assert_allclose(skills, [[-0.5, -0.5, 1], [1, -0.5, -0.5]])
    np.testing.assert_allclose(
        diayn_reward(Move(None, logits, skills)), [math.log(1.5), 0], atol=1e-6
    )


def test_the_metrics_tell_a_clock_from_a_position():
    clock, position = tf.constant([[0.0], [4], [1], [5]]), tf.constant([[0.0], [4], [1], [3]])
    found = embedding_metrics(clock, clock + 0.25)
    assert [float(found[x]) for x in ("spread", "drift", "one_way")] == pytest.approx([2, 0.25, 1])
    assert embedding_metrics(position, position)["one_way"] == 0


@pytest.mark.parametrize("size", [5, 300])
def test_whitening_measures_in_steps_and_drops_constants_and_clocks(size):
    rng, whitening = np.random.default_rng(0), StepWhitening(size)
    start, change = rng.normal(size=(2, 2000, size)).astype(np.float32)
    change[:, :4] *= [1e-2, 50, 0, 0]
    change[:, 3] += 0.1
    if size == 5:
        change[:, 4] += change[:, 1]
    whitening.update(tf.constant(start), tf.constant(start + change))
    moves = (20 * (whitening(start + change) - whitening(start))).numpy()[:, :5]
    np.testing.assert_allclose(np.cov(moves.T), np.diag([1, 1, 0, 0, 1]), atol=0.07)


def test_the_encoder_finds_the_slow_input_among_fast_ones():
    goals = LearnedGoalSpace(
        1, hidden_sizes=[16], batch_size=64, learning_rate=3e-3, updates_per_step=0.1
    )
    worker = AgentParameters(RandomAgent, in_action_space=goals)
    graph = toys.build([AgentParameters(RandomAgent), worker], Hidden, 10, eager=False, num_envs=16)
    graph.heatup(1600)
    graph.train_and_act(10_000)
    places, embed = np.linspace(-0.5, 0.5, 200), graph.levels[1].in_action_space.achieved
    points, again = (embed(observed(places, seed)).numpy()[:, 0] for seed in (0, 1))
    assert abs(np.corrcoef(places, points)[0, 1]) > 0.99
    assert np.std(points - again) < 0.05 * np.ptp(points)
    # Ten steps of 0.1 are one turn.
    assert np.ptp(points) == pytest.approx(1, abs=0.35)


def test_metra_discovers_both_ways_along_the_line():
    skills = LearnedSkills(1, hidden_sizes=[16], batch_size=64, updates_per_step=0.1)
    agent = partial(
        TD3Agent, hidden_sizes=[16], batch_size=64, actor_learning_rate=3e-3, discount=0.5
    )
    worker = AgentParameters(agent, in_action_space=skills, updates_per_step=0.1)
    graph = toys.build([AgentParameters(RandomAgent), worker], Hidden, 10, eager=False, num_envs=16)
    graph.heatup(1600)
    graph.train_and_act(12_000)
    level, view = (
        graph.levels[1],
        {"observation": observed(np.zeros(50), 0) * np.float32([1] * 6 + [0, 1])},
    )
    forth, back = (
        float(
            tf.reduce_mean(level.agent.act(level.features(view, z * tf.ones([50, 1]), None), None))
        )
        for z in (1, -1)
    )
    assert forth * back < -0.8
    assert graph.collector.figures()["level_1/skills_distinctness"] > 0.2


@pytest.mark.parametrize(
    ("env", "filters", "goals"),
    [
        (MixedPointMaze, [ObservationSelection(keep=[])], {}),
        (
            partial(PixelPointMaze, 8),
            [Resize(4, 4), FrameStack(2)],
            {"torso": partial(Keypoints, 2)},
        ),
    ],
    ids=["vectors", "images"],
)
def test_replay_is_embedded_by_todays_encoder_and_so_is_the_export(env, filters, goals, tmp_path):
    if "torso" in goals:  # A filter for pictures makes this small one count as a picture.
        goals = goals | {"input_filter": [Resize(8, 8)]}
    worker = toys.level(
        "td3",
        input_filter=filters,
        in_action_space=LearnedGoalSpace(**SMALL, **goals),
        relabellers=[HindsightGoals()],
        updates_per_step=0.25,
    )
    manager = toys.level("td3", relabellers=[OffPolicyCorrection(1)], updates_per_step=0.5)
    graph = toys.build([manager, worker], env, 2)
    graph.train_and_act(4)
    space = graph.levels[1].in_action_space
    before = toys.stored(graph, 1)
    space.network.weights.assign_add(Rng(0).normal(space.network.weights.shape))
    rows, turns = toys.stored(graph, 1), toys.stored(graph, 0)
    raw = {"observation": rows.observation["level_1_observation_observation"], "desired_goal": None}
    np.testing.assert_allclose(rows.achieved, space.achieved(raw), rtol=1e-4, atol=1e-4)
    assert np.abs(rows.achieved - before.achieved).min() > 1e-3
    close = partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-3)
    close(rows.next_achieved[:-1], rows.achieved[1:])
    close(rows.target - rows.achieved, before.target - before.achieved)
    close(tf.reshape(turns.below.segment.achieved, [4, 2]), rows.achieved)
    close(turns.below.achieved, rows.achieved[::2])
    close(turns.below.next_achieved, rows.next_achieved[1::2])

    policy, observation = (
        toys.exported(graph, tmp_path),
        graph.collector.env.observation_space.sample(),
    )
    policy.act(observation, True)
    place = space.achieved({key: x[None] for key, x in observation.items()})[0]
    features = graph.levels[0].input.features(
        graph.levels[0].input.view_of_goal(
            {f"observation_{k}": tf.constant(x[None]) for k, x in observation.items()}
        )
    )
    close(
        policy.directives["directive_1"], place + 2 * graph.levels[0].agent.act(features, None)[0]
    )


def test_a_planner_takes_the_tasks_goal_through_the_encoder():
    planner = AgentParameters(planner=Planner("landmarks", 16), memory_size=50)
    worker = toys.level(
        "td3", in_action_space=LearnedGoalSpace(3, key="achieved_goal", **SMALL), updates_per_step=0
    )
    graph = toys.build([planner, worker], "tf_hrl/PointMaze-v0", 2)
    graph.train_and_act(4)
    goal = graph.collector.env.state.read().target
    embedded = graph.levels[1].in_action_space.achieved(
        dict.fromkeys(["observation", "achieved_goal", "desired_goal"], goal)
    )
    np.testing.assert_allclose(graph.collector.states.read()[0].target, embedded, rtol=1e-5)
    assert graph.levels[0].describe_graph().nodes.shape[1] == 3
    assert graph.levels[0].describe_graph().visits.sum() >= 4
    with pytest.raises(UsageError, match="unless its `key` is 'achieved_goal'"):
        toys.build(
            [planner, replace(worker, in_action_space=LearnedGoalSpace())], "tf_hrl/PointMaze-v0", 2
        )


def test_what_cannot_be_learned_is_refused():
    def build(space, limit=2):
        return toys.build(
            [toys.level("td3"), toys.level("td3", in_action_space=space)], Hidden, limit
        )

    with pytest.raises(UsageError, match="level_1: .* needs a step limit"):
        build(LearnedGoalSpace(), None)
    with pytest.raises(UsageError, match="cannot have a filter with state"):
        build(LearnedGoalSpace(input_filter=[FrameStack()]))
    with pytest.raises(UsageError, match="LearnedSkills needs a level above it"):
        toys.build([toys.level("td3", in_action_space=LearnedSkills())], Hidden)
    with pytest.raises(UsageError, match="set LearnedSkills.discrete to True"):
        LearnedSkills(method="diayn")


def test_keypoints_are_centres_of_mass():
    layer, picture = Keypoints(2), np.zeros((1, 3, 5, 2), np.float32)
    picture[0, 0, 4, 0], picture[0, 2, :2, 1] = 255, 255
    layer(picture)
    layer.kernel.assign([[100, -1], [-1, 100]])
    np.testing.assert_allclose(layer(picture)[0], [1, 1, -0.75, -1], atol=1e-3)
