"""Stops XLA from merging operations where the merged one is the slower."""

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

# Below this many floats, one more kernel costs more than a poor merger does.
LARGE = 2**16


def unfused(x: tf.Tensor) -> tf.Tensor:
    """`x` itself. XLA computes it, and its gradient, in full before anything that uses them."""
    return _barrier(x) if compiling_for_cpu() else x


def compiling_for_cpu() -> bool:
    """Whether a function is being traced for XLA, in a process that has no GPU to run it on."""
    in_xla = not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None
    return in_xla and not tf.config.get_visible_devices("GPU")


@tf.custom_gradient
def _barrier(x: tf.Tensor) -> tuple[tf.Tensor, object]:
    return gen_xla_ops.xla_optimization_barrier([x])[0], unfused
