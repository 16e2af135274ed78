"""Filters from an agent's action to the action of whatever lies below it."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.actions import MixedActions
from tf_hrl.core.checks import check_count, check_vector
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import bounds, integer_bounds
from tf_hrl.core.tensors import flatten_rows
from tf_hrl.filters.base import Filter

MAX_CHOICES = 10_000
_MAX_INDICES = 1_000_000  # of a Discrete, where the user has asked for each one
_MAX_INTEGER = 2**53  # a step holds its action in float64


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
        self.given: tuple[Any, ...] = tuple(
            None if x is None else np.asarray(x) for x in (low, high)
        )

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


class IntegerRescale(ActionRescale):
    """`ActionRescale` for a box of integers: each value gets an equal part of [-1, 1]."""

    def prepare(self, space: Any) -> spaces.Box:
        agent_space = super().prepare(space)
        if np.abs([self.low, self.high]).max() > _MAX_INTEGER:
            raise _unbounded(space)
        low, high = (np.ravel(bound).astype(np.float64) for bound in (space.low, space.high))
        first = low if self.given[0] is None else np.clip(np.ceil(self.given[0]), low, high)
        last = high if self.given[1] is None else np.clip(np.floor(self.given[1]), first, high)
        self.first, self.counts = first.astype(np.int64), (last - first + 1).astype(np.int64)
        return agent_space

    def call(self, action: tf.Tensor) -> tf.Tensor:
        share = (tf.clip_by_value(action, -1.0, 1.0) + 1) / 2
        index = tf.cast(share * self.counts.astype(np.float32), tf.int64)
        index = tf.clip_by_value(index, np.zeros_like(self.counts), self.counts - 1)
        return tf.reshape(index + self.first, [-1, *self.output_shape])

    def inverse(self, output: tf.Tensor) -> tf.Tensor:
        first, counts = self.first.astype(np.float32), self.counts.astype(np.float32)
        return tf.clip_by_value(2 * (flatten_rows(output) - first + 0.5) / counts - 1, -1.0, 1.0)


class MixedRescale(ActionRescale):
    """`ActionRescale` for the numbers of `MixedActions`. The choices pass as they are."""

    def prepare(self, space: Any) -> MixedActions:
        self._count = len(space.choices)
        return MixedActions(space.choices, super().prepare(space.numbers), space.used)

    def call(self, action: tf.Tensor) -> tf.Tensor:
        numbers = super().call(action[:, self._count :])
        return tf.concat([action[:, : self._count], numbers], axis=1)

    def inverse(self, output: tf.Tensor) -> tf.Tensor:
        numbers = super().inverse(output[:, self._count :])
        return tf.concat([output[:, : self._count], numbers], axis=1)


class ActionElements(ActionFilter):
    """Numbers from 0 the values of each element of a space of whole numbers."""

    def prepare(self, space: Any) -> spaces.MultiDiscrete:
        self.first, last = integer_bounds(space)
        self.output_shape = space.shape
        return spaces.MultiDiscrete(last - self.first + 1)

    def call(self, action: tf.Tensor) -> tf.Tensor:
        return tf.reshape(action + self.first, [-1, *self.output_shape])

    def inverse(self, output: tf.Tensor) -> tf.Tensor:
        return flatten_rows(output, tf.int64) - self.first


class ActionTable(ActionFilter):
    """Numbers from 0 all the actions of a space of whole numbers."""

    _table_dtype: Any = np.int64

    def prepare(self, space: Any) -> spaces.Discrete:
        axes = self._values_per_element(space)
        count = math.prod(map(len, axes))
        limit = _MAX_INDICES if isinstance(space, spaces.Discrete) else MAX_CHOICES
        if count > limit:
            fix = "Use fewer bins or dimensions, or a continuous agent."
            if not isinstance(space, spaces.Box):
                fix = (
                    f"Split it into a MultiDiscrete with up to {MAX_CHOICES:,} values in all, or "
                    "declare it as a Box if it holds quantities."
                )
            raise UsageError(
                f"{space} would become {count:,} discrete actions, over the limit of {limit:,}. "
                + fix
            )
        table = np.array(list(itertools.product(*axes)), self._table_dtype)
        self.table = table.reshape(-1, *space.shape)
        return spaces.Discrete(count)

    def call(self, action: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.table, action)

    def inverse(self, output: tf.Tensor) -> tf.Tensor:
        gaps = flatten_rows(output)[:, None] - flatten_rows(tf.constant(self.table))
        return tf.argmin(tf.reduce_sum(gaps**2, axis=2), axis=1)

    def _values_per_element(self, space: Any) -> list[Any]:
        return [range(a, b + 1) for a, b in zip(*integer_bounds(space), strict=True)]


class BoxDiscretization(ActionTable):
    """Lets a discrete agent pick from an even grid over a box, bounds included."""

    _table_dtype = np.float32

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
        raise _unbounded(space)
    if (low > high).any():
        raise UsageError(f"{name}.low is above its high. Swap them.")
    return [low, high]


def _unbounded(space: spaces.Box) -> UsageError:
    return UsageError(
        f"The action space {space} is unbounded. Give the environment finite bounds, or "
        "begin output_filter with an ActionRescale that has `low` and `high`."
    )
