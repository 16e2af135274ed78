"""Gymnasium spaces as tf-agents specs, and back."""

import string
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from tf_agents.specs import ArraySpec, BoundedArraySpec, tensor_spec

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import (
    ACTION_MASK,
    Leaf,
    bounds,
    integer_bounds,
    is_integer_box,
    join,
    leaf_of,
    leaves,
)
from tf_hrl.envs.masks import choice_counts
from tf_hrl.serving.description import key_to_json

# A whole number with more values than this is read as a quantity, not as a category.
MAX_CATEGORIES = 1024
_LONGEST_TEXT = 2**16


def spec_of(space: spaces.Space, exact: Container[str] = ()) -> Any:
    """Nested array specs, with the types that an exported policy takes.

    An entry that is no array is left out, or in a tuple is (). The `exact` inputs are float64.
    """
    specs = {name: _bounded(x.space, x.dtype) for name, x in leaves(space).items()}
    wide = {name: ArraySpec(x.shape, np.float64) for name, x in specs.items() if name in exact}
    return nest_of(space, specs | wide)


def nest_of(space: spaces.Space, entries: Mapping[str, Any]) -> Any:
    """Entries by input name, nested with an export's keys: `tf.nest` cannot sort an enum's."""

    def with_plain_keys(nest: Any) -> Any:
        if isinstance(nest, dict):
            return {key_to_json(key): with_plain_keys(child) for key, child in nest.items()}
        return tuple(map(with_plain_keys, nest)) if isinstance(nest, tuple) else nest

    return with_plain_keys(join(space, entries))


def plain_path(leaf: Leaf) -> tuple[Any, ...]:
    """Where `nest_of` puts an entry."""
    return tuple(map(key_to_json, leaf.path))


def action_spec_of(space: spaces.Space, dtype: Any = None) -> BoundedArraySpec:
    """By default with the type that an exported policy returns."""
    return _bounded(space, dtype or ("int64" if is_integer_box(space) else leaf_of(space).dtype))


def with_mask(observation: Any, mask: Any) -> dict[str, Any]:
    """An observation beside its action mask, as tf-agents' constraint splitters take them apart."""
    return {"observation": observation, ACTION_MASK: mask}


def mask_spec(action_space: spaces.Space) -> ArraySpec:
    return ArraySpec([sum(choice_counts(action_space))], bool)


def observation_space_of(spec: Any, keep_text: bool = False) -> spaces.Space:
    """The space of nested array specs or tensor specs. Text is refused, unless it is to be kept."""
    if isinstance(spec, Mapping):
        return spaces.Dict({key: observation_space_of(x, keep_text) for key, x in spec.items()})
    if isinstance(spec, tuple | list):
        return spaces.Tuple([observation_space_of(child, keep_text) for child in spec])
    if keep_text and np.dtype(tensor_spec.to_array_spec(spec).dtype).kind in "OSU":
        return spaces.Text(_LONGEST_TEXT, min_length=0, charset=string.printable)
    low, high = _limits(spec)
    is_whole = low.dtype.kind != "f"
    if is_whole and low.ndim == 0 and int(high) - int(low) < MAX_CATEGORIES:
        return _discrete(low, high)
    return spaces.Box(low, high, low.shape, low.dtype.type)


def action_space_of(spec: Any) -> spaces.Box | spaces.Discrete | spaces.MultiDiscrete:
    """The space of one array spec or tensor spec."""
    if isinstance(spec, Mapping | tuple | list):
        raise UsageError(
            f"The action spec {spec} is nested, and tf_hrl's agents give one array. Flatten it, "
            "for example with tf-agents' FlattenActionWrapper."
        )
    low, high = _limits(spec)
    if low.dtype.kind == "f":
        return spaces.Box(low, high, low.shape, low.dtype.type)
    if not hasattr(spec, "minimum"):
        raise UsageError(f"The action spec {spec} holds whole numbers, so give it bounds.")
    if low.size == 1:
        return _discrete(low, high)
    return spaces.MultiDiscrete(high.astype(np.int64) - low + 1, start=low)


def conform(specs: Any, value: Any) -> Any:
    """`value` as new arrays with the structure, types and shapes of nested array specs."""
    if isinstance(specs, Mapping):
        value = {key_to_json(key): child for key, child in value.items()}
        return {key: conform(child, value[key]) for key, child in specs.items()}
    if isinstance(specs, tuple):
        return tuple(conform(child, value[index]) for index, child in enumerate(specs))
    return np.array(value, specs.dtype).reshape(specs.shape)


def in_space(space: Any, value: Any) -> Any:
    """`value` in the form that a gymnasium environment takes and gives."""
    if isinstance(space, spaces.Dict):
        return {key: in_space(child, value[key]) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(in_space(child, value[index]) for index, child in enumerate(space))
    if isinstance(space, spaces.Text):
        text = np.asarray(value).flat[0]
        return text.decode() if isinstance(text, bytes) else str(text)
    array = np.array(value, space.dtype).reshape(space.shape)
    return int(array) if isinstance(space, spaces.Discrete) else array


def _bounded(space: spaces.Space, dtype: Any) -> BoundedArraySpec:
    shape = leaf_of(space).shape
    ends = bounds(space) if np.dtype(dtype).kind == "f" else integer_bounds(space)
    low, high = (end.reshape(shape) for end in ends)
    if np.unique(low).size == np.unique(high).size == 1:
        # Many of tf-agents' networks and policies take only scalar bounds.
        low, high = low.flat[0], high.flat[0]
    return BoundedArraySpec(shape, dtype, low, high)


def _discrete(low: np.ndarray, high: np.ndarray) -> spaces.Discrete:
    return spaces.Discrete(high.item() - low.item() + 1, start=low.item())


def _limits(spec: Any) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of each element. An unbounded spec gets those of its type."""
    spec = tensor_spec.to_array_spec(spec)
    dtype = np.dtype(spec.dtype)
    if dtype.kind == "b":
        return np.zeros(spec.shape, np.int8), np.ones(spec.shape, np.int8)
    if dtype.kind not in "iuf":
        raise UsageError(f"The spec {spec} does not hold numbers. Leave that entry out.")
    widest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low, high = getattr(spec, "minimum", widest[0]), getattr(spec, "maximum", widest[1])
    return np.full(spec.shape, low, dtype), np.full(spec.shape, high, dtype)
