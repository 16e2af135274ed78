"""The loss of an embedding whose distances are travel times."""

import tensorflow as tf

_CONSTRAINT_WEIGHT = 10.0


def temporal_distance_loss(start: tf.Tensor, end: tf.Tensor, longest: float = 1.0) -> tf.Tensor:
    """Pushes unrelated points apart, while the two ends of each move stay within `longest`.

        mean of 10 max(0, |end_i - start_i| / longest - 1)^2 - log(1 + |end_(i-1) - start_i|)

    `start` and `end` are [B, size], from moves that were sampled independently.
    """
    excess = tf.nn.relu(length(end - start) / longest - 1)
    spread = tf.math.log1p(length(tf.roll(end, 1, axis=0) - start))
    return tf.reduce_mean(_CONSTRAINT_WEIGHT * tf.square(excess) - spread)


def length(x: tf.Tensor) -> tf.Tensor:
    """Each row's Euclidean norm, with a gradient at 0."""
    return tf.sqrt(tf.reduce_sum(tf.square(x), axis=1) + 1e-8)
