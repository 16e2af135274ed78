"""Filters for vector observations."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_indices, check_positive, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import bounds, box, is_image
from tf_hrl.core.tensors import Nest, as_count, as_float, flatten_rows
from tf_hrl.filters.base import ROUNDING, Filter, as_double

_ROUNDING_AT_ZERO = 1e-15  # what a simulator in float64 leaves of a quantity that should be 0
_INFINITE = 1e30  # Environments often write infinity as the largest float.


class ObservationFilter(Filter):
    """Maps one entry of the observation: `key`, or by default each entry that it `accepts`.

    A subclass writes `call`, and `prepare` if it changes the space or has weights. One with state
    per environment sets `state_spec` in `prepare` and writes `step` in place of `call`.
    """

    before_memory = False  # whether memory holds this filter's output, not its input

    def __init__(self, key: str | None = None) -> None:
        super().__init__()
        self.key = key
        self.state_spec: tf.TensorSpec | None = None

    def accepts(self, space: spaces.Box) -> bool:
        """Whether the filter can work on an entry with this space."""
        return not is_image(space)

    def prepare(self, space: spaces.Box) -> spaces.Box:
        """Fits the filter to its input's space and returns its output's."""
        return space

    def step(self, x: tf.Tensor, state: Nest, restart: tf.Tensor) -> tuple[tf.Tensor, Nest]:
        """The output and the next state. Rows where `restart` is true have no past."""
        return self(x), state

    def update(self, x: tf.Tensor, mask: tf.Tensor) -> None:
        """Learns from the rows of `x` where `mask` is true. Only training calls it."""


class Categories(ObservationFilter):
    """Reads grids of bytes that are too small for pictures as codes, such as MiniGrid's view.

    An agent gets such a grid among its `images`, as int32, and no scaling filter touches it.

    Args:
        key: The observation key to read so. By default every such grid, if there is any.
    """

    def accepts(self, space: spaces.Box) -> bool:
        return False

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.cast(x, tf.int32)


class ObservationNormalization(ObservationFilter):
    """Subtracts each element's running mean, divides by its running deviation, and clips.

    The result does not depend on the element's scale, offset or bounds. An element that has never
    varied gives 0. An infinite reading gives `clip` or `-clip`, and is left out of the statistics.

    Args:
        clip: The largest output, in deviations.
        min_std: The least deviation to divide by, in the observation's own units. By default it
            is float32's rounding error at the mean.
        key: The observation key to filter. By default all that are not images.
    """

    def __init__(
        self, clip: float = 5.0, min_std: float | None = None, key: str | None = None
    ) -> None:
        super().__init__(key)
        self.clip = check_positive("ObservationNormalization.clip", clip)
        self.min_std = min_std
        if min_std is not None:
            check_positive("ObservationNormalization.min_std", min_std)

    def prepare(self, space: spaces.Box) -> spaces.Box:
        self.count = self.add_weight((), "zeros", dtype="int64", trainable=False)
        self.mean = self.add_weight(space.shape, "zeros", trainable=False)
        self.variance = self.add_weight(space.shape, "ones", trainable=False)
        # Acting uses float32 alone. Learning adds these to the three above, to be exact.
        self.remainders = self.add_weight(
            (3, *space.shape), "zeros", dtype="float64", trainable=False
        )
        return spaces.Box(-self.clip, self.clip, space.shape)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        mean, std = self.mean.value, tf.sqrt(self.variance.value)
        if self.min_std is not None:
            return tf.clip_by_value(
                (x - mean) / tf.maximum(std, self.min_std), -self.clip, self.clip
            )
        least = ROUNDING * tf.abs(mean) + _ROUNDING_AT_ZERO
        scaled = tf.clip_by_value((x - mean) / tf.maximum(std, least), -self.clip, self.clip)
        # A network has learnt nothing about a constant, so a change in it could only mislead.
        return tf.where((std > 0) | (tf.abs(x) >= _INFINITE), scaled, 0.0)

    def update(self, x: tf.Tensor, mask: tf.Tensor) -> None:
        """Merges the rows' moments with those so far (Chan, Golub and LeVeque, 1979)."""
        counted = tf.reshape(mask, [-1] + [1] * (len(x.shape) - 1)) & (tf.abs(x) < _INFINITE)
        x, zero = as_double(x), tf.zeros([], tf.float64)
        added = tf.reduce_sum(as_double(counted), axis=0)
        new_mean = tf.reduce_sum(tf.where(counted, x, zero), axis=0) / tf.maximum(added, 1)
        squares = tf.reduce_sum(tf.where(counted, x - new_mean, zero) ** 2, axis=0)
        count, mean, variance = self.moments()
        total = tf.maximum(count + added, 1)
        share, shift = added / total, new_mean - mean
        variance = (1 - share) * (variance + share * shift**2) + squares / total
        self.set_moments(count + added, mean + share * shift, variance)

    def moments(self) -> list[tf.Tensor]:
        """Each element's count of finite readings, and their mean and variance, in float64."""
        rounded = (self.count, self.mean, self.variance)
        return [as_double(x.value) + self.remainders.value[i] for i, x in enumerate(rounded)]

    def set_moments(self, count: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> None:
        """Replaces what `moments` gives."""
        rounded = (
            self.count.value.assign(as_count(tf.reduce_max(count))),
            self.mean.value.assign(as_float(mean)),
            self.variance.value.assign(as_float(tf.minimum(variance, tf.float32.max))),
        )
        exact = zip((count, mean, variance), rounded, strict=True)
        self.remainders.value.assign(tf.stack([x - as_double(near) for x, near in exact]))


class ObservationRescale(ObservationFilter):
    """Maps each element with finite bounds onto [-1, 1] and leaves the others alone."""

    def prepare(self, space: spaces.Box) -> spaces.Box:
        low, high = bounds(space)
        finite = np.isfinite(low) & np.isfinite(high) & (high > low)
        start, end = np.where(finite, low, -1.0), np.where(finite, high, 1.0)
        self.centre, self.half_width = (start + end) / 2, (end - start) / 2
        return box(np.where(finite, -1.0, low), np.where(finite, 1.0, high))

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return (x - self.centre) / self.half_width


class ObservationClipping(ObservationFilter):
    """Clamps to [low, high]."""

    def __init__(
        self, low: float = -math.inf, high: float = math.inf, key: str | None = None
    ) -> None:
        super().__init__(key)
        self.low = check_range("ObservationClipping.low", low, -math.inf)
        self.high = check_range("ObservationClipping.high", high, self.low)

    def prepare(self, space: spaces.Box) -> spaces.Box:
        return box(*(np.clip(bound, self.low, self.high) for bound in bounds(space)))

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(x, self.low, self.high)


class ObservationSelection(ObservationFilter):
    """Keeps or discards the listed elements of `key`, by default of the main entry.

    `keep = []` hides the whole entry.
    """

    def __init__(
        self,
        keep: Sequence[int] | None = None,
        discard: Sequence[int] | None = None,
        key: str | None = None,
    ) -> None:
        super().__init__(key)
        if (keep is None) == (discard is None):
            raise UsageError("ObservationSelection needs either `keep` or `discard`, not both.")
        self.keeps = keep is not None
        self.listed = np.array(keep if keep is not None else discard, np.int64)

    def prepare(self, space: spaces.Box) -> spaces.Box:
        low, high = (bound.ravel() for bound in bounds(space))
        check_indices("ObservationSelection", self.listed, low.size)
        listed = self.listed % low.size
        self.indices = listed if self.keeps else np.setdiff1d(range(low.size), listed)
        return box(low[self.indices], high[self.indices])

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.gather(flatten_rows(x), self.indices, axis=1)
