"""A level that plans, and its settings."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_hrl.agents.agent import AgentSpaces
from tf_hrl.core.checks import check_choice, check_count, check_positive, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import Observation, batch_size_of, spec, zeros
from tf_hrl.core.transitions import Features
from tf_hrl.filters.output_pipeline import OutputPipeline
from tf_hrl.filters.pipelines import InputPipeline
from tf_hrl.hierarchy.directives import DirectiveSpace, task_goal_size
from tf_hrl.hierarchy.goals import GoalSpace
from tf_hrl.hierarchy.level import Carry, Choice, Chooser, LevelManager, Situation
from tf_hrl.hierarchy.parameters import check_type
from tf_hrl.hierarchy.planning.agent import PlanningAgent
from tf_hrl.hierarchy.planning.graph import MOST_CRAMPED, Geometry, GoalGraph
from tf_hrl.hierarchy.planning.nodes import Landmarks, Lattice

TURNS_TO_WAYPOINT = 3  # so that the level below never slows down for one
_LARGEST_LATTICE = 3


@dataclass(frozen=True)
class Planner:
    """As a level's `planner`: the level hands down waypoints along a shortest path to its goal.

    Attributes:
        graph: 'lattice', 'landmarks', or 'auto' for a lattice if a goal has up to three numbers.
        max_nodes: The size of the graph. Whenever it fills up, its spacing grows.
        spacing: The first distance between nodes: in the goal's units on a lattice, and in turns of
            the level below between landmarks. By default it follows from that level's goal bounds.
        lookahead: The most edges between the present node and a waypoint.
        patience: After this many turns without progress the waypoint is the next node, and after
            as many again the edge to it has failed.
        exploration_share: The share of training episodes in which a planner at the top heads for
            rarely visited nodes, and not for the task's goal.
    """

    graph: str = "auto"
    max_nodes: int = 400
    spacing: float | None = None
    lookahead: int = 4
    patience: int = 3
    exploration_share: float = 0.7

    def __post_init__(self) -> None:
        check_choice("Planner.graph", self.graph, ("auto", "lattice", "landmarks"))
        for name, minimum in (("max_nodes", 16), ("lookahead", 1), ("patience", 1)):
            count = check_count(f"Planner.{name}", getattr(self, name), minimum)
            object.__setattr__(self, name, count)
        if self.spacing is not None:
            check_positive("Planner.spacing", self.spacing, 1e30)
        check_range("Planner.exploration_share", self.exploration_share, 0.0, 1.0)

    @property
    def level_class(self) -> type:
        """The kind of level that it needs."""
        return PlannerLevel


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
        rows = batch_size_of(situation.due)
        view, unused = zeros((self.view_spec, self.output_spec), rows)
        return tf.cond(
            tf.reduce_any(situation.due),
            lambda: choose(situation),
            lambda: Choice(view, unused, unused, situation.carry),
        )

    def describe_graph(self) -> GraphDescription:
        """Returns the nodes and edges as they are now."""
        graph = self.graph
        used = np.flatnonzero(graph.visits.numpy())
        successes, failures = (
            counts.numpy()[np.ix_(used, used)] * ~np.eye(len(used), dtype=bool)
            for counts in (graph.successes, graph.failures)
        )
        edges, failed_edges = np.argwhere(successes), np.argwhere(failures > successes)
        nodes, visits = graph.nodes.numpy()[used], graph.visits.numpy()[used]
        return GraphDescription(
            np.asarray(self.in_action_space.describe(nodes)), visits, edges, failed_edges
        )

    def path(self, start: Any, goal: Any) -> np.ndarray:
        """Returns the points of the present plan, [k, size]: `start`, some nodes, and `goal`."""
        goals = self.in_action_space
        ends = tf.stack([goals.as_target("A path's end", x) for x in (start, goal)])
        nothing = tf.zeros([1, 1, 2, ends.shape[1]]), tf.constant([[False]])
        route = self.graph.route(ends[:1], ends[1:], *nothing)
        successor, nodes = route.successor.numpy()[0], [int(route.start[0])]
        while successor[nodes[-1]] not in nodes:
            nodes.append(successor[nodes[-1]])
        points = self.graph.nodes.numpy()[nodes][self.graph.visits.numpy()[nodes] > 0]
        return np.asarray(goals.describe(np.concatenate([ends[:1], points, ends[1:]])))

    def fit_directives(self) -> DirectiveSpace:
        check_type("AgentParameters.planner", self.parameters.planner, Planner)
        below: Any = self.below and self.below.in_action_space
        if not _takes_any_point(below) or self.environment.steps_limit is None:
            raise UsageError(
                "A Planner needs a level below it, with a step limit and a GoalSpace as its "
                "in_action_space. Bind AgentParameters.planner in the scope of such a level's "
                "manager."
            )
        if self.parameters.in_action_space is not None:
            own: Any = super().fit_directives()
            if not (_takes_any_point(own) and own.has_elements_of(below)):
                raise UsageError(
                    "A Planner's in_action_space must be a GoalSpace with the same `key` and "
                    f"`indices` as that of {self.environment.name}."
                )
            return own
        if self.is_top and task_goal_size(below, self.real_environment) != below.size:
            raise UsageError(
                f"A Planner at the top needs a goal of {below.size} values, as "
                f"{self.environment.name} has. Use an environment with such a desired_goal, set "
                "EnvironmentParameters.end_goal, or put a manager above the planner."
            )
        return below

    def build(self, action_space: Any) -> None:
        env, goals = self.real_environment, self.environment.in_action_space
        planner: Any = self.parameters.planner
        self.input = InputPipeline(env.observation_space, [], hidden=list(env.leaves))
        self.output = OutputPipeline(action_space, [])
        self.output_spec = self.output.spec
        reach = goals.reach
        self.graph = self._new_graph(planner, goals, reach)
        self.add_learner(self.graph)
        spaces = AgentSpaces(Features(spec(2 * goals.size), ()), self.output.agent_space)
        share = planner.exploration_share if self.is_top else 0.0  # Or else its manager explores.
        self.agent = PlanningAgent(
            spaces, self.graph, goals, reach, planner.lookahead, planner.patience, share
        )
        self.carry_spec = Carry(self.input.state_spec, self.agent.state_spec)

    def _new_graph(self, planner: Planner, goals: GoalSpace, reach: float) -> GoalGraph:
        size, is_today = goals.size, self.parameters.reading_version > 2
        plain = Geometry(np.zeros(size, np.float32), np.ones(size, np.float32))
        shared = (Geometry(goals.wraps, goals.units, MOST_CRAMPED) if is_today else plain), is_today
        if planner.graph == "lattice" and size > _LARGEST_LATTICE:
            raise UsageError(
                f"A lattice is for goals of up to {_LARGEST_LATTICE} numbers, not {size}. Set "
                "Planner.graph to 'landmarks', or narrow the goal with GoalSpace.indices."
            )
        # Both start fine, since a graph can grow coarser but not finer.
        if planner.graph == "landmarks" or size > _LARGEST_LATTICE:
            return Landmarks(
                planner.max_nodes, planner.spacing or 0.4, *shared, reach / TURNS_TO_WAYPOINT
            )
        return Lattice(planner.max_nodes, planner.spacing or reach / 8, *shared)


def _takes_any_point(goals: object) -> bool:
    return isinstance(goals, GoalSpace) and goals.takes_any_point
