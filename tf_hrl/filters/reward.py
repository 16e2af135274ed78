"""Filters for the reward that one level learns from."""

import math
from typing import NamedTuple, Self

import tensorflow as tf

from tf_hrl.core.checks import check_count, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import as_count, as_float
from tf_hrl.filters.base import ROUNDING, Filter, as_double

_NEGLIGIBLE = 1e-4  # A reward of this share of the others counts as 0, so rounding cannot decide.


class RewardFilter(Filter):
    """Maps a batch of rewards. A subclass writes `call`."""

    def update(self, reward: tf.Tensor) -> None:
        """Learns from the rewards of a batch, before they are filtered. Only training calls it."""


class _Summary(NamedTuple):
    """Of all rewards so far, as x = reward - origin * w, where w = 1 - discount. All float64."""

    nonzero: tf.Tensor  # how many x are not 0
    squares: tf.Tensor  # the sum of x^2
    origin: tf.Tensor
    count: tf.Tensor
    products: tf.Tensor  # the sum of |x| w
    weights: tf.Tensor  # the sum of w^2

    def step_size(self) -> tf.Tensor:
        """The size of a reward that is worth `origin`."""
        return tf.abs(self.origin) * tf.sqrt(self.weights / tf.maximum(self.count, 1))

    def measured_from(self, origin: tf.Tensor) -> Self:
        """The summary for an origin nearer to 0. That makes every x larger, so nothing cancels."""
        moved = tf.abs(self.origin - origin)
        is_noticed = moved > ROUNDING * tf.abs(origin)
        is_noticed &= moved**2 * self.weights > _NEGLIGIBLE**2 * self.squares
        return self._replace(
            nonzero=tf.where(is_noticed, self.count, self.nonzero),
            squares=self.squares + moved * (2 * self.products + moved * self.weights),
            origin=origin,
            products=self.products + moved * self.weights,
        )


class RewardNormalization(RewardFilter):
    """Centres and scales rewards, so that the agent learns the values (Q - origin) / scale.

    A reward r becomes (r - origin * (1 - discount)) / scale, where the discount is 0 on a terminal
    step. That is shaping by a constant potential (Ng et al., 1999), so the best policy is kept.

    The origin is the value nearest to 0 that the rewards so far allow: 0, unless all have one sign.
    The scale is the root mean square of the centred rewards, leaving out zeros. So rewards of 0
    and 1, or of -1 and 0, stay as they are, however rare either is.

    Args:
        steps: The scale grows by the number of rewards that come in this many steps, if that is
            above 1. Values then stay small under a dense reward, which suits tanh networks.
    """

    def __init__(self, steps: int = 1) -> None:
        super().__init__()
        self.steps = check_count("RewardNormalization.steps", steps)
        self.nonzero = self.add_weight((), "zeros", dtype="int64", trainable=False)
        self.size = self.add_weight((), "zeros", trainable=False)
        self.centring = self.add_weight((4,), "zeros", dtype="float64", trainable=False)

    def call(self, reward: tf.Tensor, discount: tf.Tensor) -> tf.Tensor:
        origin, scale = self.units()
        return as_float((as_double(reward) - origin * (1 - as_double(discount))) / scale)

    def units(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The origin and the scale, in float64."""
        seen = self._read()
        step, varies = seen.step_size(), seen.nonzero > 0
        # A constant cost stays -1 and not 0, since it drives an agent to try something new.
        origin = tf.where(varies, seen.origin, tf.maximum(seen.origin, 0))
        scale = tf.where(varies, as_double(self.size.value), step)
        if self.steps > 1:
            share = tf.where(varies, seen.nonzero / tf.maximum(seen.count, seen.nonzero), 1.0)
            scale *= tf.maximum(self.steps * share, 1.0)
        return origin, tf.where(scale > 0, scale, tf.ones_like(scale))

    def observe(self, reward: tf.Tensor, discount: tf.Tensor, counted: tf.Tensor) -> None:
        """Learns from the rewards where `counted` is true. All are [B]."""
        seen, zero = self._read(), tf.zeros([], tf.float64)
        counted &= tf.math.is_finite(reward)  # A failed compute_reward must leave no trace.
        reward, weight = (
            tf.where(counted, x, zero) for x in (as_double(reward), 1 - as_double(discount))
        )
        # Each reward's value, were it paid for ever. Every Q lies between the least and the most.
        values = tf.concat([tf.math.divide_no_nan(reward, weight), [seen.origin]], axis=0)
        origin = _nearest_zero(values, tf.concat([counted, [seen.count + seen.nonzero > 0]], 0))
        x = tf.abs(reward - origin * weight)
        size = tf.maximum(tf.reduce_max(x), as_double(self.size.value))
        is_nonzero = x > tf.maximum(ROUNDING * tf.abs(reward), _NEGLIGIBLE * size)
        terms = (is_nonzero, x**2, tf.zeros_like(x), counted, x * weight, weight**2)
        added = tf.reduce_sum(tf.stack([as_double(term) for term in terms]), axis=1)
        self._write(tf.stack(seen.measured_from(origin)) + added)

    def summary(self) -> tf.Tensor:
        """All its statistics, as float64 [6]."""
        return tf.stack(self._read())

    def merge(self, summaries: tf.Tensor) -> None:
        """Takes the mean of several processes' summaries, [P, 6], about their common origin."""
        each = _Summary(*tf.unstack(summaries, axis=1))
        origin = _nearest_zero(each.origin, each.count + each.nonzero > 0)
        moved = each.measured_from(origin + tf.zeros_like(each.origin))
        mean = _Summary(*(tf.reduce_mean(x) for x in moved))
        whole = tf.math.ceil(mean.nonzero)
        squares = mean.squares * tf.where(whole > 0, whole / mean.nonzero, tf.ones_like(whole))
        self._write(tf.stack(mean._replace(nonzero=whole, squares=squares, origin=origin)))

    def _read(self) -> _Summary:
        nonzero, size = as_double(self.nonzero.value), as_double(self.size.value)
        return _Summary(nonzero, nonzero * size**2, *tf.unstack(self.centring.value))

    def _write(self, summary: tf.Tensor) -> None:
        self.nonzero.value.assign(as_count(summary[0]))
        self.size.value.assign(as_float(tf.sqrt(tf.math.divide_no_nan(summary[1], summary[0]))))
        self.centring.value.assign(summary[2:])


def _nearest_zero(values: tf.Tensor, counted: tf.Tensor) -> tf.Tensor:
    """The point nearest to 0 within the range of the counted values, or 0 if there are none."""
    zero, far = (tf.constant(x, tf.float64) for x in (0, math.inf))
    low = tf.reduce_min(tf.where(counted, values, far))
    high = tf.reduce_max(tf.where(counted, values, -far))
    return tf.where(low <= high, tf.minimum(tf.maximum(zero, low), high), zero)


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
