"""A circular buffer for each environment, in one variable."""

import math
import os
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import as_count
from tf_hrl.core.variables import Stateful, counter


class Ring(Stateful):
    """Keeps the last `length` items of each of `rows` environments, numbered from 0 as written."""

    def __init__(self, rows: int, length: int, width: int, dtype: Any = tf.float32) -> None:
        self.rows, self.length = rows, length
        # Every row writes on every step, and only those in the mask move on. The spare slot takes
        # the other writes. Time-major, so that what has been used is a prefix.
        shape = [(length + 1) * rows, width]
        _check_fits(math.prod(shape) * tf.as_dtype(dtype).size)
        self.items = tf.Variable(tf.zeros(shape, dtype), trainable=False)
        self.count = counter(rows)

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
        return self.items[: (int(self.count.numpy().max()) + 1) * self.rows].numpy()

    def _slot(self, row: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
        return (tf.convert_to_tensor(number) % (self.length + 1)) * self.rows + row


def _check_fits(size: int) -> None:
    if not hasattr(os, "sysconf"):
        return
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size > installed:
        raise UsageError(
            f"The replay needs {size / 1e9:,.1f} GB, but this machine has {installed / 1e9:.1f} GB "
            "of memory. Lower AgentParameters.memory_size."
        )
