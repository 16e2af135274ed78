"""Relabelled goals end as real ones do, although the environment has no `compute_terminated`."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tests.cases.field_cases import Turret
from tf_hrl.envs.batch import EnvStep
from tf_hrl.envs.factory import as_batch
from tf_hrl.hierarchy import GoalSpace, HindsightGoals
from tf_hrl.hierarchy.task_goal import GoalEndings

RANDOM = np.random.default_rng(0)
DISTANCE, FALLS = RANDOM.uniform(0, 1, 2000).astype(np.float32), RANDOM.random(2000) < 0.02
NEAR = DISTANCE < 0.1
COSTS = -RANDOM.uniform(0, 3, 2000).astype(np.float32)


def watched(goal_rewards, terminated, other=0 * COSTS):
    endings = GoalEndings()
    steps = (np.reshape(x, [-1, 50]) for x in (np.float32(goal_rewards) + other, other, terminated))
    explained = [endings.observe(*map(tf.constant, step)) for step in zip(*steps, strict=True)]
    return endings, np.concatenate(explained)


def ends(endings, rewards):
    keys = np.random.default_rng(1).normal(size=[len(rewards), 2]).astype(np.float32)
    return endings.ends(np.float32(rewards), keys).numpy()


@pytest.mark.parametrize(("miss", "hit"), [(0, 1), (-1, 0), (0, 1e-6), (1e5, 1e5 + 1)])
def test_a_sparse_goal_explains_its_endings_and_not_the_falls(miss, hit):
    endings, explained = watched(np.where(NEAR, hit, miss), NEAR | FALLS, COSTS * (hit - miss))
    np.testing.assert_array_equal(explained, NEAR)
    assert ends(endings, [miss, hit]).tolist() == [False, True]


def test_a_sparse_goal_ends_episodes_until_a_real_step_shows_otherwise():
    assert ends(watched(0 * DISTANCE, FALLS)[0], [0, 1]).tolist() == [False, True]
    assert not ends(watched(NEAR, FALLS & ~NEAR)[0], [0, 1] * 100).any()


def test_a_distance_ends_episodes_only_if_real_ones_end_there():
    endings, explained = watched(-DISTANCE, NEAR | FALLS)
    assert ends(endings, [-0.5, -0.11, -0.09, 0]).tolist() == [False, False, True, True]
    assert explained[NEAR].all()
    assert not explained[DISTANCE > 0.15].any()
    assert not ends(watched(-DISTANCE, FALLS)[0], [-0.5, -0.09, 0]).any()


def test_a_goal_that_must_be_held_ends_as_often_as_real_ones():
    endings, _ = watched(NEAR, DISTANCE < 0.025)
    assert ends(endings, [1] * 2000).mean() == pytest.approx(0.25, abs=0.06)
    assert not ends(endings, [0] * 100).any()


def test_hindsight_batches_end_exactly_where_they_pay():
    level = toys.level(
        partial(toys.Scripted, batch_size=256),
        relabellers=[HindsightGoals()],
        input_filter=[],
        memory_size=2000,
    )
    graph = toys.build([level], partial(Turret, False), max_frames=40, num_envs=16)
    graph.heatup(1280)
    graph.train_and_act(16)
    assert toys.stored(graph).reward.shape == [81]
    batches = graph.levels[0].agent.batches
    paid, terminal = (
        np.concatenate([getattr(x, name) for x in batches]) for name in ("reward", "terminal")
    )
    assert 0.1 < terminal.mean() < 0.9
    np.testing.assert_array_equal(terminal, paid == 1)


def test_success_at_the_tasks_goal_is_no_failure_for_a_worker():
    goals = GoalSpace(reward="sparse").fitted(as_batch(toys.Counter()))
    step = EnvStep({}, (), tf.constant([True, True, True]), (), tf.constant([1.0, 0, -1]), {}, {})
    assert goals.read_step(step).terminated.numpy().tolist() == [False, True, True]
