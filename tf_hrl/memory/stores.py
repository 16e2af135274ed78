"""The buffers of a memory: a ring for each environment, and two ways to store images in rings."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.manifest import Columns, declare_columns, lay_out
from tf_hrl.core.tensors import as_count
from tf_hrl.core.variables import Stateful, counter

_PIECE_BYTES = 1 << 22

Length = Any  # one for all rows, or an array with each row's own


class Ring(Stateful):
    """Keeps the last `length` items of each of `rows` environments, numbered from 0 as written.

    It takes no memory until `allocate`, so that its size can be checked first. A ring whose
    rows have their own lengths is never saved.
    """

    def __init__(
        self, rows: int, length: Length, width: int, dtype: Any = tf.float32, columns: Columns = ()
    ) -> None:
        self.rows, self.length, self._dtype, self._columns = rows, length, dtype, columns
        # Every row writes on every step, and only those in the mask move on. The spare slot takes
        # the other writes. Time-major, so that what has been used is a prefix.
        self._shape = [int(np.broadcast_to(length + 1, rows).sum()), width]
        self.size_in_bytes: int = math.prod(self._shape) * dtype.size

    def allocate(self) -> None:
        """Makes the variables."""
        self.items = tf.Variable(tf.zeros(self._shape, self._dtype), trainable=False)
        self.count = counter(self.rows)
        if self._columns:
            declare_columns(self.items, self._columns)

    def append(self, items: tf.Tensor, mask: tf.Tensor) -> None:
        """Adds one item to each row in `mask`."""
        self.write(tf.range(self.rows, dtype=tf.int64), self.count, items)
        self.count.assign_add(as_count(mask))

    def write(self, row: tf.Tensor, number: tf.Tensor, items: tf.Tensor) -> None:
        """Overwrites the item `number` of each `row`."""
        self.items.scatter_nd_update(self._slot(row, number)[:, None], items)

    def read(self, row: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        """The item `number` of each `row`."""
        return tf.gather(self.items, self._slot(row, number))

    def used_items(self) -> np.ndarray:
        """The part of the variable that has been written to."""
        used = np.empty((self._used(), self.items.shape[1]), self.items.dtype.as_numpy_dtype)
        # A slice would first read the whole variable, and might take it to the GPU.
        with tf.device(self.items.device):
            for slots in self._pieces(0, len(used)):
                used[slots] = self.items.sparse_read(slots)
        return used

    def restore(self, used: np.ndarray, order: slice | np.ndarray) -> None:
        """The inverse of `used_items`, with columns in this `order`. Set `count` afterwards."""
        with tf.device(self.items.device):
            for slots in self._pieces(0, len(used)):
                self.items.scatter_nd_update(slots[:, None], used[slots][:, order])
            for slots in self._pieces(len(used), self._used()):
                blank = tf.zeros([len(slots), self.items.shape[1]], self.items.dtype)
                self.items.scatter_nd_update(slots[:, None], blank)

    def _used(self) -> int:
        return (min(int(self.count.numpy().max()), self.length) + 1) * self.rows

    def _pieces(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """The slots of a range, a few at a time, so that the whole is never copied."""
        step = max(_PIECE_BYTES // (self.items.shape[1] * self.items.dtype.size), 1)
        return (np.arange(at, min(at + step, stop)) for at in range(start, stop, step))

    def _slot(self, row: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        if np.ndim(self.length):  # Then each row lies after the one before it.
            slots = self.length + 1
            return tf.gather(np.cumsum(slots) - slots, row) + number % tf.gather(slots, row)
        return (tf.convert_to_tensor(number) % (self.length + 1)) * self.rows + row


class FrameStore(Stateful):
    """The frames of one image entry, whose observations stack `depth` of them.

    A transition that goes on from the previous one adds one frame. Any other adds its whole
    first stack too. So transition `n` is the `depth + 1` frames that end at `ends[n]`.
    """

    def __init__(
        self, rows: int, transitions: Length, shape: tf.TensorShape, depth: int, keep_all: bool
    ) -> None:
        self._shape, self._depth = list(shape), depth
        # The slack pays for first stacks. With very short episodes, fewer transitions are kept.
        held = transitions * (depth + 1) if keep_all else math.ceil(transitions * 1.15)
        length = held + depth + 1
        self.frames = Ring(rows, length, math.prod(shape) // depth, tf.uint8)
        self.owners = Ring(rows, length, 1, tf.int64)  # the transition that added each frame
        self.ends = Ring(rows, transitions, 1, tf.int64)
        self._rows = tf.range(rows, dtype=tf.int64)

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


class SegmentStore(Stateful):
    """One image entry of a segment, whose `shape` is [steps, height, width, depth * channels].

    Each step's stack is the last one moved on by a frame. So an item is the first stack's `depth`
    frames, and one frame for each further step.
    """

    def __init__(self, rows: int, length: Length, shape: tf.TensorShape, depth: int) -> None:
        self._steps, height, width, channels = shape
        self._depth, self._shape = (
            depth,
            (self._steps + depth - 1, height, width, channels // depth),
        )
        columns = lay_out([("frames", self._shape, "uint8")])
        self.frames = Ring(rows, length, math.prod(self._shape), tf.uint8, columns)

    def append(self, stacks: tf.Tensor, mask: tf.Tensor) -> None:
        """Adds a segment to each row in `mask`."""
        *older, newest = tf.split(stacks, self._depth, axis=4)
        frames = tf.concat([*(frame[:, :1] for frame in older), newest], axis=1)
        self.frames.append(tf.reshape(frames, [self.frames.rows, -1]), mask)

    def read(self, row: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        """The segment of each `row`'s action `number`."""
        frames = tf.reshape(self.frames.read(row, number), [row.shape[0], *self._shape])
        return tf.concat([frames[:, i : i + self._steps] for i in range(self._depth)], axis=4)
