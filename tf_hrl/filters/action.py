"""Filters from an agent's action to the action of whatever lies below it."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_count, check_vector
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import bounds, leaf_of
from tf_hrl.core.tensors import flatten_rows
from tf_hrl.filters.base import Filter

_MAX_CHOICES = 10_000


class ActionFilter(Filter):
    """A subclass writes `call`, and `prepare` and `inverse` unless they change nothing."""

    def prepare(self, space: Any) -> spaces.Space:
        """Fits the filter to the space that it must produce and returns the space that it takes."""
        return space

    def inverse(self, output: tf.Tensor) -> tf.Tensor:
        """The input whose output is nearest to `output`. Relabellers need it."""
        return output


class ActionRescale(ActionFilter):
    """Maps [-1, 1] onto [low, high], by default the whole of the box below, and clips."""

    def __init__(
        self,
        low: float | Sequence[float] | None = None,
        high: float | Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.given = tuple(None if x is None else np.asarray(x) for x in (low, high))

    def prepare(self, space: Any) -> spaces.Box:
        self.low, self.high = _finite_bounds(self, space, self.given)
        self.output_shape = space.shape
        self.centre, self.half_width = (self.low + self.high) / 2, (self.high - self.low) / 2
        return spaces.Box(-1.0, 1.0, self.low.shape)

    def call(self, action: tf.Tensor) -> tf.Tensor:
        scaled = tf.clip_by_value(self.centre + self.half_width * action, self.low, self.high)
        return tf.reshape(scaled, [-1, *self.output_shape])

    def inverse(self, output: tf.Tensor) -> tf.Tensor:
        action = tf.math.divide_no_nan(flatten_rows(output) - self.centre, self.half_width)
        return tf.clip_by_value(action, -1.0, 1.0)


class ActionTable(ActionFilter):
    """Numbers from 0 all the actions of a Discrete, MultiDiscrete or MultiBinary space."""

    def prepare(self, space: Any) -> spaces.Discrete:
        axes = self._values_per_element(space)
        count = math.prod(map(len, axes))
        if count > _MAX_CHOICES:
            raise UsageError(
                f"{space} would become {count:,} discrete actions, over the limit of "
                f"{_MAX_CHOICES:,}. Use fewer bins or dimensions, or a continuous agent."
            )
        leaf = leaf_of(space)
        self.table = np.array(list(itertools.product(*axes)), leaf.dtype).reshape(-1, *leaf.shape)
        return spaces.Discrete(count)

    def call(self, action: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.table, action)

    def inverse(self, output: tf.Tensor) -> tf.Tensor:
        gaps = flatten_rows(output)[:, None] - flatten_rows(tf.constant(self.table))
        return tf.argmin(tf.reduce_sum(gaps**2, axis=2), axis=1)

    def _values_per_element(self, space: Any) -> list[np.ndarray]:
        low, high = (np.ravel(bound) for bound in bounds(space))
        return [np.arange(a, b + 1) for a, b in zip(low, high, strict=True)]


class BoxDiscretization(ActionTable):
    """Lets a discrete agent pick from an even grid over a box, bounds included."""

    def __init__(self, bins: int | Sequence[int] = 3) -> None:
        super().__init__()
        self.bins = np.asarray(bins)
        for count in self.bins.ravel().tolist():
            check_count("BoxDiscretization.bins", count, minimum=2)

    def _values_per_element(self, space: Any) -> list[np.ndarray]:
        low, high = _finite_bounds(self, space, (None, None))
        bins = check_vector("BoxDiscretization.bins", self.bins.tolist(), low.size).astype(int)
        return [np.linspace(*axis) for axis in zip(low, high, bins, strict=True)]


def _finite_bounds(owner: Filter, space: Any, given: Sequence[Any]) -> list[np.ndarray]:
    name = type(owner).__name__
    if not isinstance(space, spaces.Box):
        raise UsageError(f"{name} needs a Box below it, not {space}. Take it out of output_filter.")
    outer = [bound.ravel() for bound in bounds(space)]
    low, high = (
        bound if own is None else np.clip(check_vector(name, own.tolist(), bound.size), *outer)
        for bound, own in zip(outer, given, strict=True)
    )
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise UsageError(
            f"The action space {space} is unbounded. Give the environment finite bounds, or "
            "begin output_filter with an ActionRescale that has `low` and `high`."
        )
    if (low > high).any():
        raise UsageError(f"{name}.low is above its high. Swap them.")
    return [low, high]
