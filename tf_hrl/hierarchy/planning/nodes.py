"""The two kinds of graph: a lattice for goals of a few numbers, and landmarks for more."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.layers import Float32Layer
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import as_float
from tf_hrl.core.transitions import Features
from tf_hrl.hierarchy.goals import wrapped
from tf_hrl.hierarchy.learned_space import temporal_distance_loss
from tf_hrl.hierarchy.learner import Level
from tf_hrl.hierarchy.planning.graph import Geometry, GoalGraph
from tf_hrl.memory.windows import Window
from tf_hrl.networks.heads import Perceptron
from tf_hrl.networks.network import Network

_HIDDEN_SIZES = (64, 64)
_LEARNING_RATE = 1e-3
_MIN_VARIANCE = 0.01


class Lattice(GoalGraph):
    """One node for each visited cell of a grid, at the mean of its visits, and so not in a wall."""

    def squared_distances(self, points: tf.Tensor) -> tf.Tensor:
        # A column at a time: XLA is slow to reduce over a short last axis.
        return sum(
            tf.square(wrapped(points[:, i, None] - self.nodes[:, i], period) / unit)
            for i, (period, unit) in enumerate(zip(*self.geometry[:2], strict=True))
        )

    def covers(self, points: tf.Tensor, distances: tf.Tensor) -> tf.Tensor:
        own, nodes = self._cells(points), self._cells(self.nodes.read_value())
        return sum(abs(own[:, i, None] - nodes[:, i]) for i in range(own.shape[1])) == 0

    def move_nodes(self, points: tf.Tensor, owner: tf.Tensor, weight: tf.Tensor) -> None:
        share = as_float(weight) / as_float(tf.maximum(tf.gather(self.visits, owner), 1))
        gaps = wrapped(points - tf.gather(self.nodes, owner), self.geometry.periods)
        self.nodes.scatter_nd_add(owner[:, None], share[:, None] * gaps)

    def _cells(self, points: tf.Tensor) -> tf.Tensor:
        periods, units, _ = self.geometry
        return tf.floor(wrapped(points, periods) / units / self.spacing)


class Embedding(Float32Layer):
    """A weight for each element, plus a correction that starts at zero."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scales = self.add_weight((size,), "ones")
        example = Features(tf.zeros([1, size]), ())
        self.correction = Perceptron(example, (*_HIDDEN_SIZES, size), output_scale=0.0)

    def call(self, points: tf.Tensor, standardized: tf.Tensor) -> tf.Tensor:
        return self.scales * points + self.correction(Features(standardized, ()))


class Landmarks(GoalGraph):
    """Visited points that lie a spacing apart, in an embedding whose unit is one turn's travel.

    The embedding pushes replayed points apart as far as it can while the two ends of a turn stay
    within 1. Elements that change quickly shrink, and the two sides of a wall move apart.
    """

    batch_size = 128

    def __init__(
        self, max_nodes: int, spacing: float, geometry: Geometry, anchors: bool, travel: float
    ) -> None:
        """`travel` is a guess at how far one turn goes, in the goal's units."""
        super().__init__(max_nodes, spacing, geometry, anchors)
        self._travel = travel

    def build(self, level: Level) -> None:
        super().build(level)
        example = self._unrolled(tf.zeros_like(self.nodes))
        layer = Embedding(example.shape[1])
        self.embedding = Network(layer, example, example, learning_rate=_LEARNING_RATE)

    def squared_distances(self, points: tf.Tensor) -> tf.Tensor:
        embedded = self.embedding(*self._inputs(tf.concat([self.nodes, points], axis=0)))
        nodes, own = embedded[: self.max_nodes], embedded[self.max_nodes :]
        squares = tf.reduce_sum(tf.square(own), 1)[:, None] + tf.reduce_sum(tf.square(nodes), 1)
        return tf.nn.relu(squares - 2 * tf.matmul(own, nodes, transpose_b=True))

    def covers(self, points: tf.Tensor, distances: tf.Tensor) -> tf.Tensor:
        return ~(distances > 1)  # true of NaN, so that merging always ends

    def learn(self, window: Window, rng: Rng) -> dict[str, tf.Tensor]:
        run = window.first().below
        inputs = self._inputs(tf.concat([run.achieved, run.next_achieved], axis=0))

        def loss_fn(embedding: Any) -> tuple[tf.Tensor, None]:
            start, end = tf.split(embedding(*inputs), 2)
            return temporal_distance_loss(start, end), None

        return {"loss": self.embedding.minimize(loss_fn)[0]}

    def _inputs(self, points: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The points in turns from the landmarks' mean, and in the landmarks' deviations."""
        nodes, weight = self._unrolled(self.nodes.read_value()), as_float(self.visits > 0)[:, None]
        weight /= tf.maximum(tf.reduce_sum(weight), 1)
        mean = tf.reduce_sum(weight * nodes, axis=0)
        variance = tf.reduce_sum(weight * tf.square((nodes - mean) / self._travel), axis=0)
        centred = (self._unrolled(points) - mean) / self._travel
        return centred, centred * tf.math.rsqrt(variance + _MIN_VARIANCE)

    def _unrolled(self, points: tf.Tensor) -> tf.Tensor:
        """The points in one unit, with each element that wraps as two: a point on its circle."""
        periods, units, _ = self.geometry
        if not periods.any():
            return points / units
        straight, circular = np.flatnonzero(periods == 0), np.flatnonzero(periods)
        angles = tf.gather(points, circular, axis=1) * (2 * np.pi / periods[circular])
        radii = (periods / units)[circular] / (2 * np.pi)
        lines = tf.gather(points / units, straight, axis=1)
        return tf.concat([lines, radii * tf.cos(angles), radii * tf.sin(angles)], axis=1)
