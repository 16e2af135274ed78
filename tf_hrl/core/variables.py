"""State held in variables, and the names under which a checkpoint stores it."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import Nest, Packer, specs_of

_MAX_PACKED_WIDTH = 256

HOST = "CPU:0"


class Stateful:
    """Marks an object whose attributes `named_variables` searches."""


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


def named_variables(root: object) -> dict[str, tf.Variable]:
    """Every variable that `root` holds, by its path of attribute names."""
    found: dict[int, tuple[str, tf.Variable]] = {}
    for path, variable in _search(root, (), set()):
        found.setdefault(id(variable), ("/".join(path), variable))
    return dict(found.values())


def load_variables(variables: Mapping[str, tf.Variable], values: Mapping[str, Any]) -> None:
    """Assigns each variable the value of the same name, or changes nothing and says why not."""
    for name, variable in variables.items():
        if name not in values:
            raise UsageError(f"The saved values have no {name!r}.")
        if np.shape(values[name]) != tuple(variable.shape):
            raise UsageError(
                f"The saved {name!r} has shape {np.shape(values[name])}, but "
                f"{tuple(variable.shape)} is needed."
            )
    for name, variable in variables.items():
        variable.assign(values[name], read_value=False)


def _search(
    node: Any, path: tuple[str, ...], seen: set[int]
) -> Iterator[tuple[tuple[str, ...], tf.Variable]]:
    if isinstance(node, keras.Variable):
        node = node.value
    if isinstance(node, tf.Variable):
        yield path, node
        return
    for name, child in _children(node, seen):
        yield from _search(child, (*path, str(name).lstrip("_")), seen)


def _children(node: Any, seen: set[int]) -> list[tuple[Any, Any]]:
    if isinstance(node, keras.Layer | keras.Optimizer | tf.Module):
        return list(enumerate(node.variables))
    if isinstance(node, Stateful) and id(node) not in seen:
        seen.add(id(node))
        return list(vars(node).items())
    if isinstance(node, Mapping):
        return list(node.items())
    if isinstance(node, list | tuple):
        return list(zip(getattr(node, "_fields", range(len(node))), node, strict=True))
    return []
