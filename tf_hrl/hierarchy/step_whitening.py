"""Measures a vector in steps, so that what changes slowly is large and what flickers is small."""

import tensorflow as tf

from tf_hrl.core.tensors import as_count, as_float, repeat
from tf_hrl.core.variables import Stateful, counter

_SLOWEST_RATE = 0.002
_UPDATES_PER_REFRESH = 32
_LARGEST_MATRIX = 256  # With more elements than this, each is scaled by itself.
_LARGEST_DEVIATIONS = 10.0
_RIDGE = 1e-5
_STEADY = 1e-4  # an element's variance of change, over its squared mean change
STEPS_PER_UNIT = 20.0


class StepWhitening(Stateful):
    """Centres a vector, and maps it so that its changes over one step have a covariance of I / 400.

    An element that changes by the same amount on every step, a constant or a clock, becomes 0.
    Before the first update, everything does.
    """

    def __init__(self, size: int) -> None:
        self._is_full = size <= _LARGEST_MATRIX
        shape = [size, size] if self._is_full else [size]
        self.updates = counter()
        self.mean, self.mean_change, self.largest_change, self.covariance, self.matrix = (
            tf.Variable(tf.zeros(x), trainable=False) for x in (*[[size]] * 3, shape, shape)
        )

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return (tf.matmul if self._is_full else tf.multiply)(x - self.mean, self.matrix)

    def update(self, start: tf.Tensor, end: tf.Tensor) -> None:
        """Learns from the two ends of a batch of steps."""
        updates = self.updates.assign_add(1)
        rate = tf.maximum(1 / as_float(updates), _SLOWEST_RATE)
        self.mean.assign_add(rate * (tf.reduce_mean(start, axis=0) - self.mean))
        mean = self.mean_change.assign_add(
            rate * (tf.reduce_mean(end - start, 0) - self.mean_change)
        )
        change = end - start - mean
        self.largest_change.assign(tf.maximum(self.largest_change, tf.reduce_max(abs(change), 0)))
        if self._is_full:
            products = tf.matmul(change, change, transpose_a=True) / change.shape[0]
        else:
            products = tf.reduce_mean(tf.square(change), axis=0)
        self.covariance.assign_add(rate * (products - self.covariance))
        repeat(as_count(updates % _UPDATES_PER_REFRESH == 1), lambda _: self._refresh())

    def _refresh(self) -> None:
        covariance = self.covariance.read_value()
        variance = tf.linalg.diag_part(covariance) if self._is_full else covariance
        moves = variance > _STEADY * tf.square(self.mean_change) + 1e-24
        # Scaled by its variance alone, an element that rarely jumps would be huge when it does.
        variance = tf.maximum(variance, tf.square(self.largest_change / _LARGEST_DEVIATIONS))
        scale = tf.where(moves, tf.math.rsqrt(variance), 0.0)
        if self._is_full:
            identity = tf.eye(scale.shape[0])
            correlation = scale[:, None] * covariance * scale
            root = tf.linalg.cholesky(correlation * (1 - identity) + (1 + _RIDGE) * identity)
            scale = scale[:, None] * tf.transpose(tf.linalg.triangular_solve(root, identity))
        # Rounding can leave nearly equal elements without a root.
        self.matrix.assign(
            tf.where(tf.reduce_all(tf.math.is_finite(scale)), scale / STEPS_PER_UNIT, self.matrix)
        )
