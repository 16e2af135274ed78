"""Gymnasium spaces as tf-agents specs, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from tf_agents.specs import BoundedArraySpec, tensor_spec

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import bounds, leaf_of

# A whole number with more values than this is read as a quantity, not as a category.
MAX_CATEGORIES = 1024


def spec_of(space: spaces.Space) -> Any:
    """Nested array specs, with the types that an exported policy takes and returns."""
    if isinstance(space, spaces.Dict):
        return {key: spec_of(child) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(spec_of(child) for child in space)
    leaf = leaf_of(space)
    low, high = bounds(space)
    if np.unique(low).size == np.unique(high).size == 1:
        # Many of tf-agents' networks and policies take only scalar bounds.
        low, high = low.flat[0], high.flat[0]
    return BoundedArraySpec(leaf.shape, leaf.dtype, low, high)


def observation_space_of(spec: Any) -> spaces.Space:
    """The space of nested array specs or tensor specs."""
    if isinstance(spec, Mapping):
        return spaces.Dict({key: observation_space_of(child) for key, child in spec.items()})
    if isinstance(spec, tuple | list):
        return spaces.Tuple([observation_space_of(child) for child in spec])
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
    array = np.array(value, space.dtype).reshape(space.shape)
    return int(array) if isinstance(space, spaces.Discrete) else array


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
