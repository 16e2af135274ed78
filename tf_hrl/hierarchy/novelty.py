"""A bonus for what is new within the episode."""

import math
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_hrl.core.checks import check_choice, check_range
from tf_hrl.core.layers import Float32Layer
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import (
    Nest,
    Observation,
    as_count,
    as_float,
    clear,
    flatten_rows,
    select,
    spec,
)
from tf_hrl.core.transitions import Features
from tf_hrl.core.variables import counter
from tf_hrl.hierarchy.learner import Learner, Level
from tf_hrl.memory.memory import Experience
from tf_hrl.memory.windows import Window
from tf_hrl.networks.heads import Perceptron, QuickFCNet
from tf_hrl.networks.network import Network

_MOST_REMEMBERED = 1024  # actions of an episode
_EMBEDDING, _HIDDEN, _RIDGE = 32, 64, 0.1
_RARELY = 0.01  # Where fewer steps than this repeat an observation, first visits say nothing.
_STATISTICS_SPAN = 50_000  # actions over which the bonus is standardised
_CLIP = 5.0
_REGISTER_BITS = 10
_FACT_SLOTS, _MOST_FACTS = 4096, 1024
_VISIT = 0.25  # the weight of the whole observation's novelty, beside that of its facts


class _Episode(NamedTuple):
    actions: tf.Tensor
    visited: tf.Tensor  # a ring of the hashes of its observations
    facts: tf.Tensor  # by hash, whether an element has had a value
    inverse: tf.Tensor  # of the covariance of their embeddings


class Novelty(Learner):
    """Pays a level for reaching what is new in this episode, or below the top in this turn.

    The bonus is standardised, so it does not pay for going on, and no unit matters.

    Args:
        scale: The bonus's deviation, beside rewards of about 1 in size.
        measure: 'visits' pays for the first visit to an observation. 'learned' pays for distance
            from the episode so far, in an embedding that learns to tell which action was taken, and
            so ignores noise (E3B; Henaff et al., 2022). 'auto' takes the latter while under 1% of
            actions lead to an observation that the episode has had. Each also pays for every
            element, or cell of a grid, that has a value for the first time.
    """

    batch_size, updates_per_step = 256, 1 / 64

    def __init__(
        self, scale: float = 0.01, measure: Literal["auto", "visits", "learned"] = "auto"
    ) -> None:
        self.scale = check_range("Novelty.scale", scale)
        check_choice("Novelty.measure", measure, ("auto", "visits", "learned"))
        self.measure = measure

    def build(self, level: Level) -> None:
        super().build(level)
        spaces = level.agent.spaces
        # A manager's turns may be as short as a step.
        frames = level.real_environment.max_frames or _MOST_REMEMBERED
        horizon = frames if level.is_top else level.steps_limit or frames
        visited = spec(min(horizon + 1, _MOST_REMEMBERED), dtype=tf.int64)
        inverse = spec(_EMBEDDING, _EMBEDDING, dtype=tf.float64)
        self.state_spec = _Episode(
            spec(dtype=tf.int64), visited, spec(_FACT_SLOTS, dtype=tf.bool), inverse
        )
        self.repeats = counter(2)  # the actions that led to a repeat, and all actions
        self.moments = tf.Variable(tf.zeros([3]))  # the weight, mean and mean square so far
        self.registers = counter(2**_REGISTER_BITS)
        example = spaces.example()
        outputs = sum(spaces.choice_counts) + spaces.number_count
        self.model = Network(InverseModel(example, outputs), example, learning_rate=1e-3)

    def note(self, experience: Experience, mask: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        actions = clear(experience.starts_run, state.actions) + 1
        start = tf.broadcast_to(_hash(experience.observation)[:, None], state.visited.shape)
        is_first, code = actions == 1, _hash(experience.next_observation)
        visited = select(is_first, start, state.visited)
        is_repeat = tf.reduce_any(visited == code[:, None], axis=1)
        is_slot = actions[:, None] % visited.shape[1] == np.arange(visited.shape[1])
        self.repeats.assign_add(tf.reduce_sum(as_count(tf.stack([is_repeat & mask, mask])), axis=1))

        def by_visits() -> tuple[tf.Tensor, ...]:
            ends = experience.observation, experience.next_observation
            return as_float(~is_repeat), state.inverse, *_new_facts(state.facts, is_first, *ends)

        def by_distance() -> tuple[tf.Tensor, ...]:
            # A value is a step of one deviation, if the level normalises.
            ends = ({"": tf.round(self._features(experience, x).vector)} for x in (False, True))
            facts = _new_facts(state.facts, is_first, *ends)
            return *self._distance(experience, state.inverse), *facts

        visit, inverse, facts, new = tf.cond(self._is_learned(), by_distance, by_visits)
        bonus = _VISIT * visit + tf.math.log1p(new)
        weight = as_float(mask) / _STATISTICS_SPAN
        added = tf.reduce_sum(weight * tf.stack([tf.ones_like(bonus), bonus, bonus**2]), axis=1)
        self.moments.assign(self.moments * tf.exp(-added[0]) + added)
        return bonus, _Episode(actions, tf.where(is_slot, code[:, None], visited), facts, inverse)

    def observe(self, experience: Experience, mask: tf.Tensor) -> dict[str, tf.Tensor]:
        """Estimates the distinct observations so far, by HyperLogLog (Flajolet et al., 2007)."""
        code, size = _hash(experience.next_observation), 2**_REGISTER_BITS
        share = as_float(code // size % 2**30 + 1) / 2**30
        rank = as_count(mask) * as_count(1 - tf.math.log(share) / math.log(2))
        registers = tf.tensor_scatter_nd_max(self.registers, code[:, None] % size, rank)
        self.registers.assign(registers)
        empty = tf.reduce_sum(as_float(registers == 0))
        many = 0.72 * size**2 / tf.reduce_sum(0.5 ** as_float(registers))
        few = size * tf.math.log(size / tf.maximum(empty, 1.0))
        coverage = tf.where((many < 2.5 * size) & (empty > 0), few, many)
        return {"coverage": coverage, "learned": as_float(self._is_learned())}

    def learn(self, window: Window, rng: Rng) -> None:
        tf.cond(self._is_learned(), lambda: self._train(window.first()), lambda: None)

    def bonus(self, experience: Experience) -> tf.Tensor:
        mean, square = tf.unstack(self.moments[1:] / tf.maximum(self.moments[0], 1e-12))
        deviation = tf.sqrt(tf.maximum(square - mean**2, 0.0)) + 1e-6 * (1 + abs(mean))
        standard = (experience.notes[self.name] - mean) / deviation
        return self.scale * tf.clip_by_value(standard, -_CLIP, _CLIP)

    def _is_learned(self) -> tf.Tensor:
        if self.measure != "auto":
            return tf.constant(self.measure == "learned")
        return as_float(self.repeats[0] + 1) < _RARELY * as_float(self.repeats[1])

    def _distance(self, now: Experience, inverse: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The embedding's length under the inverse of the episode's covariance, which it joins."""
        prior = tf.broadcast_to(np.eye(_EMBEDDING) / _RIDGE, inverse.shape)
        inverse = select(now.starts_run | (inverse[:, 0, 0] == 0), prior, inverse)
        point = tf.cast(self.model(self._features(now, after=True)), tf.float64)
        solved = tf.reduce_sum(inverse * point[:, None], axis=2)
        square = tf.reduce_sum(point * solved, axis=1)
        joined = inverse - solved[:, :, None] * solved[:, None] / (1 + square[:, None, None])
        return as_float(tf.math.log1p(tf.maximum(square, 0.0))), joined

    def _train(self, batch: Experience) -> None:
        spaces, action = self.level.agent.spaces, flatten_rows(batch.action)
        start, end = (self._features(batch, after) for after in (False, True))
        counts = spaces.choice_counts

        def loss_fn(model: Any) -> tuple[tf.Tensor, None]:
            *logits, numbers = tf.split(model(start, end), [*counts, spaces.number_count], axis=1)
            loss = tf.reduce_sum(tf.square(numbers - action[:, len(counts) :]), axis=1)
            for index, each in enumerate(logits):
                chosen = tf.one_hot(as_count(action[:, index]), counts[index])
                loss -= tf.reduce_sum(chosen * tf.nn.log_softmax(each), axis=1)
            return tf.reduce_mean(loss), None

        self.model.minimize(loss_fn)

    def _features(self, batch: Experience, after: bool) -> Features:
        if after:
            return self.level.features(batch.next_observation, batch.target, batch.next_achieved)
        return self.level.features(batch.observation, batch.target, batch.achieved)


class InverseModel(Float32Layer):
    """One observation to its embedding, or two to the action between them."""

    def __init__(self, example: Features, outputs: int) -> None:
        super().__init__()
        self.embedding = Perceptron(example, (_HIDDEN, _EMBEDDING))
        self.head: keras.Layer = QuickFCNet([_HIDDEN, outputs], "relu")
        self(example, example)

    def call(self, start: Features, end: Features | None = None) -> tf.Tensor:
        points = [self.embedding(x) for x in (start, end) if x is not None]
        points = [x * tf.math.rsqrt(tf.reduce_mean(x**2, 1, keepdims=True) + 1e-6) for x in points]
        return points[0] if end is None else self.head(tf.concat(points, axis=1))


def _new_facts(
    known: tf.Tensor, is_first: tf.Tensor, before: Observation, after: Observation
) -> tuple[tf.Tensor, tf.Tensor]:
    """Adds the value of each element, or each cell of a grid, and counts those that were new.

    Moving things about makes endless new observations, but few new facts (Lipovetzky and Geffner,
    2012), so these lead on to things not yet seen.
    """
    at_start = _with_facts(tf.zeros_like(known), before)[0]
    return _with_facts(select(is_first, at_start, known), after)


def _with_facts(known: tf.Tensor, view: Observation) -> tuple[tf.Tensor, tf.Tensor]:
    codes = []
    for place, name in enumerate(sorted(view)):
        x = view[name]
        is_grid = x.shape.rank == 4
        cells = (
            tf.reshape(x, [x.shape[0], -1, x.shape[3]]) if is_grid else flatten_rows(x)[:, :, None]
        )
        if 0 < cells.shape[1] <= _MOST_FACTS:
            codes.append(_mixed(as_float(cells), _MOST_FACTS * place + np.arange(cells.shape[1])))
    if not codes:
        return known, tf.zeros(known.shape[:1])
    slots = (
        tf.concat(codes, axis=1) % _FACT_SLOTS + _FACT_SLOTS * np.arange(known.shape[0])[:, None]
    )
    flat = tf.reshape(known, [-1])
    new = tf.reduce_sum(as_float(~tf.gather(flat, slots)), axis=1)
    flat = tf.tensor_scatter_nd_update(flat, slots[..., None], tf.ones_like(slots, tf.bool))
    return tf.reshape(flat, known.shape), new


def _hash(view: Observation) -> tf.Tensor:
    """A number for each row, int64 [B], that is not negative and rarely the same for two views."""
    return _mixed(tf.concat([flatten_rows(view[name]) for name in sorted(view)], axis=1), 0)


def _mixed(x: tf.Tensor, salt: Any) -> tf.Tensor:
    """Hashes the last axis."""
    bits = as_count(tf.bitcast(x + 0.0, tf.int32))
    bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, 16))
    factors = np.random.default_rng(0).integers(2**62, size=bits.shape[-1]) | 1
    code = tf.reduce_sum(bits * factors, axis=-1) + salt  # It wraps around.
    for factor in (0x3F58476D1CE4E5B9, 0x14D049BB133111EB):
        code = tf.bitwise.bitwise_xor(code, tf.bitwise.right_shift(code, 31)) * factor
    return tf.bitwise.bitwise_and(tf.bitwise.right_shift(code, 8), 2**55 - 1)
