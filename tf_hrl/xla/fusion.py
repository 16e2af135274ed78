"""Stops XLA from merging operations where the merged one is the slower."""

import tensorflow as tf

from tf_hrl.xla import private

# Below this many floats, one more kernel costs more than a poor merger does.
LARGE = 2**16


def optimization_barrier(x: tf.Tensor) -> tf.Tensor:
    """`x` itself. XLA computes it, and its gradient, in full before anything that uses them."""
    return _barrier(x) if compiling_for_cpu() else x


def materialized(x: tf.Tensor) -> tf.Tensor:
    """`x`, with its floats laid out in the order of its axes."""
    # XLA must move the floats into a vector. A matrix it would only give another layout.
    return tf.reshape(optimization_barrier(tf.reshape(x, [-1])), x.shape)


def compiling_for_cpu() -> bool:
    """Whether a function is being traced for XLA on a CPU, where barriers help."""
    return private.is_tracing_for_xla() and private.device_kind() == "CPU"


@tf.custom_gradient
def _barrier(x: tf.Tensor) -> tuple[tf.Tensor, object]:
    return private.xla_optimization_barrier([x])[0], optimization_barrier
