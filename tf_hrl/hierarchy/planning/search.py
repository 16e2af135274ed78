"""Shortest paths on one graph, for a batch of rows that each have their own costs."""

import tensorflow as tf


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
