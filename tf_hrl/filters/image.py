"""Filters for images. They run before memory, which so holds small uint8 frames."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_count
from tf_hrl.core.spaces import box, is_image
from tf_hrl.core.tensors import as_float, select, spec
from tf_hrl.filters.observation import ObservationFilter

_LUMA = np.array([0.2989, 0.5870, 0.1140], np.float32)


def _pixels(*shape: int) -> spaces.Box:
    return spaces.Box(0, 255, shape, np.uint8)


def _round_to_pixels(x: tf.Tensor) -> tf.Tensor:
    # A little over a half, so that exact halves round alike whatever the order of a sum.
    return tf.cast(x + 0.5005, tf.uint8)


class BytesToFloats(ObservationFilter):
    """Hands a grid of bytes that is no picture to the filters for vectors."""

    def prepare(self, space: spaces.Box) -> spaces.Box:
        return box(space.low, space.high)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return as_float(x)


class Greyscale(ObservationFilter):
    """RGB to one channel of luminance."""

    before_memory = True

    def accepts(self, space: spaces.Box) -> bool:
        return is_image(space) and space.shape[-1] == len(_LUMA)

    def prepare(self, space: spaces.Box) -> spaces.Box:
        return _pixels(*space.shape[:2], 1)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return _round_to_pixels(tf.reduce_sum(as_float(x) * _LUMA, axis=3, keepdims=True))


class Resize(ObservationFilter):
    """Resizes an image: each new pixel is the mean of the area that it covers."""

    before_memory = True

    def __init__(self, height: int = 84, width: int = 84, key: str | None = None) -> None:
        super().__init__(key)
        self.height = check_count("Resize.height", height)
        self.width = check_count("Resize.width", width)

    def accepts(self, space: spaces.Box) -> bool:
        return is_image(space)

    def prepare(self, space: spaces.Box) -> spaces.Box:
        self.vertical = _coverage(space.shape[0], self.height)
        self.horizontal = _coverage(space.shape[1], self.width)
        return _pixels(self.height, self.width, space.shape[2])

    def call(self, x: tf.Tensor) -> tf.Tensor:
        # Two matrix products, which XLA and TFLite have; neither has an area resize.
        x = tf.transpose(as_float(x), [0, 3, 1, 2])
        for coverage in (self.horizontal, self.vertical):
            lines = tf.matmul(tf.reshape(x, [-1, x.shape[3]]), coverage)
            x = tf.reshape(lines, [-1, *x.shape[1:3], coverage.shape[1]])
            x = tf.transpose(x, [0, 1, 3, 2])
        return _round_to_pixels(tf.transpose(x, [0, 2, 3, 1]))


def _coverage(old: int, new: int) -> np.ndarray:
    """[old, new]: the share of each new pixel that each old one makes up."""
    edges, starts = np.linspace(0, old, new + 1), np.arange(old)[:, None]
    overlap = np.minimum(starts + 1, edges[1:]) - np.maximum(starts, edges[:-1])
    return (np.maximum(overlap, 0) * new / old).astype(np.float32)


class FrameStack(ObservationFilter):
    """The level's last `frames` observations along the last axis, oldest first.

    After a restart the first observation fills the stack. By default it stacks the images, or
    the main entry if there are none.
    """

    before_memory = True

    def __init__(self, frames: int = 4, key: str | None = None) -> None:
        super().__init__(key)
        self.frames = check_count("FrameStack.frames", frames, minimum=2)

    def accepts(self, space: spaces.Box) -> bool:
        return True

    def prepare(self, space: spaces.Box) -> spaces.Box:
        dtype = np.uint8 if is_image(space) else np.float32
        past = space.shape[-1] * (self.frames - 1)
        self.state_spec = spec(*space.shape[:-1], past, dtype=dtype)
        low, high = (np.tile(bound, self.frames).astype(dtype) for bound in (space.low, space.high))
        return spaces.Box(low, high, dtype=dtype)

    def step(
        self, x: tf.Tensor, state: tf.Tensor, restart: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        past = select(restart, tf.concat([x] * (self.frames - 1), axis=-1), state)
        stack = tf.concat([past, x], axis=-1)
        return stack, stack[..., x.shape[-1] :]
