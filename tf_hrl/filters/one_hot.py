"""Turns an entry into columns of an agent's vector, one-hot if it is discrete."""

from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import bounds, integer_bounds
from tf_hrl.core.tensors import flatten_rows

_MAX_ONE_HOT = 100_000


def one_hot_width(space: Any) -> int:
    """The number of one-hot columns, or 0 for a space that is not discrete."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return 0
    low, high = integer_bounds(space)
    return sum((high - low + 1).tolist())


def as_columns(x: tf.Tensor, space: Any) -> tf.Tensor:
    """A batch of values of `space` as float32 [B, n]."""
    if not one_hot_width(space):
        return flatten_rows(x)
    low, high = (np.ravel(bound) for bound in bounds(space))
    element = np.repeat(np.arange(low.size), (high - low + 1).astype(int))
    value = np.concatenate([np.arange(a, b + 1) for a, b in zip(low, high, strict=True)])
    x = flatten_rows(x) if low.size == 1 else tf.gather(flatten_rows(x), element, axis=1)
    return tf.cast(tf.equal(x, value.astype(np.float32)), tf.float32)


def check_one_hot(entry: str, space: Any) -> None:
    """Refuses an entry with too many values."""
    if (width := one_hot_width(space)) > _MAX_ONE_HOT:
        raise UsageError(
            f"The observation entry {entry!r} is {space}, which one-hot would be {width:,} inputs, "
            f"over the limit of {_MAX_ONE_HOT:,}. Declare it as a Box if it is a quantity, or "
            "split it into a MultiDiscrete of smaller parts."
        )
