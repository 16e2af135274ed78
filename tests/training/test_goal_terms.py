"""What has nothing to do with the goal survives its relabelling."""

import sys
from functools import partial

import pytest
import tensorflow as tf

from tests import toys
from tests.envs.simulators import Cliff
from tf_hrl.core.errors import UserEnvironmentError
from tf_hrl.envs.host.goal_terms import GoalTracker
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


@pytest.mark.skipif(sys.platform != "linux", reason="XLA calls Python only on Linux")
def test_relabelled_goals_are_scored_inside_the_loops_one_program(monkeypatch):
    def trained(eager):
        level = toys.level("td3", relabellers=[HindsightGoals()], input_filter=[])
        graph = toys.build([level], Cliff, eager=eager)
        graph.heatup(6)
        graph.train_and_act(4)
        return graph

    graph, plain = trained(eager=False), trained(eager=True)
    (traced,) = graph.collector.loop.program._list_all_concrete_functions()
    assert "PyFunc" not in str(traced.graph.as_graph_def())
    loss, wanted = (x.collector.figures()["level_0/loss"] for x in (graph, plain))
    assert loss == pytest.approx(wanted, rel=1e-4)

    # The step itself is scored one row at a time, so only an update fails.
    score, before = GoalTracker.score, graph.env_steps
    failing = lambda self, goals, *rest: score(self, goals, *rest) if len(goals) == 1 else 1 / 0  # noqa: E731
    monkeypatch.setattr(GoalTracker, "score", failing)
    weights = graph.get_weights()
    with pytest.raises(UserEnvironmentError, match="ZeroDivisionError"):
        graph.train_and_act(10)
    assert toys.changed(weights, graph.get_weights()) == ["level_0/goals/endings/seen"]  # the step
    assert graph.env_steps == before + 1
    monkeypatch.undo()
    graph.train_and_act(2)


def test_a_manager_keeps_what_each_step_of_its_action_paid_beside_the_goal():
    worker = toys.level(Strides, in_action_space=GoalSpace(), updates_per_step=0)
    graph = toys.build([hindsight(), worker], Cliff, limits=[1, 2])
    graph.train_and_act(4)
    # 2 from the goal, the last step's fuel and damage, and a toll of 0.25 for each step.
    assert scored_for(graph, 5) == ([-2 - 10.5 - 0.5] * 2, [True] * 2)
