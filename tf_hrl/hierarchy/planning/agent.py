"""Follows a shortest path, notices when that fails, and explores."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_hrl.agents.agent import Agent, AgentSpaces, Exploration
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest, as_float, clear, select, spec
from tf_hrl.core.transitions import Features
from tf_hrl.hierarchy.goals import GoalSpace
from tf_hrl.hierarchy.planning.graph import GoalGraph, Route

REMEMBERED_FAILURES = 8
# The cost of one good edge. A worker that settles just outside the goal's node has not failed.
_NEAR = 2.0


class PlanState(NamedTuple):
    """Places are points and not nodes' numbers, which change when nodes merge."""

    has_begun: tf.Tensor
    best_point: tf.Tensor  # where the last progress was made
    stalled_turns: tf.Tensor  # since then
    failed_edges: tf.Tensor  # [F, 2, size], newest first
    failures: tf.Tensor
    has_failed: tf.Tensor  # in the last action
    explores: tf.Tensor
    destination: tf.Tensor  # the node that exploration heads for
    beyond: tf.Tensor  # the random point that it then tries
    turns_beyond: tf.Tensor


class PlanningAgent(Agent):
    """Sees its position and its goal, side by side, and gives a waypoint as a directive.

    Args:
        spaces: Given by the level.
        graph: Where it plans.
        goals: The goal space of the level below.
        reach: The furthest that a waypoint should be.
        lookahead: As in `Planner`, like the next two.
        patience: In turns.
        exploration_share: Of training episodes.
    """

    learns = False

    def __init__(
        self,
        spaces: AgentSpaces,
        graph: GoalGraph,
        goals: GoalSpace,
        reach: float,
        lookahead: int,
        patience: int,
        exploration_share: float,
    ) -> None:
        super().__init__(spaces)
        self._graph, self._goals, self._reach = graph, goals, reach
        self._lookahead, self._patience, self._share = lookahead, patience, exploration_share
        self._distance = goals.distance if (graph.geometry.units == 1).all() else goals.travel
        flag, count, point = spec(dtype=tf.bool), spec(), spec(goals.size)
        edges = spec(REMEMBERED_FAILURES, 2, goals.size)
        self.state_spec = PlanState(
            flag, point, count, edges, count, flag, flag, point, point, count
        )

    def begin_episode(self, rows: int, rng: Rng) -> Nest:
        return rng.bernoulli([rows], self._share)

    def step(
        self, observation: Features, state: PlanState, exploration: Exploration | None
    ) -> tuple[tf.Tensor, PlanState]:
        position, goal = tf.split(observation.vector, 2, axis=1)
        last_point, is_new = goal, ~state.has_begun
        if exploration is not None:
            state, is_new = self._explore(state, exploration)
            goal, last_point = select(
                state.explores, (state.destination, state.beyond), (goal, goal)
            )
        is_avoided = np.arange(REMEMBERED_FAILURES, dtype=np.float32) < state.failures[:, None]
        route = self._graph.route(position, goal, state.failed_edges, is_avoided)
        after, cost = _at(route.successor, route.start), _at(route.value, route.start)
        is_last_edge = _at(route.successor, after) == after
        near = _NEAR * tf.where(is_last_edge, self._graph.geometry.most_cramped, 1.0)
        has_arrived = (after == route.start) | (cost < near) | (state.turns_beyond > 0)
        state = self._watch_progress(state, route, position, is_new | has_arrived)
        state = state._replace(
            has_begun=tf.ones_like(is_new),
            turns_beyond=state.turns_beyond + as_float(state.explores & has_arrived),
        )
        node = self._look_ahead(route, position, state.stalled_turns >= self._patience)
        is_last = has_arrived | (_at(route.successor, node) == node)
        waypoint = select(is_last, last_point, tf.gather(self._graph.nodes, node))
        return self._as_action(waypoint, position), state

    def _explore(self, state: PlanState, exploration: Exploration) -> tuple[PlanState, tf.Tensor]:
        """The state with a new destination where the last is done with, and the mask of those."""
        explores, rng = exploration.episode, exploration.rng
        is_done = state.has_failed | (state.turns_beyond >= self._patience)
        is_new = ~state.has_begun | (explores & is_done)
        destination = self._graph.draw_frontier(explores.shape[0], rng)
        direction = tf.math.l2_normalize(rng.normal(destination.shape), axis=1)
        drawn = state._replace(
            explores=explores,
            destination=destination,
            beyond=destination + self._reach * self._graph.geometry.units * direction,
            turns_beyond=tf.zeros_like(state.turns_beyond),
        )
        return select(is_new, drawn, state), is_new

    def _watch_progress(
        self, state: PlanState, route: Route, position: tf.Tensor, is_excused: tf.Tensor
    ) -> PlanState:
        """Progress is a node nearer to the goal than any so far. Without it the next edge fails."""
        patience = self._patience
        best_value = _at(route.value, self._graph.locate(state.best_point))
        has_progressed = is_excused | (_at(route.value, route.start) < best_value)
        ends = tf.stack([route.start, _at(route.successor, route.start)], axis=1)
        edge = tf.gather(self._graph.nodes, ends)
        # A coarse graph's edge may take many turns.
        slack = tf.maximum(2 * self._distance(edge[:, 0], edge[:, 1]) / self._reach, 1)
        stalled_turns = clear(has_progressed, state.stalled_turns + 1 / slack)
        has_failed = stalled_turns >= 2 * patience
        failed_edges = tf.concat([edge[:, None], state.failed_edges[:, :-1]], axis=1)
        return state._replace(
            best_point=select(has_progressed | has_failed, position, state.best_point),
            stalled_turns=stalled_turns - patience * as_float(has_failed),
            failed_edges=select(has_failed, failed_edges, state.failed_edges),
            failures=state.failures + as_float(has_failed),
            has_failed=has_failed,
        )

    def _look_ahead(self, route: Route, position: tf.Tensor, is_stalled: tf.Tensor) -> tf.Tensor:
        """The first node on the path that is out of reach, or the next one if progress stalls."""
        node = _at(route.successor, route.start)
        for _ in range(self._lookahead - 1):
            distance = self._distance(position, tf.gather(self._graph.nodes, node))
            goes_on = ~is_stalled & (distance < self._reach)
            node = tf.where(goes_on, _at(route.successor, node), node)
        return node

    def _as_action(self, waypoint: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        """The directive in [-1, 1]. A displacement that is too long keeps its direction."""
        goals = self._goals
        centre = (goals.space.low + goals.space.high) / 2
        action = (goals.directive(waypoint, position) - centre) / goals.half_width
        if goals.relative:
            return action / tf.maximum(tf.reduce_max(tf.abs(action), axis=1, keepdims=True), 1)
        return tf.clip_by_value(action, -1, 1)


def _at(table: tf.Tensor, node: tf.Tensor) -> tf.Tensor:
    """Each row's entry of a [B, N] table."""
    return tf.gather(table, node, batch_dims=1)
