"""One level's action filters, fitted to the space below it and joined up."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.actions import MixedActions, is_continuous
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import bounds, integer_bounds, is_integer_box, leaf_of, useful_bounds
from tf_hrl.core.tensors import flatten_rows, spec
from tf_hrl.core.variables import Stateful
from tf_hrl.filters.action import (
    MAX_CHOICES,
    ActionElements,
    ActionFilter,
    ActionRescale,
    ActionTable,
    IntegerRescale,
    MixedRescale,
)
from tf_hrl.filters.base import Filter, check_kinds


class OutputPipeline(Stateful):
    """Takes an agent's action to the space below. The first filter is the nearest to that space.

    It always ends so that the agent acts in a flat box of [-1, 1], picks an index from 0, picks one
    for each element, or has `MixedActions`. `choices` counts each element's values, if the agent
    may ask for an index or for one for each.
    """

    def __init__(
        self,
        space: spaces.Space,
        filters: Sequence[Filter],
        reading_version: int = 3,
        masked: bool = False,
        is_bottom: bool = False,
    ) -> None:
        check_kinds("output_filter", filters, (ActionFilter,))
        self._space, self._rounds = space, reading_version > 1 and is_integer_box(space)
        self.spec = output_spec(space, reading_version)
        self._limits = _float32_limits(space) if reading_version > 1 else None
        self.filters: list[Any] = []
        self.agent_space: Any = space
        self.choices: tuple[int, ...] = ()
        for template in filters:
            self._append(template.fresh_copy())
        self._given, self._inner_space = len(self.filters), self.agent_space
        if self.filters and isinstance(self.filters[-1], ActionRescale | ActionTable):
            return
        # Only a table can carry a mask through filters that it knows nothing about.
        is_mixed = isinstance(space, MixedActions)
        if reading_version > 1 and not (is_mixed or (masked and filters)):
            self.choices = _count_choices(self._inner_space)
        if isinstance(self._inner_space, spaces.Box):
            if is_bottom and reading_version > 2:  # A goal's box may be as wide as it likes.
                _check_tight(self._inner_space)
            self._append(ActionRescale())
        else:
            self._append(
                ActionElements() if math.prod(self.choices) > MAX_CHOICES else ActionTable()
            )

    def weaken(self, strength: float) -> None:
        """Has the agent's whole range stand for this share of it."""
        if not is_continuous(self.agent_space) or self.choices:
            raise UsageError("AgentParameters.strength is for continuous actions. Leave it out.")
        self._append(ActionRescale(-strength, strength))

    def __call__(self, action: tf.Tensor) -> tf.Tensor:
        for fitted in reversed(self.filters):
            action = fitted(action)
        if self._limits:
            action = tf.clip_by_value(action, *self._limits)
        if self._rounds and action.dtype.is_floating:
            action = tf.clip_by_value(tf.round(action), *bounds(self._space))
        return tf.cast(action, tf.int64) if self._rounds else action

    def inverse(self, output: tf.Tensor) -> tf.Tensor:
        """The agent's action that comes nearest to `output`."""
        if self._rounds:
            output = tf.cast(output, tf.float32)
        for fitted in self.filters:
            output = fitted.inverse(output)
        return output

    def end_in(self, agent_space: spaces.Space) -> None:
        """Changes the last filter for an agent that has taken up the `choices`."""
        if self.choices and agent_space != self.agent_space:
            self.filters, self.agent_space = self.filters[: self._given], self._inner_space
            is_index = isinstance(agent_space, spaces.Discrete)
            self._append(ActionTable() if is_index else ActionElements())

    def agent_mask(self, mask: tf.Tensor) -> tf.Tensor:
        """Which of the agent's choices the environment's mask allows: bool [B, n] to [B, choices].

        Where that is none, as it may be at an episode's end, all are allowed.
        """
        if isinstance(self.agent_space, spaces.MultiDiscrete | MixedActions):
            parts = _by_element(mask, _count_choices(self.agent_space))
            return tf.concat([_all_if_none(part) for part in parts], axis=1)
        if self._given or not isinstance(self._space, spaces.Discrete):
            mask = tf.reduce_all(tf.gather(mask, self._mask_columns(), axis=1), axis=2)
        return _all_if_none(mask)

    def mask_obstacles(self) -> list[str]:
        """The given filters' names, if under them a mask could leave the agent without a choice."""
        if isinstance(self.agent_space, MixedActions):
            return []
        if self._given and isinstance(self.agent_space, spaces.Discrete):
            reached = np.unique(self._mask_columns().numpy(), axis=0)
            if len(reached) == math.prod(_count_choices(self._space) or [0]):
                return []
        return [type(fitted).__name__ for fitted in self.filters[: self._given]]

    def describe(self) -> str:
        """How the agent's action becomes the one below, in words."""
        space = self.agent_space
        if isinstance(space, spaces.Discrete):
            steps = [f"one choice of {space.n:,}"]
        elif isinstance(space, spaces.MultiDiscrete):
            steps = [f"one choice for each of {space.nvec.size:,} elements"]
        elif isinstance(space, MixedActions):
            counts = " and ".join(f"a choice of {count:,}" for count in space.choices)
            steps = [f"{counts} with {space.numbers.shape[0]:,} continuous values"]
        else:
            steps = [f"{space.shape[0]:,} continuous {'values' if space.shape[0] > 1 else 'value'}"]
        steps += [type(fitted).__name__ for fitted in reversed(self.filters[: self._given])]
        if isinstance(space, spaces.Box):
            steps.append("rounded to whole numbers" if self._rounds else "scaled to the bounds")
        return ", ".join(steps)

    def _append(self, fitted: Any) -> None:
        if isinstance(self.agent_space, MixedActions):
            if type(fitted) is not ActionRescale:
                raise UsageError(
                    f"{type(fitted).__name__} cannot work on choices mixed with numbers. Take it "
                    "out of output_filter, and use PDQNAgent or PPOAgent."
                )
            fitted = MixedRescale(*fitted.given)
        if self._rounds and not self.filters and type(fitted) is ActionRescale:
            fitted = IntegerRescale(*fitted.given)
        self.agent_space = fitted.prepare(self.agent_space)
        self.filters.append(fitted)
        if type(fitted).__module__ == ActionFilter.__module__:
            # Keras names a layer's operations otherwise in the call that builds it, and a resumed
            # run would then not find its compiled program.
            fitted.build(None)

    def _mask_columns(self) -> tf.Tensor:
        """[choices, elements]: where the environment's mask has the values of each choice."""
        low, high = integer_bounds(self._space)
        counts = high - low + 1
        actions = self(tf.range(self.agent_space.n, dtype=tf.int64))
        return flatten_rows(actions, tf.int64) + (np.cumsum(counts) - counts - low)


def output_spec(space: spaces.Space, reading_version: int) -> tf.TensorSpec:
    """The shape and type of one action in `space`, as a level gives it."""
    leaf, is_rounded = leaf_of(space), reading_version > 1 and is_integer_box(space)
    return spec(*leaf.shape, dtype=tf.int64 if is_rounded else leaf.dtype)


def nearest_allowed(space: Any, action: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Moves each choice of a batch of actions that `mask` bars to the nearest allowed value."""
    is_mixed = isinstance(space, MixedActions)
    low, high = integer_bounds(space) if not is_mixed else (0, np.array(space.choices) - 1)
    # In floats and slices, for which TensorFlow Lite has operations.
    chosen = flatten_rows(action if is_mixed else flatten_rows(action, tf.int64) - low)
    nearest = []
    for index, allowed in enumerate(_by_element(mask, high - low + 1)):
        distance = abs(chosen[:, index, None] - np.arange(allowed.shape[1], dtype=np.float32))
        nearest.append(tf.argmin(tf.where(allowed, distance, np.inf), axis=1))
    moved = tf.cast(tf.stack(nearest, axis=1) + low, action.dtype)
    if is_mixed:
        return tf.concat([moved, action[:, len(nearest) :]], axis=1)
    return tf.reshape(moved, tf.shape(action))


def _by_element(mask: tf.Tensor, counts: Any) -> list[tf.Tensor]:
    return [mask[:, start:end] for start, end in pairwise(np.cumsum([0, *counts]).tolist())]


def _check_tight(space: spaces.Box) -> None:
    if not np.array_equal(bounds(space), useful_bounds(space)):
        raise UsageError(
            f"The bounds of the action space {space} seem only to mean 'large', and an agent would "
            "spread its actions over all of them. Begin output_filter with an ActionRescale whose "
            "`low` and `high` give the useful range, or with a plain one if the bounds are real."
        )


def _float32_limits(space: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """The last float32 values inside a float64 box, if rounding puts some bound outside it."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.float64):
        return None
    low, high = bounds(space)
    if (low >= space.low).all() and (high <= space.high).all():
        return None
    low = np.where(low < space.low, np.nextafter(low, high), low)
    return low, np.where(high > space.high, np.nextafter(high, low), high)


def _count_choices(space: Any) -> tuple[int, ...]:
    """How many values each element has, if they are whole numbers and few enough to list."""
    if isinstance(space, spaces.Box) and not is_integer_box(space):
        return getattr(space, "choices", ())
    low, high = (bound.tolist() for bound in integer_bounds(space))
    counts = tuple(b - a + 1 for a, b in zip(low, high, strict=True))
    return counts if min(counts) > 0 and sum(counts) <= MAX_CHOICES else ()


def _all_if_none(mask: tf.Tensor) -> tf.Tensor:
    return mask | ~tf.reduce_any(mask, axis=1, keepdims=True)
