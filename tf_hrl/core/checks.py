"""Range checks for settings, so that every refusal is worded alike."""

import math
from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any

import numpy as np

from tf_hrl.core.errors import UsageError


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """Returns `value` as an int. A whole float such as 1e6 counts."""
    if not (_is_number(value) and math.isfinite(value) and minimum <= value == int(value)):
        raise UsageError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def check_range(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    """Returns `value` as a float, which must lie in [low, high]."""
    if not (_is_number(value) and low <= value <= high):
        allowed = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise UsageError(f"{name} must be a number {allowed}, not {value!r}.")
    return float(value)


def check_positive(name: str, value: Any, high: float = math.inf) -> float:
    """Returns `value` as a float, which must lie in (0, high]."""
    if not (_is_number(value) and 0 < value <= high):
        limit = "" if high == math.inf else f" and at most {high:g}"
        raise UsageError(f"{name} must be a number above 0{limit}, not {value!r}.")
    return float(value)


def check_sizes(name: str, sizes: Sequence[int]) -> tuple[int, ...]:
    """Returns the widths of a network's layers."""
    if not isinstance(sizes, Sequence):
        raise UsageError(f"{name} must be a list of widths such as [64, 64], not {sizes!r}.")
    return tuple(check_count(f"Each entry of {name}", size) for size in sizes)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuses anything but one of `choices`."""
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_vector(name: str, value: Any, size: int) -> np.ndarray:
    """Returns `size` float32 entries. One number stands for all of them."""
    vector = np.asarray(value, np.float32)
    if vector.ndim > 0 and vector.shape != (size,):
        raise UsageError(f"{name} must be one number or a list of {size}, not {value!r}.")
    return np.broadcast_to(vector, (size,)).copy()


def check_indices(name: str, indices: Sequence[int] | np.ndarray, size: int) -> None:
    """Refuses indices that an observation of `size` elements does not have."""
    for index in indices:
        if not -size <= index < size:
            raise UsageError(
                f"{name} has the index {index}, but the observation has {size} elements. "
                f"Use indices from 0 to {size - 1}."
            )
