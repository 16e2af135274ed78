"""A dense layer's matrix product, with a gradient that is quicker on a CPU."""

from collections.abc import Callable

import tensorflow as tf

from tf_hrl.xla.fusion import LARGE, compiling_for_cpu, materialized, optimization_barrier

# Where a row's length is a multiple of this, a column falls on a few of the cache's sets.
_CLASHING_LENGTH = 128
_PADDING = 8
_MAX_ROWS = 512  # A longer column overflows the first cache, and transposing no longer pays.
_MANY_ROWS = 256  # From here it pays in a small layer too.
_FEW_OUTPUTS = 16  # With no more, their gradient is the cheaper operand to transpose.


def product(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`x @ kernel`. For the kernel's gradient, a large layer transposes one operand beforehand.

    XLA's fastest routine takes no transposed left operand, and the other reads one slowly.
    """
    if x.shape.is_fully_defined() and x.shape[:-2] == kernel.shape[:-2] and compiling_for_cpu():
        rows, (inputs, outputs) = x.shape[-2], kernel.shape[-2:]
        is_vector = outputs == 1  # which needs neither routine
        is_large = rows >= _MANY_ROWS or rows * max(inputs, outputs) >= LARGE
        if not is_vector and is_large and rows <= _MAX_ROWS:
            return _product(x, tf.convert_to_tensor(kernel))
    return tf.matmul(x, kernel)


@tf.custom_gradient
def _product(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        dx = tf.matmul(dy, kernel, transpose_b=True)
        if kernel.shape[-1] <= _FEW_OUTPUTS < kernel.shape[-2]:
            return dx, tf.linalg.matrix_transpose(materialized(tf.matmul(_transposed(dy), x)))
        return dx, tf.matmul(_transposed(x), dy)

    return tf.matmul(x, kernel), gradient


def _transposed(x: tf.Tensor) -> tf.Tensor:
    if x.shape[-1] % _CLASHING_LENGTH == 0:
        padded = tf.pad(x, [[0, 0]] * (x.shape.rank - 1) + [[0, _PADDING]])
        x = optimization_barrier(padded)[..., :-_PADDING]
    return materialized(tf.linalg.matrix_transpose(x))
