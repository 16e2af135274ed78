"""Random numbers as pure functions of a seed and a counter.

Draws are SplitMix64 (Steele, Lea and Flood, 2014) at computed positions. XLA fuses that into the
operation that uses the numbers, which TensorFlow's Philox is too large for, and eager and
compiled code get the same bits.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_hrl.core.errors import UsageError

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15
_MANTISSA_BITS = 24
_PRIME = 2**31 - 1


def derive_seed(*parts: object) -> int:
    """A 63-bit seed for the stream that `parts` name."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "big") >> 1


def _uint64(value: int) -> tf.Tensor:
    return tf.constant(value % 2**64, tf.uint64)


def _mix(x: tf.Tensor) -> tf.Tensor:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, _uint64(shift))) * _uint64(factor)
    return tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, _uint64(31)))


def _unit_interval(bits: tf.Tensor, offset: int) -> tf.Tensor:
    bits = tf.bitwise.right_shift(bits, _uint64(offset))
    bits = tf.bitwise.bitwise_and(bits, _uint64(2**_MANTISSA_BITS - 1))
    return tf.cast(tf.cast(bits, tf.int32), tf.float32) * 2.0**-_MANTISSA_BITS


def _is_in_loop_below(outer: tf.Graph) -> bool:
    """Whether a loop has begun since `outer` was the graph being traced."""
    graph = tf.compat.v1.get_default_graph()
    while graph is not None and graph is not outer:
        if type(graph).__name__.startswith("While"):
            return True
        graph = getattr(graph, "outer_graph", None)
    return False


class Rng:
    """The random numbers of one step. Each call gives new ones; shapes must be static.

    The body of a `tf.while_loop` is called once, however often it runs, so draw from `at` there.
    """

    def __init__(self, seed: Any, counter: Any = 0) -> None:
        seed, counter = (
            tf.cast(tf.convert_to_tensor(x, tf.int64), tf.uint64) for x in (seed, counter)
        )
        self._key = _mix(seed + counter * _uint64(_GOLDEN_GAMMA))
        self._draws = 0
        self._graph = tf.compat.v1.get_default_graph()

    def fork(self) -> "Rng":
        """An independent generator, whose draws do not move this one on: for a branch or a loop."""
        return Rng(tf.bitcast(self._bits(()), tf.int64))

    def at(self, index: Any) -> "Rng":
        """The generator of a loop's pass `index`. Give each loop its own `fork()`."""
        return Rng(tf.bitcast(_mix(self._key), tf.int64), tf.cast(index, tf.int64))

    def uniform(self, shape: Sequence[int], low: Any = 0.0, high: Any = 1.0) -> tf.Tensor:
        """Uniform on [low, high)."""
        return low + (high - low) * _unit_interval(self._bits(shape), 40)

    def normal(self, shape: Sequence[int]) -> tf.Tensor:
        """Standard normal, by Box and Muller's transform."""
        bits = self._bits(shape)
        radius = tf.sqrt(-2.0 * tf.math.log(1.0 - _unit_interval(bits, 40)))
        return radius * tf.cos(2.0 * math.pi * _unit_interval(bits, 8))

    def integers(self, shape: Sequence[int], count: Any) -> tf.Tensor:
        """Uniform on 0 to `count` - 1, as int64. `count` is below 2**31."""
        bits = tf.cast(tf.bitwise.right_shift(self._bits(shape), _uint64(32)), tf.int64)
        return tf.bitwise.right_shift(bits * tf.cast(count, tf.int64), tf.constant(32, tf.int64))

    def bernoulli(self, shape: Sequence[int], probability: Any) -> tf.Tensor:
        """True with `probability`."""
        return self.uniform(shape) < probability

    def _bits(self, shape: Sequence[int]) -> tf.Tensor:
        if _is_in_loop_below(self._graph):
            raise UsageError(
                "This draw is in a TensorFlow loop and its Rng is from outside, so every pass "
                "would get the same numbers. Draw from rng.at(index), with the loop's counter."
            )
        self._draws += 1
        positions = tf.cast(tf.range(math.prod(shape), dtype=tf.int64), tf.uint64)
        start = self._key + _uint64((self._draws << 32) * _GOLDEN_GAMMA)
        return tf.reshape(_mix(start + positions * _uint64(_GOLDEN_GAMMA)), list(shape))


class Stream:
    """The random numbers that `parts` name, such as a run's seed and their purpose.

    Its seed is a variable, so that one compiled program serves every seed. It is not saved.
    """

    def __init__(self, *parts: object) -> None:
        self._seed = tf.Variable(tf.constant(derive_seed(*parts), tf.int64), trainable=False)

    def at(self, counter: tf.Tensor) -> Rng:
        """The generator of step `counter`."""
        return Rng(self._seed, counter)


class RowNoise:
    """`Rng`'s `uniform` and `normal` for an export: each row's follow from a seed of its own.

    Unless `is_on`, every draw is its median, so a policy that samples takes its likeliest action.
    """

    def __init__(self, seeds: tf.Tensor, is_on: tf.Tensor) -> None:
        self._seeds, self._is_on, self._drawn = tf.cast(seeds, tf.int64), is_on, 0

    def uniform(self, shape: Sequence[int], low: Any = 0.0, high: Any = 1.0) -> tf.Tensor:
        """[B, n] numbers. Only the last size of `shape` is read."""
        places = tf.range(self._drawn, self._drawn + shape[-1], dtype=tf.int64)
        self._drawn += shape[-1]
        x = (self._seeds[:, None] * 7_919 + places * 104_729 + 12_345) % _PRIME
        for offset in (1_013_904_223, 362_437, 521_288_629):  # Each square mixes the digits.
            x = (x * x + offset) % _PRIME
        share = (tf.cast(x % 2**23, tf.float32) + 0.5) / 2**23
        return low + (high - low) * tf.where(self._is_on, share, 0.5)

    def normal(self, shape: Sequence[int]) -> tf.Tensor:
        """By Box and Muller's transform."""
        radius = tf.sqrt(-2 * tf.math.log(self.uniform(shape)))
        return tf.where(self._is_on, radius * tf.cos(self.uniform(shape, 0, 2 * math.pi)), 0.0)
