"""Operations on nests of batched tensors, whose first axis is the environment row."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_hrl.core.actions import ActionLayout
from tf_hrl.core.manifest import Column, lay_out
from tf_hrl.core.spaces import Leaf, is_integer_box, pick

Nest = Any
Observation = dict[str, tf.Tensor]


def compiled(function: Callable[..., Any], eager: bool = False, xla: bool = True) -> Any:
    """`function` as one XLA program, as a plain graph, or unchanged for debugging."""
    return function if eager else tf.function(function, jit_compile=xla, autograph=False)


def select(mask: tf.Tensor, chosen: Nest, other: Nest) -> Nest:
    """Takes the rows where `mask` is true from `chosen` and the rest from `other`."""

    def select_rows(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        if a is b:
            return a
        if a.dtype == tf.uint8:  # TFLite cannot select bytes
            return tf.cast(select_rows(tf.cast(a, tf.int32), tf.cast(b, tf.int32)), tf.uint8)
        return tf.where(tf.reshape(mask, [-1] + [1] * (len(a.shape) - 1)), a, b)

    return tf.nest.map_structure(select_rows, chosen, other)


def clear(mask: tf.Tensor, nest: Nest) -> Nest:
    """Zeroes the rows where `mask` is true."""
    return select(mask, tf.nest.map_structure(tf.zeros_like, nest), nest)


def as_count(flags: tf.Tensor) -> tf.Tensor:
    """Flags as 0 or 1 in int64, the type of every counter."""
    return tf.cast(flags, tf.int64)


def as_float(x: tf.Tensor) -> tf.Tensor:
    """Anything as float32."""
    return tf.cast(x, tf.float32)


def flatten_rows(x: tf.Tensor, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """[B, ...] as floats, [B, n]."""
    x = tf.cast(x, dtype)
    return x if len(x.shape) == 2 else tf.reshape(x, [-1, math.prod(x.shape[1:])])


def action_parts(layout: ActionLayout, action: tf.Tensor) -> dict[str, tf.Tensor]:
    """Splits a batch of flat actions into the arrays of a nested one, by name."""
    parts = {}
    for name, (leaf, columns, first) in layout.parts.items():
        part = action[:, columns]
        if is_integer_box(leaf.space) or leaf.dtype == "int64":
            part = tf.cast(tf.round(as_float(part)), tf.int64) + first
        parts[name] = tf.reshape(part, [-1, *leaf.shape])
    return parts


def flat_action(layout: ActionLayout, action: Nest) -> tf.Tensor:
    """Joins a nested batch of actions into float32 [B, n]. A part may be one for all rows."""
    columns = [
        tf.reshape(as_float(pick(action, leaf.path)), [-1, span.stop - span.start]) - first
        for leaf, span, first in layout.parts.values()
    ]
    rows = sum(tf.zeros_like(x[:, :1]) for x in columns)
    return tf.concat([rows + x for x in columns], axis=1)


def batch_size_of(nest: Nest) -> Any:
    """The number of rows: an int where it is static, else a tensor."""
    first = next(_tensors_in(nest))
    return tf.shape(first)[0] if first.shape[0] is None else first.shape[0]


def _tensors_in(nest: Nest) -> Iterator[Any]:
    """Unlike `tf.nest`, it does not sort keys, which an observation may have of several types."""
    if not isinstance(nest, Mapping | tuple | list):
        yield nest
        return
    for part in nest.values() if isinstance(nest, Mapping) else nest:
        yield from _tensors_in(part)


def spec(*shape: int, dtype: Any = tf.float32) -> tf.TensorSpec:
    """The shape and type of one row."""
    return tf.TensorSpec(shape, dtype)


def specs_of_leaves(leaves: Mapping[str, Leaf]) -> dict[str, tf.TensorSpec]:
    """The row specs of an observation."""
    return {name: spec(*leaf.shape, dtype=leaf.dtype) for name, leaf in leaves.items()}


def specs_of(nest: Nest) -> Nest:
    """The row specs of a nest of batched tensors."""
    return tf.nest.map_structure(lambda x: spec(*x.shape[1:], dtype=x.dtype), nest)


def zeros(specs: Nest, rows: int) -> Nest:
    """`rows` rows of zeros for each spec."""
    return tf.nest.map_structure(lambda s: tf.zeros([rows, *s.shape], s.dtype), specs)


def repeat(times: tf.Tensor, body: Callable[[tf.Tensor], Any]) -> None:
    """Calls `body(i)` for its effect on variables, `times` times, in a graph loop."""

    def step(index: tf.Tensor) -> list[tf.Tensor]:
        body(index)
        return [index + 1]

    tf.while_loop(lambda index: index < times, step, [tf.constant(0, tf.int64)])


class Packer:
    """Lays a nest out as the columns of one matrix. In float32, integers are exact to 2**24."""

    def __init__(self, specs: Nest, dtype: tf.DType = tf.float32) -> None:
        self._specs, self._dtype = specs, dtype
        self._widths = [math.prod(s.shape) for s in tf.nest.flatten(specs)]
        self.width = sum(self._widths)

    @property
    def columns(self) -> list[Column]:
        """Each field's path in the nest, and its place in the matrix."""
        fields = zip(_paths(self._specs), tf.nest.flatten(self._specs), strict=True)
        return lay_out(("/".join(path), row.shape, row.dtype.name) for path, row in fields)

    def pack(self, nest: Nest) -> tf.Tensor:
        """The nest as [B, width]."""
        parts = zip(tf.nest.flatten(nest), self._widths, strict=True)
        return tf.concat([flatten_rows(x, self._dtype) for x, width in parts if width], axis=1)

    def unpack(self, matrix: tf.Tensor) -> Nest:
        """The inverse of `pack`."""
        rows, start, parts = batch_size_of(matrix), 0, []
        for row_spec, width in zip(tf.nest.flatten(self._specs), self._widths, strict=True):
            part = tf.reshape(matrix[:, start : start + width], [rows, *row_spec.shape])
            parts.append(part > 0.5 if row_spec.dtype.is_bool else tf.cast(part, row_spec.dtype))
            start += width
        return tf.nest.pack_sequence_as(self._specs, parts)


def _paths(nest: Nest) -> list[tuple[str, ...]]:
    """The path to each leaf, in the order of `tf.nest.flatten`."""
    if not tf.nest.is_nested(nest):
        return [()]
    if isinstance(nest, Mapping):
        children = [(key, nest[key]) for key in sorted(nest)]
    elif isinstance(nest, Sequence):
        children = list(zip(getattr(nest, "_fields", range(len(nest))), nest, strict=True))
    else:
        children = list(enumerate(tf.nest.flatten(nest)))
    return [(str(key), *path) for key, child in children for path in _paths(child)]
