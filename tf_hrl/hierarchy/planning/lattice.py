"""A graph for goals of a few numbers."""

import tensorflow as tf

from tf_hrl.core.tensors import as_float
from tf_hrl.hierarchy.planning.graph import GoalGraph


class Lattice(GoalGraph):
    """One node for each visited cell of a grid, at the mean of its visits, and so not in a wall."""

    def squared_distances(self, points: tf.Tensor) -> tf.Tensor:
        return _pairwise(points, self.nodes)

    def covers(self, points: tf.Tensor, distances: tf.Tensor) -> tf.Tensor:
        return _pairwise(tf.floor(points / self.spacing), tf.floor(self.nodes / self.spacing)) == 0

    def move_nodes(self, points: tf.Tensor, owner: tf.Tensor, weight: tf.Tensor) -> None:
        share = as_float(weight) / as_float(tf.maximum(tf.gather(self.visits, owner), 1))
        shifts = share[:, None] * (points - tf.gather(self.nodes, owner))
        self.nodes.scatter_nd_add(owner[:, None], shifts)


def _pairwise(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Squared distances, a column at a time: XLA is slow to reduce over a short last axis."""
    return sum(tf.square(a[:, column, None] - b[:, column]) for column in range(a.shape[1]))
