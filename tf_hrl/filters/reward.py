"""Filters for the reward that one level learns from."""

import math

import tensorflow as tf

from tf_hrl.core.checks import check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import as_float
from tf_hrl.filters.base import Filter


class RewardFilter(Filter):
    """Maps a batch of rewards. A subclass writes `call`."""

    def update(self, reward: tf.Tensor) -> None:
        """Learns from the rewards of a batch, before they are filtered. Only training calls it."""


class RewardNormalization(RewardFilter):
    """Divides by the mean size of the rewards so far, leaving out zeros. Signs stay as they are."""

    def __init__(self) -> None:
        super().__init__()
        self.count = self.add_weight((), "zeros", dtype="int64", trainable=False)
        self.size = self.add_weight((), "ones", trainable=False)

    def call(self, reward: tf.Tensor) -> tf.Tensor:
        return reward / self.size.value

    def update(self, reward: tf.Tensor) -> None:
        added = tf.math.count_nonzero(reward)
        count = as_float(self.count.value.assign_add(added))
        kept = 1 - tf.math.divide_no_nan(as_float(added), count)
        new = tf.math.divide_no_nan(tf.reduce_sum(tf.abs(reward)), count)
        self.size.value.assign(kept * self.size.value + new)


class RewardRescale(RewardFilter):
    """Multiplies by `factor`."""

    def __init__(self, factor: float = 1.0) -> None:
        super().__init__()
        self.factor = check_range("RewardRescale.factor", factor, -math.inf)
        if factor == 0:
            raise UsageError("RewardRescale.factor is 0, which erases the reward. Use another.")

    def call(self, reward: tf.Tensor) -> tf.Tensor:
        return reward * self.factor


class RewardClipping(RewardFilter):
    """Clamps to [low, high]."""

    def __init__(self, low: float = -math.inf, high: float = math.inf) -> None:
        super().__init__()
        self.low = check_range("RewardClipping.low", low, -math.inf)
        self.high = check_range("RewardClipping.high", high, self.low)

    def call(self, reward: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(reward, self.low, self.high)
