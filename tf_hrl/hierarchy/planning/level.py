"""The level of a `Planner`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_hrl.agents.agent import AgentSpaces
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import Observation, as_float, batch_size_of, spec
from tf_hrl.core.transitions import Features
from tf_hrl.filters.output_pipeline import OutputPipeline
from tf_hrl.filters.pipelines import InputPipeline
from tf_hrl.hierarchy.checks import check_type
from tf_hrl.hierarchy.directives import DirectiveSpace, task_goal_size
from tf_hrl.hierarchy.goals import GoalList, GoalSpace
from tf_hrl.hierarchy.level import Carry, Choice, Chooser, LevelManager, Situation
from tf_hrl.hierarchy.planning.agent import PlanningAgent
from tf_hrl.hierarchy.planning.graph import GoalGraph
from tf_hrl.hierarchy.planning.landmarks import Landmarks
from tf_hrl.hierarchy.planning.lattice import Lattice
from tf_hrl.hierarchy.planning.parameters import Planner

TURNS_TO_WAYPOINT = 3  # so that the level below never slows down for one
_LARGEST_LATTICE = 3


class GraphDescription(NamedTuple):
    """A planner's graph in NumPy. An edge is a pair of indices into `nodes`."""

    nodes: np.ndarray  # [n, size]
    visits: np.ndarray  # [n]
    edges: np.ndarray  # [e, 2], which the level below has travelled
    failed_edges: np.ndarray  # [f, 2], on which it has failed more often than not


class PlannerLevel(LevelManager):
    """Its agent plans, and its first learner is the graph. It reads goals, and no filters apply."""

    graph: GoalGraph

    def parts(self) -> dict[str, Any]:
        return {"goals": self.in_action_space, "learners": self.learners}

    def features(self, view: Observation, target: tf.Tensor, achieved: tf.Tensor) -> Features:
        return Features(tf.concat([achieved, target], axis=1), ())

    def choose(self, situation: Situation, chooser: Chooser | None = None) -> Choice:
        choose = super().choose
        if chooser is not None:
            return choose(situation, chooser)
        # On most steps no row needs a search. Training's chooser skips those too.
        unused = tf.zeros([batch_size_of(situation.due), self.in_action_space.size])
        return tf.cond(
            tf.reduce_any(situation.due),
            lambda: choose(situation),
            lambda: Choice({}, unused, unused, situation.carry),
        )

    def describe_graph(self) -> GraphDescription:
        """The nodes and edges as they are now."""
        graph = self.graph
        used = np.flatnonzero(graph.visits.numpy())
        successes, failures = (
            counts.numpy()[np.ix_(used, used)] * ~np.eye(len(used), dtype=bool)
            for counts in (graph.successes, graph.failures)
        )
        edges, failed_edges = np.argwhere(successes), np.argwhere(failures > successes)
        nodes, visits = graph.nodes.numpy()[used], graph.visits.numpy()[used]
        return GraphDescription(nodes, visits, edges, failed_edges)

    def path(self, start: Any, goal: Any) -> np.ndarray:
        """The points of the present plan, [k, size]: `start`, some nodes, and `goal`."""
        ends = as_float(np.array([start, goal]))
        nothing = tf.zeros([1, 1, 2, ends.shape[1]]), tf.constant([[False]])
        route = self.graph.route(ends[:1], ends[1:], *nothing)
        successor, nodes = route.successor.numpy()[0], [int(route.start[0])]
        while successor[nodes[-1]] not in nodes:
            nodes.append(successor[nodes[-1]])
        points = self.graph.nodes.numpy()[nodes][self.graph.visits.numpy()[nodes] > 0]
        return np.concatenate([ends[:1], points, ends[1:]])

    def _fit_directives(self) -> DirectiveSpace:
        check_type("AgentParameters.planner", self.parameters.planner, Planner)
        below: Any = self.below and self.below.in_action_space
        if not _takes_any_point(below) or self.environment.steps_limit is None:
            raise UsageError(
                "A Planner needs a level below it, with a step limit and a GoalSpace as its "
                "in_action_space. Bind AgentParameters.planner in the scope of such a level's "
                "manager."
            )
        if self.parameters.in_action_space is not None:
            own: Any = super()._fit_directives()
            if not (_takes_any_point(own) and own.has_elements_of(below)):
                raise UsageError(
                    "A Planner's in_action_space must be a GoalSpace with the same `key` and "
                    f"`indices` as that of {self.environment.name}."
                )
            return own
        is_top = not self.should_reset_agent_state_after_time_limit_passes
        if is_top and task_goal_size(below, self.real_environment) != below.size:
            raise UsageError(
                f"A Planner at the top needs a goal of {below.size} values, as "
                f"{self.environment.name} has. Use an environment with such a desired_goal, set "
                "EnvironmentParameters.end_goal, or put a manager above the planner."
            )
        return below

    def _build(self, action_space: Any) -> None:
        env, goals = self.real_environment, self.environment.in_action_space
        planner: Any = self.parameters.planner
        if self.parameters.relabellers:
            raise UsageError("A Planner has no batches to relabel. Set its relabellers to [].")
        if self.should_reset_agent_state_after_time_limit_passes:  # Its manager explores.
            planner = replace(planner, exploration_share=0.0)
        self.input = InputPipeline(env.observation_space, [], hidden=list(env.leaves))
        self.output = OutputPipeline(action_space, [])
        self.output_spec = self.output.spec
        # The bounds of an absolute goal span the whole task, and say little of one turn.
        reach = float(goals.half_width.max()) / (1 if goals.relative else 4)
        self._attach(self._new_graph(planner, reach))
        self.graph = self.learners[0]  # type: ignore[assignment]
        spaces = AgentSpaces(Features(spec(2 * goals.size), ()), self.output.agent_space)
        self.agent = PlanningAgent(spaces, self.graph, goals, reach, planner)
        self.carry_spec = Carry(self.input.state_spec, self.agent.state_spec)

    def _new_graph(self, planner: Planner, reach: float) -> GoalGraph:
        size = self.in_action_space.size
        if planner.graph == "lattice" and size > _LARGEST_LATTICE:
            raise UsageError(
                f"A lattice is for goals of up to {_LARGEST_LATTICE} numbers, not {size}. Set "
                "Planner.graph to 'landmarks', or narrow the goal with GoalSpace.indices."
            )
        # Both start fine, since a graph can grow coarser but not finer.
        if planner.graph == "landmarks" or size > _LARGEST_LATTICE:
            return Landmarks(planner.max_nodes, planner.spacing or 0.4, reach / TURNS_TO_WAYPOINT)
        return Lattice(planner.max_nodes, planner.spacing or reach / 8)


def _takes_any_point(goals: object) -> bool:
    return isinstance(goals, GoalSpace) and not isinstance(goals, GoalList)
