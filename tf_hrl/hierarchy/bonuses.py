"""Learners that add to a level's reward: a bonus for new places, and a cost on the state."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from tf_hrl.core.checks import check_indices, check_positive, check_range, check_vector
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import find_leaf
from tf_hrl.core.tensors import as_count, as_float
from tf_hrl.core.variables import counter
from tf_hrl.hierarchy.directives import size_of
from tf_hrl.hierarchy.learner import Learner, Level
from tf_hrl.memory.memory import Experience
from tf_hrl.memory.windows import Window

_SLOTS = 65_521  # a prime, so that the hash uses them all


class CountBonus(Learner):
    """Pays a manager for a turn that ends in a cell where few turns have ended.

    The cells are a grid over the goal space of the level below. The bonus follows the counts as
    they are when an action is replayed, so it fades on old actions too (Tang et al., 2017).

    Args:
        scale: The bonus for a new cell, in the units of the task's reward.
        cell_size: The width of a cell, in the goal's units. By default a quarter of the range
            of the directives, or 1 under a `GoalList`.
        half_life: The visits to a cell after which its bonus has halved.
    """

    name = "bonus"
    needs_below = True

    def __init__(
        self, scale: float = 1.0, cell_size: float | None = None, half_life: float = 50
    ) -> None:
        self.scale = check_range("CountBonus.scale", scale)
        self.cell_size = cell_size
        if cell_size is not None:
            check_positive("CountBonus.cell_size", cell_size, 1e30)
        self.half_life = check_positive("CountBonus.half_life", half_life, 1e30)

    def build(self, level: Level) -> None:
        super().build(level)
        assert level.below is not None
        goals, self._below = level.below.in_action_space, level.below
        if not (goals.has_places or goals.takes_any_point):
            raise UsageError(
                f"CountBonus counts places in the goal space of {level.below.name}, which has "
                "none. Give that level a GoalSpace, or take CountBonus out of learners."
            )
        is_box = goals.takes_any_point
        self._cell = self.cell_size or ((goals.space.high - goals.space.low) / 4 if is_box else 1.0)
        self.visits = counter(_SLOTS)
        self._multipliers = np.random.RandomState(0).randint(1, _SLOTS, goals.size).astype(np.int64)

    def observe(self, experience: Experience, mask: tf.Tensor) -> dict[str, tf.Tensor]:
        if self._below.moves_points:
            raise UsageError(
                f"CountBonus cannot count places while the goal space of {self._below.name} is "
                "being learned, since they move. Load that level frozen, or give it a GoalSpace."
            )
        slot = self._slot(experience)
        self.visits.scatter_nd_add(slot[:, None], as_count(mask))
        # The table is large, and on most steps no turn ends.
        cells = partial(tf.math.count_nonzero, self.visits)
        return {"cells": tf.cond(tf.reduce_any(mask), cells, partial(tf.zeros, [], tf.int64))}

    def rescore(self, window: Window) -> Window:
        experience = window.experience
        visits = as_float(tf.gather(self.visits, self._slot(experience)))
        bonus = self.scale * 0.5 ** (visits / self.half_life)
        return window._replace(experience=experience._replace(reward=experience.reward + bonus))

    def _slot(self, experience: Experience) -> tf.Tensor:
        cell = as_count(tf.floor(experience.below.next_achieved / self._cell))
        return tf.reduce_sum(cell % _SLOTS * self._multipliers, axis=-1) % _SLOTS


class StateCost(Learner):
    """Charges each action `weight` times the squares of some elements of the observation after it.

    It tells a worker what its goals leave out, such as to stay level or to move gently.

    Args:
        indices: The elements that should stay near 0, before any filter.
        weight: One number, or one for each element. The cost is added before the reward filters.
        key: The entry of a nested observation ('a/b' when deeper). By default the main entry.
    """

    name = "state_cost"

    def __init__(
        self, indices: Sequence[int], weight: float | Sequence[float] = 1.0, key: str | None = None
    ) -> None:
        if len(indices) == 0:
            raise UsageError("StateCost.indices is empty. List the elements to charge for.")
        self.indices, self.key = indices, key
        self.weight = check_vector("StateCost.weight", weight, len(indices))
        check_range("StateCost.weight", float(self.weight.min()))

    def build(self, level: Level) -> None:
        super().build(level)
        env = level.real_environment
        self._entry = find_leaf(env.observation_space, self.key, "StateCost.key")
        self._held = self.hold_unfiltered({self._entry})
        size = size_of([env.leaves[self._entry]])
        check_indices("StateCost.indices", self.indices, size)
        self._elements = np.array(self.indices) % size

    def rescore(self, window: Window) -> Window:
        experience = window.experience
        entry = self._held(experience.next_observation)[self._entry]
        state = as_float(tf.reshape(entry, [*experience.reward.shape, -1]))
        cost = tf.reduce_sum(self.weight * tf.square(tf.gather(state, self._elements, axis=2)), 2)
        return window._replace(experience=experience._replace(reward=experience.reward - cost))
