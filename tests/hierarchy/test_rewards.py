"""No level gains by ending its episode, or by missing a subgoal."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tf_hrl.filters import RewardClipping
from tf_hrl.hierarchy import GoalSpace, SubgoalTesting


class Discounting(toys.Scripted):
    def __init__(self, spaces, discount, offset=None):
        super().__init__(spaces, offset, batch_size=64)
        self.discount = discount


def last_batch(graph, index):
    """The distinct (next t, reward, terminal) that the level's agent was last given."""
    batch = graph.levels[index].agent.batches[-1]
    rows = np.stack([batch.next_observation.vector[:, 0], batch.reward, batch.terminal], axis=1)
    return sorted(set(map(tuple, rows.tolist())))


@pytest.mark.parametrize(
    ("reward", "subgoal", "discount", "options", "expected"),
    [
        ("distance", 5, 0.75, {}, (-4, -12)),  # 3 short, for 1 / (1 - 0.75) steps
        ("sparse", 5, 0.75, {}, (-1, -4)),
        ("distance", 5, 1.0, {}, (-4, -21)),  # for the limit of 7
        ("distance", 2.25, 0.75, {}, (-1.25, -0.25)),  # it ended within the threshold
        ("progress", 5, 0.75, {}, (1, 1)),  # standing still earns nothing
        ("distance", 5, 0.75, {"input_filter": [RewardClipping(-1, 1)]}, (-1, -4)),
    ],
)
def test_a_terminal_short_of_the_goal_is_absorbing(reward, subgoal, discount, options, expected):
    goals = GoalSpace([0], -toys.SPAN, toys.SPAN, reward=reward, threshold=0.5)
    levels = [
        toys.level(partial(toys.Scripted, offset=subgoal), frozen=True),
        toys.level(partial(Discounting, discount=discount), in_action_space=goals, **options),
    ]
    graph = toys.build(levels, toys.counter("tensor", [2]), limits=[1, 7])
    graph.train_and_act(2)
    assert last_batch(graph, 1) == [(1, expected[0], False), (2, expected[1], True)]


@pytest.mark.parametrize(
    ("reward", "testing", "miss"),
    [
        (-8.0, SubgoalTesting(1.0, worst_return=True), -32),  # staying there is worth -8 / 0.25
        (-8.0, SubgoalTesting(1.0, penalty=50, worst_return=True), -50),
        (3.0, SubgoalTesting(1.0, worst_return=True), 12),  # An offset changes nothing.
        (-8.0, SubgoalTesting(1.0), -1),
    ],
)
def test_a_missed_test_pays_the_worst_return(reward, testing, miss):
    levels = [
        toys.level(partial(Discounting, discount=0.75, offset=9), relabellers=[testing]),
        toys.level(toys.Scripted, in_action_space=toys.Milestone(), frozen=True),
    ]
    graph = toys.build(levels, toys.counter("tensor", reward=tf.constant(reward)), limits=1)
    graph.train_and_act(1)
    assert set(last_batch(graph, 0)) == {(1, reward, False), (1, miss, True)}
