"""Products and convolutions, written so that XLA picks its quickest CPU routines."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import keras
import tensorflow as tf

from tf_hrl.xla import private
from tf_hrl.xla.keras_layers import sublayers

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


# Where a row's length is a multiple of this, a column falls on a few of the cache's sets.
_CLASHING_LENGTH = 128
_PADDING = 8
_MAX_ROWS = 512  # A longer column overflows the first cache, and transposing no longer pays.
_MANY_ROWS, _MANY_ROWS_ALONE = 256, 64  # From here it pays in a small layer: in an ensemble, or not
_FEW_OUTPUTS = 16  # With no more, their gradient is the cheaper operand to transpose.


_IN_BFLOAT16 = ContextVar("in_bfloat16", default=False)


@contextmanager
def products_in_bfloat16(wanted: bool) -> Iterator[None]:
    """Has `product` round its operands to bfloat16 under XLA. It still sums in float32."""
    token = _IN_BFLOAT16.set(wanted)
    try:
        yield
    finally:
        _IN_BFLOAT16.reset(token)


def product(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`x @ kernel`. For the kernel's gradient, a large layer transposes one operand beforehand.

    XLA's fastest routine takes no transposed left operand, and the other reads one slowly.
    """
    is_plain = x.shape.is_fully_defined() and x.shape[:-2] == kernel.shape[:-2]
    is_wide = min(kernel.shape[-2:]) > _FEW_OUTPUTS  # A value or an action keeps all its digits.
    if is_plain and is_wide and _IN_BFLOAT16.get() and private.is_tracing_for_xla():
        return _rounded_product(x, tf.convert_to_tensor(kernel))
    if is_plain and compiling_for_cpu():
        rows, (inputs, outputs) = x.shape[-2], kernel.shape[-2:]
        is_vector = outputs == 1  # which needs neither routine
        many = _MANY_ROWS if x.shape[:-2].num_elements() > 1 else _MANY_ROWS_ALONE
        is_large = rows >= many or rows * max(inputs, outputs) >= LARGE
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


@tf.custom_gradient
def _rounded_product(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    def times(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        a, b = (optimization_barrier(tf.cast(each, tf.bfloat16)) for each in (a, b))
        return tf.raw_ops.BatchMatMulV3(x=a, y=b, Tout=tf.float32)

    def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return times(dy, tf.linalg.matrix_transpose(kernel)), times(_transposed(x), dy)

    return times(x, kernel), gradient


def _transposed(x: tf.Tensor) -> tf.Tensor:
    if x.shape[-1] % _CLASHING_LENGTH == 0:
        padded = tf.pad(x, [[0, 0]] * (x.shape.rank - 1) + [[0, _PADDING]])
        x = optimization_barrier(padded)[..., :-_PADDING]
    return materialized(tf.linalg.matrix_transpose(x))


def speed_up_convolutions(layer: keras.layers.Layer) -> None:
    """Gives `convolution` to every plain `Conv2D` in a layer. They compute what they did."""
    for each in sublayers(layer):
        is_plain = type(each) is keras.layers.Conv2D and each.data_format == "channels_last"
        if is_plain and each.groups == 1 and tuple(each.dilation_rate) == (1, 1):
            padding = each.padding.upper()
            each.convolution_op = partial(convolution, strides=each.strides, padding=padding)


def convolution(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], padding: str) -> tf.Tensor:
    """`tf.nn.conv2d` of images with their channels last, with a gradient that is quick in a loop.

    XLA's fast routine takes one order of axes. It reorders other convolutions for it, but not in a
    loop's body, where the usual gradients are then far slower. These are already in that order.
    """
    if not (x.shape.is_fully_defined() and compiling_for_cpu()):
        return tf.nn.conv2d(x, kernel, strides, padding)

    @tf.custom_gradient
    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            spans = [(n - 1) * stride + 1 for n, stride in zip(dy.shape[1:3], strides, strict=True)]
            sides = list(zip(x.shape[1:3], kernel.shape[:2], spans, strict=True))
            # The padding before and after each side. Less than none is a border that goes unread.
            extra = [span + width - 1 - side for side, width, span in sides]
            pads = [(max(n, 0) // 2, n - max(n, 0) // 2) for n in extra]
            return _of_input(dy, kernel, strides, pads), _of_kernel(dy, x, strides, pads)

        return tf.nn.conv2d(x, kernel, strides, padding), gradient

    return convolve(x, tf.convert_to_tensor(kernel))


def _of_input(
    dy: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], pads: Sequence[tuple[int, int]]
) -> tf.Tensor:
    rows, height, width, filters = dy.shape
    down, across = strides
    zeros = [[0, 0], [0, 0], [0, down - 1], [0, 0], [0, across - 1], [0, 0]]
    spread = tf.pad(dy[:, :, None, :, None], zeros)
    spread = tf.reshape(spread, [rows, height * down, width * across, filters])
    spread = spread[:, : height * down - down + 1, : width * across - across + 1]
    around = [[n - 1 - a, n - 1 - b] for n, (a, b) in zip(kernel.shape[:2], pads, strict=True)]
    flipped = materialized(tf.transpose(kernel[::-1, ::-1], [0, 1, 3, 2]))
    return tf.nn.conv2d(tf.pad(spread, [[0, 0], *around, [0, 0]]), flipped, 1, "VALID")


def _of_kernel(
    dy: tf.Tensor, x: tf.Tensor, strides: Sequence[int], pads: Sequence[tuple[int, int]]
) -> tf.Tensor:
    """The batch takes the place of the channels, and `dy` that of the kernel."""
    height, width = (n + min(after, 0) for n, (_, after) in zip(x.shape[1:3], pads, strict=True))
    x = tf.pad(x[:, :height, :width], [[0, 0], *([a, max(b, 0)] for a, b in pads), [0, 0]])
    x, dy = (
        materialized(tf.transpose(x, [3, 1, 2, 0])),
        materialized(tf.transpose(dy, [1, 2, 0, 3])),
    )
    by_channel = tf.nn.conv2d(x, dy, 1, "VALID", dilations=strides)
    return tf.transpose(materialized(by_channel), [1, 2, 0, 3])
