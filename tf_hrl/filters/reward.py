"""Filters for the reward that one level learns from."""

import math

import tensorflow as tf

from tf_hrl.core.checks import check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.filters.base import Filter


class RewardFilter(Filter):
    """Maps a batch of rewards. A subclass writes `call`."""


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
