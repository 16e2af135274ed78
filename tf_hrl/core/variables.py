"""State held in variables, and the way to and from its saved values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import Columns, SavedArrays, column_order, columns_of, declare_columns
from tf_hrl.core.search import Stateful as Stateful
from tf_hrl.core.search import named_variables as named_variables
from tf_hrl.core.tensors import Nest, Packer, specs_of

_MAX_PACKED_WIDTH = 256
_MAX_LISTED = 4

HOST = "CPU:0"


def counter(*shape: int) -> tf.Variable:
    """Zeros in int64: TensorFlow pins int32 variables to the host, which XLA on a GPU refuses."""
    return tf.Variable(tf.zeros(shape, tf.int64), trainable=False)


class NestVariable(Stateful):
    """A nest of tensors that lives on between calls."""

    def __init__(self, initial: Nest) -> None:
        self._initial = initial
        self.parts = tf.nest.map_structure(self._hold, initial)

    def read(self) -> Nest:
        """The current value."""
        return tf.nest.map_structure(
            lambda part, x: x if part is None else tf.cast(part.read_value(), x.dtype),
            self.parts,
            self._initial,
        )

    def write(self, value: Nest) -> None:
        """Replaces the value."""
        for part, x in zip(tf.nest.flatten(self.parts), tf.nest.flatten(value), strict=True):
            if part is not None:
                part.assign(tf.cast(x, part.dtype), read_value=False)

    @staticmethod
    def _hold(x: tf.Tensor) -> tf.Variable | None:
        if x.shape.num_elements() == 0:  # each variable slows every call, even an empty one
            return None
        return tf.Variable(tf.cast(x, tf.int64) if x.dtype == tf.int32 else x, trainable=False)


class PackedVariable(NestVariable):
    """A nest of batched tensors in one float64 matrix, which holds counters exactly."""

    def __init__(self, initial: Nest, packer: Packer) -> None:
        self._packer = packer
        super().__init__(packer.pack(initial))
        declare_columns(self.parts, packer.columns)

    def read(self) -> Nest:
        return self._packer.unpack(super().read())

    def write(self, value: Nest) -> None:
        super().write(self._packer.pack(value))


def row_state(initial: Nest, in_graph: bool) -> NestVariable:
    """Holds state for each row of an environment.

    A gymnasium environment can mean one XLA call per step, and each variable adds to its cost. So
    there a small nest is packed.
    """
    packer = Packer(specs_of(initial), tf.float64)
    if in_graph or not 0 < packer.width <= _MAX_PACKED_WIDTH:
        return NestVariable(initial)
    return PackedVariable(initial, packer)


def read_variables(variables: Mapping[str, tf.Variable]) -> SavedArrays:
    """Each variable's value by name, with the columns of the packed ones."""
    return SavedArrays({name: x.numpy() for name, x in variables.items()}, packed(variables))


def packed(variables: Mapping[str, tf.Variable]) -> dict[str, Columns]:
    """The columns of those variables that are packed."""
    return {name: columns for name, x in variables.items() if (columns := columns_of(x))}


def load_variables(variables: Mapping[str, tf.Variable], values: Mapping[str, Any]) -> None:
    """Assigns each variable the value of the same name, or changes nothing and says why not."""
    saved = SavedArrays.of(values).upgraded(variables)
    for name, value in matched_values(variables, saved).items():
        variables[name].assign(value, read_value=False)


def matched_values(variables: Mapping[str, tf.Variable], saved: SavedArrays) -> dict[str, Any]:
    """The value for each variable, with its columns in that variable's order.

    Refuses a value that is missing, unclaimed or of another shape.
    """
    if missing := [name for name in variables if name not in saved]:
        raise UsageError(f"The saved values have no {_listed(missing)}.")
    if unclaimed := [name for name in saved if name not in variables]:
        raise UsageError(f"No variable claims the saved {_listed(unclaimed)}.")
    values = {}
    for name, variable in variables.items():
        value = saved[name]
        order = column_order(name, saved.columns.get(name), columns_of(variable))
        if np.shape(value) != tuple(variable.shape):
            raise UsageError(
                f"The saved {name!r} has shape {np.shape(value)}, but "
                f"{tuple(variable.shape)} is needed."
            )
        values[name] = value if isinstance(order, slice) else value[..., order]
    return values


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(map(repr, names[:_MAX_LISTED])) + more
