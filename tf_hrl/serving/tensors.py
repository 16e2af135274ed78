"""Checks the values that a caller feeds to a model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_hrl.core.errors import UsageError


class TensorSpec(NamedTuple):
    """The type and shape of an input. A size of None is the batch axis."""

    dtype: np.dtype
    shape: tuple[int | None, ...]
    may_be_infinite: bool = False


def input_specs(description: Mapping[str, Any]) -> dict[str, TensorSpec]:
    """The inputs of the signature `serving_default`, from a model's description."""
    return {
        name: TensorSpec(np.dtype(x["dtype"]), tuple(x["shape"]), x.get("may_be_infinite", False))
        for name, x in sorted(description["inputs"].items())
    }


def check_inputs(
    specs: Mapping[str, TensorSpec], values: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """Returns `values` as the arrays that `specs` asks for, or says which one does not fit."""
    check_names(specs, values)
    arrays = {name: _to_array(name, spec, values[name]) for name, spec in specs.items()}
    rows = {name: len(array) for name, array in arrays.items() if array.ndim}
    if len(set(rows.values())) > 1:
        counts = ", ".join(f"{name!r} has {count}" for name, count in rows.items())
        raise UsageError(f"Every input needs the same number of rows, but {counts}.")
    return arrays


def check_names(specs: Mapping[str, TensorSpec], values: Mapping[str, Any]) -> None:
    """Refuses a missing input and an unknown one."""
    for name in values:
        if name not in specs:
            raise UsageError(f"There is no input {name!r:.80}. The inputs are {list(specs)}.")
    for name in specs:
        if name not in values:
            raise UsageError(f"The input {name!r} is missing. The inputs are {list(specs)}.")


def _to_array(name: str, spec: TensorSpec, value: Any) -> np.ndarray:
    array = value if isinstance(value, np.ndarray) else _from_json(name, spec, value)
    if (
        array.ndim != len(spec.shape)
        or array.shape[1:] != spec.shape[1:]
        or array.shape[:1] == (0,)
    ):
        raise _wrong_shape(name, spec, str(list(array.shape)))
    if spec.dtype == bool:
        if array.dtype != bool:
            raise UsageError(f"{name!r} must hold only true and false.")
        return array
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{name!r} must hold only numbers.")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(spec.dtype, copy=False)
    if spec.dtype.kind == "f":
        if not (np.isfinite(converted) | (spec.may_be_infinite & (abs(array) == np.inf))).all():
            raise UsageError(f"{name!r} holds a value that is not finite in {spec.dtype}.")
    elif converted is not array and not np.array_equal(converted, array):
        limits = np.iinfo(spec.dtype)
        raise UsageError(f"{name!r} must hold whole numbers from {limits.min} to {limits.max}.")
    return converted


def _from_json(name: str, spec: TensorSpec, value: Any) -> np.ndarray:
    # As objects first: NumPy would otherwise pad every entry to the length of the longest string.
    entries = np.array(value, object)
    kinds = set(map(type, entries.ravel()))
    if list in kinds:
        raise _wrong_shape(name, spec, "uneven or too deeply nested lists")
    # TensorFlow Serving goes by JSON's types, so a client that is tried out here must too.
    if bool in kinds and spec.dtype != bool:
        raise UsageError(f"{name!r} must hold only numbers, not true or false.")
    if float in kinds and spec.dtype.kind in "iu":
        raise UsageError(f"{name!r} must hold whole numbers, written as 1 and not as 1.0.")
    return np.array(value) if kinds <= {bool, int, float} else entries


def _wrong_shape(name: str, spec: TensorSpec, actual: str) -> UsageError:
    sizes = ", ".join("batch" if size is None else str(size) for size in spec.shape)
    expected = f"have the shape [{sizes}]" if spec.shape else "be one number"
    return UsageError(f"{name!r} must {expected}, not {actual}.")
