"""Learning targets and losses, on batches."""

import math
from typing import NamedTuple

import tensorflow as tf

from tf_hrl.core.tensors import as_count, as_float
from tf_hrl.core.variables import Stateful

_LARGEST_WEIGHT = 100.0
_FAR = 1e30  # finite, since a run stops at a variable that is not
_INITIAL_SHORTFALL = 0.067  # how far below its upper bound Levy's critic starts


class ValueRange(NamedTuple):
    """Bounds on Q. Targets are clipped to them; with `squash` the critic cannot leave them."""

    low: float = -math.inf
    high: float = math.inf
    squash: bool = False

    def clip(self, target: tf.Tensor) -> tf.Tensor:
        """`target` within the bounds."""
        return target if self == ValueRange() else tf.clip_by_value(target, self.low, self.high)

    def confine(self, output: tf.Tensor) -> tf.Tensor:
        """A critic's raw output as Q (Levy et al., 2019)."""
        if not self.squash:
            return output
        width = self.high - self.low
        offset = math.log(max(width / _INITIAL_SHORTFALL - 1, 1))
        return self.low + width * tf.sigmoid(output + offset)


class SeenReturns(Stateful):
    """Bounds on Q from the rewards so far: no return beats the best one repeated for ever."""

    def __init__(self) -> None:
        self.bounds = tf.Variable([_FAR, -_FAR], trainable=False)

    def clip(
        self, target: tf.Tensor, reward: tf.Tensor, terminal: tf.Tensor, discount: tf.Tensor
    ) -> tf.Tensor:
        """Widens the bounds by a batch, and gives its `target` within them. All are [B]."""
        value = reward / tf.where(terminal, 1.0, tf.maximum(1 - discount, 1e-12))
        low = tf.minimum(self.bounds[0], tf.reduce_min(value))
        high = tf.maximum(self.bounds[1], tf.reduce_max(value))
        self.bounds.assign([low, high])
        return tf.clip_by_value(target, low, high)


def td_target(
    reward: tf.Tensor, terminal: tf.Tensor, next_value: tf.Tensor, discount: float | tf.Tensor
) -> tf.Tensor:
    """r + discount * V(s'), or just r after a terminal step. [B], [B], [..., B] to [..., B]."""
    return reward + discount * tf.where(terminal, 0.0, next_value)


def n_step_return(
    reward: tf.Tensor, terminal: tf.Tensor, valid: tf.Tensor, discount: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Gives the discounted sum of m rewards, the product of their discounts, and m - 1.

    The m steps are the `valid` ones, which come first, up to and with the first terminal one.
    Four [B, n] to three [B].
    """
    counts = valid & (tf.cumsum(as_count(terminal), axis=1, exclusive=True) == 0)
    discount = tf.where(counts, discount, 1.0)
    weights = tf.math.cumprod(discount, axis=1, exclusive=True)
    total = tf.reduce_sum(tf.where(counts, weights * reward, 0.0), axis=1)
    return total, tf.reduce_prod(discount, axis=1), tf.reduce_sum(as_count(counts), axis=1) - 1


def value_of_action(q: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """Q(s, a) from Q(s, .): [..., B, A] and [..., B] to [..., B]."""
    return tf.reduce_sum(q * tf.one_hot(action, q.shape[-1]), axis=-1)


def regression_loss(error: tf.Tensor, huber: bool) -> tf.Tensor:
    """Half the square of each error; with `huber`, linear beyond 1."""
    if not huber:
        return 0.5 * tf.square(error)
    slope = tf.stop_gradient(tf.clip_by_value(error, -1.0, 1.0))
    return slope * (error - 0.5 * slope)


def expectile_loss(advantage: tf.Tensor, error: tf.Tensor, expectile: float) -> tf.Tensor:
    """Each squared error, times `expectile` where `advantage` >= 0 and 1 - that elsewhere."""
    return tf.where(advantage >= 0, expectile, 1 - expectile) * tf.square(error)


def imitation_loss(mean: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """-log N(action; mean, I), less a constant: [B, A] twice to [B]."""
    return 0.5 * tf.reduce_sum(tf.square(mean - action), axis=1)


def advantage_weight(advantage: tf.Tensor, inverse_temperature: float) -> tf.Tensor:
    """min(100, exp(inverse_temperature * advantage)), as in advantage-weighted regression."""
    return tf.exp(tf.minimum(inverse_temperature * advantage, math.log(_LARGEST_WEIGHT)))


def generalized_advantages(
    td_error: tf.Tensor, continues: tf.Tensor, discount: float | tf.Tensor, gae_lambda: float
) -> tf.Tensor:
    """A_t = error_t + discount_t * lambda * continues_t * A_{t+1}, all [T, B] (GAE).

    Each pass doubles the number of steps summed, so there are log T passes and no loop to compile.
    """
    advantage, weight = td_error, discount * gae_lambda * as_float(continues)
    for span in (2**power for power in range(math.ceil(math.log2(td_error.shape[0])))):
        later_advantage, later_weight = (
            tf.pad(x[span:], [[0, span], [0, 0]]) for x in (advantage, weight)
        )
        advantage, weight = advantage + weight * later_advantage, weight * later_weight
    return advantage


def clipped_surrogate(ratio: tf.Tensor, advantage: tf.Tensor, clip: float) -> tf.Tensor:
    """PPO's objective for each sample (Schulman et al., 2017)."""
    return tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantage)
