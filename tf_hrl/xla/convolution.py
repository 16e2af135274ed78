"""A convolution whose gradient is quick inside a compiled loop on a CPU.

XLA's fast routine takes one order of axes. It reorders other convolutions for it, but not in a
loop's body, where the usual gradients are then ten times as slow. These are already in that order.
"""

from collections.abc import Callable, Sequence
from functools import partial

import keras
import tensorflow as tf

from tf_hrl.xla.fusion import compiling_for_cpu, materialized
from tf_hrl.xla.keras_layers import sublayers


def speed_up_convolutions(layer: keras.layers.Layer) -> None:
    """Gives `convolution` to every plain `Conv2D` in a layer. They compute what they did."""
    for each in sublayers(layer):
        is_plain = type(each) is keras.layers.Conv2D and each.data_format == "channels_last"
        if is_plain and each.groups == 1 and tuple(each.dilation_rate) == (1, 1):
            padding = each.padding.upper()
            each.convolution_op = partial(convolution, strides=each.strides, padding=padding)


def convolution(x: tf.Tensor, kernel: tf.Tensor, strides: Sequence[int], padding: str) -> tf.Tensor:
    """`tf.nn.conv2d` of images with their channels last."""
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
