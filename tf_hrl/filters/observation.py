"""Filters for vector observations."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_positive, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import bounds, box, is_image
from tf_hrl.core.tensors import Nest, as_float, flatten_rows
from tf_hrl.filters.base import Filter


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


class ObservationNormalization(ObservationFilter):
    """Subtracts the running mean, divides by the running deviation, and clips."""

    def __init__(self, clip: float = 5.0, min_std: float = 0.02, key: str | None = None) -> None:
        super().__init__(key)
        self.clip = check_positive("ObservationNormalization.clip", clip)
        self.min_std = check_positive("ObservationNormalization.min_std", min_std)

    def prepare(self, space: spaces.Box) -> spaces.Box:
        self.count = self.add_weight((), "zeros", dtype="int64", trainable=False)
        self.mean = self.add_weight(space.shape, "zeros", trainable=False)
        self.variance = self.add_weight(space.shape, "ones", trainable=False)
        return spaces.Box(-self.clip, self.clip, space.shape)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        std = tf.maximum(tf.sqrt(self.variance.value), self.min_std)
        return tf.clip_by_value((x - self.mean.value) / std, -self.clip, self.clip)

    def update(self, x: tf.Tensor, mask: tf.Tensor) -> None:
        count = self.count.value.assign_add(tf.reduce_sum(tf.cast(mask, tf.int64)))
        weight = tf.reshape(as_float(mask), [-1] + [1] * (len(x.shape) - 1))
        weight /= tf.maximum(as_float(count), 1.0)
        # Welford's update, for several samples at once.
        before = x - self.mean.value
        after = x - self.mean.value.assign_add(tf.reduce_sum(weight * before, axis=0))
        change = tf.reduce_sum(weight * (before * after - self.variance.value), axis=0)
        self.variance.value.assign(tf.maximum(self.variance.value + change, 0.0))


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


def check_indices(name: str, indices: Sequence[int] | np.ndarray, size: int) -> None:
    """Refuses indices that an observation of `size` elements does not have."""
    for index in indices:
        if not -size <= index < size:
            raise UsageError(
                f"{name} has the index {index}, but the observation has {size} elements. "
                f"Use indices from 0 to {size - 1}."
            )
