"""Stores each image frame once, however many observations and stacks it appears in."""

import math

import tensorflow as tf

from tf_hrl.core.tensors import as_count
from tf_hrl.core.variables import Stateful
from tf_hrl.memory.ring import Ring


class FrameStore(Stateful):
    """The frames of one image entry, whose observations stack `depth` of them.

    A transition that goes on from the previous one adds one frame. Any other adds its whole
    first stack too. So transition `n` is the `depth + 1` frames that end at `ends[n]`.
    """

    def __init__(
        self, rows: int, transitions: int, shape: tf.TensorShape, depth: int, keep_all: bool
    ) -> None:
        self._shape, self._depth = list(shape), depth
        length = _frames_for(transitions, depth, keep_all)
        self.frames = Ring(rows, length, math.prod(shape) // depth, tf.uint8)
        self.owners = Ring(rows, length, 1, tf.int64)  # the transition that added each frame
        self.ends = Ring(rows, transitions, 1, tf.int64)
        self._rows = tf.range(rows, dtype=tf.int64)

    @staticmethod
    def bytes_needed(
        rows: int, transitions: int, shape: tf.TensorShape, depth: int, keep_all: bool
    ) -> int:
        """What a store with these arguments allocates."""
        length = _frames_for(transitions, depth, keep_all)
        return (
            Ring.bytes_needed(rows, length, math.prod(shape) // depth, tf.uint8)
            + Ring.bytes_needed(rows, length, 1, tf.int64)
            + Ring.bytes_needed(rows, transitions, 1, tf.int64)
        )

    def append(self, image: tf.Tensor, next_image: tf.Tensor, mask: tf.Tensor) -> None:
        """Adds a transition's two observations to each row in `mask`."""
        same = tf.reduce_all(image == self._stack(self._rows, self.frames.count), axis=[1, 2, 3])
        count, span = self.frames.count.read_value(), self._depth + 1
        added = as_count(mask) * (1 + self._depth * as_count(~(same & (count > 0))))
        # One write, whose places depend on the read above. Given several, or a free order, XLA
        # copies the whole buffer. Frames that are already there are written again as they are.
        window = count + added + tf.range(-span, 0, dtype=tf.int64)[:, None]
        numbers, new_numbers = tf.where(mask, window, count), tf.maximum(window, count)
        stack = [*tf.split(image, self._depth, axis=3), tf.split(next_image, self._depth, 3)[-1]]
        rows = tf.tile(self._rows, [span])
        frames = tf.reshape(tf.stack(stack), [rows.shape[0], -1])
        self.frames.write(rows, tf.reshape(numbers, [-1]), frames)
        self.owners.write(
            rows, tf.reshape(new_numbers, [-1]), tf.tile(self.ends.count, [span])[:, None]
        )
        self.frames.count.assign_add(added)
        self.owners.count.assign_add(added)
        self.ends.append((count + added)[:, None], mask)

    def read(self, row: tf.Tensor, number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The observation and next observation of each `row`'s transition `number`."""
        end = self.ends.read(row, number)[:, 0]
        return self._stack(row, end - 1), self._stack(row, end)

    def oldest(self) -> tf.Tensor:
        """For each row, the first transition whose frames are all still there."""
        lost = self.frames.count - self.frames.length
        return as_count(lost > 0) * self.owners.read(self._rows, lost + self._depth)[:, 0]

    def _stack(self, row: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        shape = [row.shape[0], *self._shape[:2], -1]
        numbers = (end - back for back in range(self._depth, 0, -1))
        return tf.concat([tf.reshape(self.frames.read(row, n), shape) for n in numbers], axis=3)


def _frames_for(transitions: int, depth: int, keep_all: bool) -> int:
    # The slack pays for first stacks. With very short episodes, fewer transitions are kept.
    per_transition = depth + 1 if keep_all else 1.15
    return math.ceil(transitions * per_transition) + depth + 1
