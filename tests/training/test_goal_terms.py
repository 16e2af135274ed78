"""What has nothing to do with the goal survives its relabelling."""

from functools import partial

import pytest
import tensorflow as tf

from tests import toys
from tests.envs.simulators import Cliff
from tf_hrl.hierarchy import GoalSpace, HindsightGoals


class Strides(toys.Scripted):
    """Moves by 1.5, and so past the goal at 2 and over the cliff at 3."""

    def act(self, observation, exploration):
        return tf.fill([len(observation.vector), 1], 0.5)


def scored_for(graph, goal):
    """The rewards and endings of all that the top has stored, had it been aiming at `goal`."""
    trainer, stored = graph.collector.trainers["level_0"], toys.stored(graph)
    everywhere = tf.ones_like(stored.terminal)
    relabelled = trainer.level.with_target(stored, stored.target * 0 + goal, everywhere)
    scored = trainer.score(relabelled, stored)
    return scored.reward.numpy().tolist(), scored.terminal.numpy().tolist()


hindsight = partial(toys.level, Strides, relabellers=[HindsightGoals()], updates_per_step=0)


@pytest.mark.parametrize(
    ("goal", "rewards", "terminals"),
    [(1.5, [-0.75, -12.25], [True, True]), (5, [-4.25, -12.75], [False, True])],
)
def test_a_crash_costs_and_ends_the_same_under_any_goal(goal, rewards, terminals):
    graph = toys.build([hindsight()], Cliff)
    graph.train_and_act(2)
    assert scored_for(graph, goal) == (rewards, terminals)


def test_a_manager_keeps_what_each_step_of_its_action_paid_beside_the_goal():
    worker = toys.level(Strides, in_action_space=GoalSpace(), updates_per_step=0)
    graph = toys.build([hindsight(), worker], Cliff, limits=[1, 2])
    graph.train_and_act(4)
    # 2 from the goal, the last step's fuel and damage, and a toll of 0.25 for each step.
    assert scored_for(graph, 5) == ([-2 - 10.5 - 0.5] * 2, [True] * 2)
