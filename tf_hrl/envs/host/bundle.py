"""Packs a step's arrays for their way out of Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.tensors import Nest, Packer


class ArrayBundle:
    """Joins a nest's floats and flags into one matrix. Integers and images travel beside it.

    Each array costs time on its way out of Python.
    """

    def __init__(self, specs: Nest) -> None:
        self._specs, flat = specs, tf.nest.flatten(specs)
        self._joined = [i for i, s in enumerate(flat) if not s.dtype.is_integer]
        self._apart = [i for i, s in enumerate(flat) if s.dtype.is_integer]
        self._packer = Packer([flat[i] for i in self._joined])
        self.piece_specs = [tf.TensorSpec([self._packer.width]), *(flat[i] for i in self._apart)]

    def pack(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The pieces, from the nest's arrays in the order of `tf.nest.flatten`."""
        rows = len(arrays[0])
        columns = [arrays[i].reshape(rows, -1) for i in self._joined]
        matrix = np.concatenate(columns, axis=1, dtype=np.float32)
        return [matrix, *(arrays[i] for i in self._apart)]

    def unpack(self, pieces: Sequence[tf.Tensor]) -> Nest:
        """The nest, from the pieces."""
        return self._nested([*self._packer.unpack(pieces[0]), *pieces[1:]])

    def unpack_arrays(self, pieces: Sequence[np.ndarray]) -> Nest:
        """The same in NumPy."""
        flat = tf.nest.flatten(self._specs)
        specs = [flat[i] for i in self._joined]
        parts = np.split(pieces[0], np.cumsum([x.shape.num_elements() for x in specs])[:-1], axis=1)
        joined = (
            part.reshape(len(part), *x.shape).astype(x.dtype.as_numpy_dtype)
            for part, x in zip(parts, specs, strict=True)
        )
        return self._nested([*joined, *pieces[1:]])

    def _nested(self, tensors: Sequence[Any]) -> Nest:
        by_place = dict(zip(self._joined + self._apart, tensors, strict=True))
        return tf.nest.pack_sequence_as(self._specs, [by_place[i] for i in sorted(by_place)])
