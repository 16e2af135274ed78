"""The places where the level below has been, and how it has fared between them."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.resources import check_fits
from tf_hrl.core.tensors import as_count, as_float, repeat, select, zeros
from tf_hrl.core.variables import NestVariable, counter
from tf_hrl.hierarchy.learner import Learner, Level
from tf_hrl.memory.memory import Experience

_EDGES_PER_NODE = 12
_GROWTH = 1.25  # of the spacing, when the graph is full
_TURNS_PER_REFRESH = 64
_ROOM = 3.0  # in spacings: how far around a node its neighbours are counted
_BYTES_PER_PAIR = 64  # two counts, and what a refresh makes of them
# Costs are in spacings. Each of these outweighs the ones before it.
_PER_FAILURE = 4.0
MOST_CRAMPED = 8.0
_UNTRAVELLED = 50.0
_JUST_FAILED = 300.0
_OFF_GRAPH = 1000.0
_NEVER = 1e9


class Route(NamedTuple):
    """Each row's shortest path to its goal."""

    start: tf.Tensor  # [B], the present node
    value: tf.Tensor  # [B, N], the cost from each node
    successor: tf.Tensor  # [B, N]; a node is its own where the path leaves the graph for the goal


class Geometry(NamedTuple):
    """How the elements of a goal make a distance and a cost. The arrays are [size]."""

    periods: np.ndarray  # 0 where an element does not wrap
    units: np.ndarray  # as shares of the widest element's
    most_cramped: float = 1.0  # the largest factor on the cost of going near a wall


class GoalGraph(Learner):
    """Nodes in a fixed number of slots, and counts of the successes and failures between them.

    A visited point that no node covers becomes a node. When the slots run out, the spacing grows
    and nodes merge, so the graph needs no bounds. A subclass says how near points are.

    In a learned goal space, each node keeps an observation from nearby as its anchor, and moves as
    the embedding of that does.
    """

    name = "planner"
    needs_below = True

    def __init__(self, max_nodes: int, spacing: float, geometry: Geometry, anchors: bool) -> None:
        self.max_nodes, self._first_spacing = max_nodes, spacing
        self.geometry, self._may_anchor = geometry, anchors

    def build(self, level: Level) -> None:
        super().build(level)
        count = self.max_nodes
        what = f"A graph of {count:,} nodes"
        check_fits(_BYTES_PER_PAIR * count**2, what, "Lower Planner.max_nodes.")
        self.spacing = tf.Variable(float(self._first_spacing), trainable=False)
        self.nodes = tf.Variable(tf.zeros([count, level.in_action_space.size]), trainable=False)
        self.visits = counter(count)  # 0 in a free slot
        self.pursuits = counter(count)  # turns spent heading there to explore
        self.successes, self.failures = counter(count, count), counter(count, count)
        self.turns_since_refresh = counter()
        # All that planning reads of the counts: each node's cheapest edges.
        self.neighbours = counter(count, _EDGES_PER_NODE)
        self.costs = tf.Variable(tf.fill(self.neighbours.shape, _NEVER), trainable=False)
        self._embed = level.in_action_space.embedder(level.input) if self._may_anchor else None
        if self._embed:
            self.anchors = NestVariable(zeros(level.input.view_spec, count))
            self.anchor_points = tf.Variable(tf.fill(self.nodes.shape, np.inf), trainable=False)

    def squared_distances(self, points: tf.Tensor) -> tf.Tensor:
        """[P, N]: from each point to each slot's node, in the spacing's units."""
        raise NotImplementedError

    def covers(self, points: tf.Tensor, distances: tf.Tensor) -> tf.Tensor:
        """[P, N]: whether each slot's node stands for each point."""
        raise NotImplementedError

    def move_nodes(self, points: tf.Tensor, owner: tf.Tensor, weight: tf.Tensor) -> None:
        """Lets nodes follow the points that they own, whose `weight` is already in `visits`."""

    def distances(self, points: tf.Tensor) -> tf.Tensor:
        """[P, N], in spacings."""
        distances = tf.sqrt(self.squared_distances(points)) / self.spacing
        return tf.where(self.visits > 0, distances, _NEVER)

    def locate(self, points: tf.Tensor) -> tf.Tensor:
        """The node of each point, [..., size]: the nearest that covers it, or else the nearest."""
        flat = tf.reshape(points, [-1, self.nodes.shape[1]])
        distances = self.distances(flat)
        ranks = distances + _OFF_GRAPH * as_float(~self.covers(flat, distances))
        return tf.reshape(tf.argmin(ranks, axis=1), [-1, *points.shape[1:-1]])

    def route(
        self, start: tf.Tensor, goal: tf.Tensor, avoid: tf.Tensor, is_avoided: tf.Tensor
    ) -> Route:
        """Plans from points to points. `avoid` is [B, F, 2, size]: the ends of edges that failed.

        A goal that no path leads to is approached from the nearest node that one does lead to.
        """
        count, neighbours = self.max_nodes, tf.convert_to_tensor(self.neighbours)
        nodes = self.locate(tf.concat([tf.stack([start, goal], axis=1)[:, None], avoid], axis=1))
        first, last = nodes[:, 0, 0], nodes[:, 0, 1]
        sources, ends = nodes[:, 1:, 0], nodes[:, 1:, 1]
        distances = self.distances(goal)
        further = distances - tf.reduce_min(distances, axis=1, keepdims=True)
        exits = _OFF_GRAPH * (1 + further) * tf.one_hot(last, count, 0.0, 1.0)
        is_edge = (tf.gather(neighbours, sources) == ends[:, :, None]) & is_avoided[:, :, None]
        failed = tf.matmul(tf.one_hot(sources, count), as_float(is_edge), transpose_a=True)
        costs = self.costs[:, :, None] + _JUST_FAILED * tf.transpose(failed, [1, 2, 0])
        return Route(first, *shortest_paths(neighbours, costs, tf.transpose(exits), first))

    def draw_frontier(self, rows: int, rng: Rng) -> tf.Tensor:
        """Nodes' positions, drawn in inverse proportion to the cube of the visits around them."""
        counts = as_float(self.visits + self.pursuits)
        # Without its neighbours, a sliver of a cell along a wall would look new for ever.
        around = tf.reduce_mean(tf.gather(counts, self.neighbours), axis=1)
        logits = tf.where(self.visits > 0, -3 * tf.math.log(1 + counts + around), -_NEVER)
        gumbel = -tf.math.log(-tf.math.log(rng.uniform([rows, self.max_nodes], 1e-7, 1 - 1e-7)))
        return tf.gather(self.nodes, tf.argmax(logits + gumbel, axis=1))

    def observe(self, experience: Experience, mask: tf.Tensor) -> dict[str, tf.Tensor]:
        if not self._embed and self.level.below and self.level.below.moves_points:
            raise UsageError(
                "This planner's graph was stored without the observations that it needs to follow "
                "a learned goal space. Set LearnedGoalSpace.updates_per_step = 0, or start anew."
            )
        repeat(as_count(tf.reduce_any(mask)), lambda _: self._take_in(experience, mask))
        failed = as_float(mask & experience.agent_state.has_failed)
        return {
            "nodes": tf.reduce_sum(as_count(self.visits > 0)),
            "spacing": tf.convert_to_tensor(self.spacing),
            "failure_rate": tf.reduce_sum(failed) / tf.maximum(tf.reduce_sum(as_float(mask)), 1),
        }

    def _take_in(self, experience: Experience, mask: tf.Tensor) -> None:
        self.follow_anchors()
        run, state = experience.below, experience.agent_state
        steps = tf.range(run.segment.achieved.shape[1] + 1, dtype=tf.int64)
        # A short turn's path is padded with its end.
        path = tf.pad(run.segment.achieved, [[0, 0], [0, 1], [0, 0]])
        is_action = steps < run.length[:, None]
        path = tf.where(is_action[:, :, None], path, run.next_achieved[:, None])
        mask &= tf.reduce_all(tf.math.is_finite(path), axis=[1, 2])
        points = tf.reshape(tf.where(mask[:, None, None], path, 0.0), [-1, path.shape[2]])
        has_grown = self._add_nodes(points, tf.repeat(mask, steps.shape[0]))

        owner, weight = self.locate(points), tf.reshape(as_count(is_action & mask[:, None]), [-1])
        self.visits.scatter_nd_add(owner[:, None], weight)
        self.move_nodes(points, owner, weight)
        owners = tf.reshape(owner, path.shape[:2])
        moves = tf.stack([owners[:, :-1], owners[:, 1:]], axis=2)
        self.successes.scatter_nd_add(moves, as_count(is_action[:, :-1] & mask[:, None]))
        named = self.locate(tf.concat([state.failed_edges[:, 0], state.destination[:, None]], 1))
        self.failures.scatter_nd_add(named[:, :2], as_count(mask & state.has_failed))
        self.pursuits.scatter_nd_add(named[:, 2:], as_count(mask & state.explores))

        turns = self.turns_since_refresh.assign_add(tf.reduce_sum(as_count(mask)))

        def refresh(_: tf.Tensor) -> None:
            self._set_anchors(experience, mask)
            self.refresh()

        repeat(as_count(has_grown | (turns >= _TURNS_PER_REFRESH)), refresh)

    def follow_anchors(self) -> None:
        """Moves each node as far as the encoder has moved its anchor."""
        if self._embed:
            is_set, now = tf.math.is_finite(self.anchor_points), self._embed(self.anchors.read())
            self.nodes.assign_add(tf.where(is_set, now - self.anchor_points, 0.0))
            self.anchor_points.assign(tf.where(is_set, now, np.inf))

    def _set_anchors(self, experience: Experience, mask: tf.Tensor) -> None:
        """Gives each node an end of one of these turns, if that is nearer than its anchor."""
        if not self._embed:
            return
        ends = experience.observation, experience.next_observation
        views = tf.nest.map_structure(lambda *x: tf.concat(x, axis=0), *ends)
        points = self._embed(views)
        gaps = tf.norm(self.nodes[:, None] - points, axis=2)
        gaps = tf.where(tf.tile(mask, [2]), gaps, np.inf)
        is_nearer = tf.reduce_min(gaps, axis=1) < tf.norm(self.nodes - self.anchor_points, axis=1)
        nearest = tf.argmin(gaps, axis=1)
        new = tf.nest.map_structure(lambda x: tf.gather(x, nearest), (views, points))
        views, points = select(
            is_nearer, new, (self.anchors.read(), self.anchor_points.read_value())
        )
        self.anchors.write(views)
        self.anchor_points.assign(points)

    def refresh(self) -> None:
        """Works out each edge's cost from its counts, and keeps each node's cheapest."""
        successes, failures = as_float(self.successes), as_float(self.failures)
        # The way back is trusted until it has failed twice.
        is_travelled = (successes > 0) | ((tf.transpose(successes) > 0) & (failures < 2))
        distances = self.distances(tf.convert_to_tensor(self.nodes))
        costs = tf.maximum(distances, 0.1) * self._cramping(distances)
        costs *= tf.where(is_travelled, 1.0, _UNTRAVELLED)
        costs *= 1 + _PER_FAILURE * failures / (successes + 1)
        is_edge = (self.visits > 0)[:, None] & ~tf.eye(self.max_nodes, dtype=tf.bool)
        cheapest = tf.math.top_k(-tf.where(is_edge, costs, _NEVER), _EDGES_PER_NODE)
        self.neighbours.assign(as_count(cheapest.indices))
        self.costs.assign(-cheapest.values)
        self.turns_since_refresh.assign(0)

    def _cramping(self, distances: tf.Tensor) -> tf.Tensor:
        """A factor for each node with fewer others around it than one nearby has.

        Legs catch on walls. The middle of a narrow way costs no more than that of a wide one.
        """
        is_near = as_float(distances < _ROOM)
        around = tf.maximum(tf.reduce_sum(is_near, axis=1), 1)
        roomiest = tf.reduce_max(is_near * around, axis=1)
        return tf.clip_by_value((roomiest / around) ** 3, 1.0, self.geometry.most_cramped)

    def _add_nodes(self, points: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """Covers the points in `mask`, and says whether that took a new node."""

        def uncovered(among: tf.Tensor) -> tf.Tensor:
            covered = self.covers(points, self.distances(points)) & (self.visits > 0)
            return among & ~tf.reduce_any(covered, axis=1)

        def add_first(pending: tf.Tensor) -> list[tf.Tensor]:
            first, slot = tf.argmax(as_count(pending)), tf.argmin(self.visits)
            self.nodes.scatter_nd_update([[slot]], [tf.gather(points, first)])
            self.visits.scatter_nd_update([[slot]], tf.ones([1], tf.int64))
            tf.while_loop(lambda is_full: is_full, lambda _: [self._coarsen()], [self._is_full()])
            return [uncovered(pending & tf.one_hot(first, points.shape[0], False, True))]

        pending = uncovered(mask)
        tf.while_loop(tf.reduce_any, add_first, [pending])
        return tf.reduce_any(pending)

    def _is_full(self) -> tf.Tensor:
        return tf.reduce_all(self.visits > 0)

    def _coarsen(self) -> tf.Tensor:
        """Widens the spacing of a full graph and merges nodes. Says whether it is still full."""
        count, nodes, visits = self.max_nodes, self.nodes.read_value(), self.visits.read_value()
        self.spacing.assign(_GROWTH * self.spacing)
        is_earlier = tf.range(count) < tf.range(count)[:, None]
        is_spare = tf.reduce_any(self.covers(nodes, self.distances(nodes)) & is_earlier, axis=1)
        self.visits.assign(as_count(~is_spare))
        owner = self.locate(nodes)

        def merged(counts: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(counts, owner, count)

        self.visits.assign(merged(visits))
        self.pursuits.assign(merged(self.pursuits))
        for counts in (self.successes, self.failures):
            counts.assign(tf.transpose(merged(tf.transpose(merged(counts)))))
        self.move_nodes(nodes, owner, visits)
        return self._is_full()


def shortest_paths(
    neighbours: tf.Tensor, costs: tf.Tensor, exits: tf.Tensor, start: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Bellman-Ford: value(n) = min(exits(n), min over k of costs(n, k) + value(neighbours(n, k))).

    It stops once no change can reach `start`, so a value above that node's is only an upper bound.

    Args:
        neighbours: [N, K], where each node's edges lead.
        costs: [N, K, B], positive.
        exits: [N, B], the cost of ending the path at each node.
        start: [B], the node from which each row sets out.

    Returns:
        Each node's value, and the next node on its path or else itself. Both are [B, N].
    """
    is_start = tf.one_hot(start, neighbours.shape[0], True, False, axis=0)

    def relax(value: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        new = tf.minimum(value, tf.reduce_min(costs + tf.gather(value, neighbours), axis=1))
        at_start = tf.reduce_sum(tf.where(is_start, new, 0.0), axis=0)
        return new, tf.reduce_any((new < value) & (new < at_start))

    value, _ = tf.while_loop(lambda _, goes_on: goes_on, relax, (exits, tf.constant(True)))
    onward = costs + tf.gather(value, neighbours)
    best = tf.gather(neighbours, tf.argmin(onward, axis=1), batch_dims=1)
    own = tf.range(neighbours.shape[0], dtype=neighbours.dtype)[:, None]
    successor = tf.where(exits <= tf.reduce_min(onward, axis=1), own, best)
    return tf.transpose(value), tf.transpose(successor)
