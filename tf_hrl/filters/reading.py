"""How one entry of an observation is read, before any filter sees it."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.spaces import bounds, box, is_image, useful_bounds
from tf_hrl.core.tensors import as_float

# The shortest side of a picture. Smaller arrays of bytes are mostly codes, such as MiniGrid's.
_MIN_BYTE_SIDE = 16
# Likewise for other types, by the number of axes. Tables of floats are common, so it is longer.
_MIN_OTHER_SIDE = {2: 64, 3: 32, 4: 32}
_PICTURE_RANGES = ((0, 1), (-1, 1), (0, 255))
_MAX_COLOURS = 4


class Reading:
    """Takes an entry as it is, and gives a scalar an axis. `space` is what the filters get."""

    frames = 1  # the length of the first axis, if that may be a stack of frames

    def __init__(self, space: Any) -> None:
        self.space = space

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return x if tuple(x.shape[1:]) == self.space.shape else tf.expand_dims(x, -1)

    def steps(self) -> list[str]:
        """What it does, in words."""
        return []


class Grid(Reading):
    """Bytes as [height, width, channels]. A stack's frames lie along the channels, oldest first.

    A picture is stretched from its bounds to 0..255. Any other grid keeps its values.
    """

    def __init__(self, declared: spaces.Box, is_picture: bool) -> None:
        self.is_picture, self._declared = is_picture, declared
        self._axes, self._shape = _layout(declared.shape)
        self.frames = declared.shape[0] if self._axes[0] else 1
        low, high = (x.transpose(self._axes).reshape(self._shape) for x in bounds(declared))
        self._stretch = None
        if is_picture:
            if (low != 0).any() or (high != 255).any() or declared.dtype != np.uint8:
                # One range for all pixels, since convolutions share their weights.
                self._stretch = float(low.min()), float(high.max())
            low, high = np.zeros_like(low), np.full_like(high, 255)
        super().__init__(spaces.Box(low.astype(np.uint8), high.astype(np.uint8), dtype=np.uint8))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        if self._stretch is not None:
            low, high = self._stretch
            x = (as_float(x) - low) * (255 / max(high - low, 1))
            x = tf.clip_by_value(x, 0, 255) + 0.5
        x = tf.cast(x, tf.uint8)
        if self._axes[0]:
            x = tf.transpose(x, [0, *(axis + 1 for axis in self._axes)])
        return x if tuple(x.shape[1:]) == self._shape else tf.reshape(x, [-1, *self._shape])

    def steps(self) -> list[str]:
        steps = []
        if self._axes[0]:
            steps.append(f"axes moved from {self._declared.shape} to {self._shape}")
        if self._stretch not in (None, (0, 255)):
            steps.append("{:g}..{:g} stretched to 0..255".format(*self._stretch or ()))
        return steps


def plain_reading(space: Any, reading_version: int) -> Reading:
    """Numbers as numbers. Version 1 takes all bytes on two or three axes for a picture."""
    if not isinstance(space, spaces.Box):
        return Reading(space)
    if reading_version == 1 and is_image(space):
        return Reading(spaces.Box(0, 255, (*space.shape, 1)[:3], np.uint8))
    ends = bounds(space) if reading_version == 1 else useful_bounds(space)
    return Reading(box(*map(np.atleast_1d, ends)))


def may_be_grid(space: Any) -> bool:
    """Whether an entry can be held as a grid of bytes: it is one, or has a picture's range."""
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3, 4) or 0 in space.shape:
        return False
    ranges = ((space.low == a).all() and (space.high == b).all() for a, b in _PICTURE_RANGES)
    return space.dtype == np.uint8 or any(ranges)


def has_size_of_picture(space: spaces.Box) -> bool:
    """Whether a box of two to four axes is high and wide enough for convolutions."""
    side = _MIN_BYTE_SIDE if space.dtype == np.uint8 else _MIN_OTHER_SIDE[len(space.shape)]
    return min(_layout(space.shape)[1][:2]) >= side


def _layout(shape: tuple[int, ...]) -> tuple[list[int], tuple[int, ...]]:
    """The order of axes that puts height and width first, and the shape with one more axis."""
    frame = shape[-3:]
    channels_first = len(frame) == 3 and frame[0] < min(frame[1:]) and frame[2] > _MAX_COLOURS
    height = len(shape) - len(frame) + channels_first
    others = [axis for axis in range(len(shape)) if axis not in (height, height + 1)]
    channels = math.prod(shape[axis] for axis in others)
    return [height, height + 1, *others], (shape[height], shape[height + 1], channels)
