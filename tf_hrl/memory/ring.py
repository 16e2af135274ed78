"""A circular buffer for each environment, in one variable."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.tensors import as_count
from tf_hrl.core.variables import Stateful, counter

_PIECE_BYTES = 1 << 22


class Ring(Stateful):
    """Keeps the last `length` items of each of `rows` environments, numbered from 0 as written."""

    def __init__(self, rows: int, length: int, width: int, dtype: Any = tf.float32) -> None:
        self.rows, self.length = rows, length
        # Every row writes on every step, and only those in the mask move on. The spare slot takes
        # the other writes. Time-major, so that what has been used is a prefix.
        self.items = tf.Variable(tf.zeros([(length + 1) * rows, width], dtype), trainable=False)
        self.count = counter(rows)

    @staticmethod
    def bytes_needed(rows: int, length: int, width: int, dtype: Any = tf.float32) -> int:
        """What a ring with these arguments allocates."""
        return (length + 1) * rows * width * tf.as_dtype(dtype).size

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
        return (tf.convert_to_tensor(number) % (self.length + 1)) * self.rows + row
