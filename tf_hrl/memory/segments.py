"""Stores the images that the level below saw during each action, as bytes and each frame once."""

import math

import tensorflow as tf

from tf_hrl.core.manifest import declare_columns, lay_out
from tf_hrl.core.variables import Stateful
from tf_hrl.memory.ring import Ring


class SegmentStore(Stateful):
    """One image entry of a segment, whose `shape` is [steps, height, width, depth * channels].

    Each step's stack is the last one moved on by a frame. So an item is the first stack's `depth`
    frames, and one frame for each further step.
    """

    def __init__(self, rows: int, length: int, shape: tf.TensorShape, depth: int) -> None:
        self._steps, self._depth, self._shape = shape[0], depth, _frames_shape(shape, depth)
        self.frames = Ring(rows, length, math.prod(self._shape), tf.uint8)
        declare_columns(self.frames.items, lay_out([("frames", self._shape, "uint8")]))

    @staticmethod
    def bytes_needed(rows: int, length: int, shape: tf.TensorShape, depth: int) -> int:
        """What a store with these arguments allocates."""
        return Ring.bytes_needed(rows, length, math.prod(_frames_shape(shape, depth)), tf.uint8)

    def append(self, stacks: tf.Tensor, mask: tf.Tensor) -> None:
        """Adds a segment to each row in `mask`."""
        *older, newest = tf.split(stacks, self._depth, axis=4)
        frames = tf.concat([*(frame[:, :1] for frame in older), newest], axis=1)
        self.frames.append(tf.reshape(frames, [self.frames.rows, -1]), mask)

    def read(self, row: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        """The segment of each `row`'s action `number`."""
        frames = tf.reshape(self.frames.read(row, number), [row.shape[0], *self._shape])
        return tf.concat([frames[:, i : i + self._steps] for i in range(self._depth)], axis=4)


def _frames_shape(shape: tf.TensorShape, depth: int) -> tuple[int, ...]:
    steps, height, width, channels = shape
    return (steps + depth - 1, height, width, channels // depth)
