"""Count-based exploration for a manager (Strehl and Littman, 2008; Tang et al., 2017)."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tf_hrl.core.checks import check_positive, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import as_count, as_float
from tf_hrl.core.variables import counter
from tf_hrl.hierarchy.goals import GoalSpace
from tf_hrl.hierarchy.learner import Learner
from tf_hrl.memory.memory import Experience
from tf_hrl.memory.windows import Window

if TYPE_CHECKING:
    from tf_hrl.hierarchy.level import LevelManager

_SLOTS = 65_521  # a prime, so that the hash uses them all


class CountBonus(Learner):
    """Pays a manager for a turn that ends in a cell where few turns have ended.

    The cells are a grid over the goal space of the level below. The bonus follows the counts as
    they are when an action is replayed, so it fades on old actions too.

    Args:
        scale: The bonus for a new cell, in the units of the task's reward.
        cell_size: The width of a cell, in the goal's units.
        half_life: The visits to a cell after which its bonus has halved.
    """

    name = "bonus"
    needs_below = True

    def __init__(self, scale: float = 1.0, cell_size: float = 1.0, half_life: float = 50) -> None:
        self.scale = check_range("CountBonus.scale", scale)
        self.cell_size = check_positive("CountBonus.cell_size", cell_size, 1e30)
        self.half_life = check_positive("CountBonus.half_life", half_life, 1e30)

    def build(self, level: "LevelManager") -> None:
        super().build(level)
        goals = level.environment.in_action_space
        if not isinstance(goals, GoalSpace):
            raise UsageError(
                f"CountBonus counts places in the goal space of {level.environment.name}, which "
                "has none. Give that level a GoalSpace, or take CountBonus out of learners."
            )
        self.visits = counter(_SLOTS)
        self._multipliers = np.random.RandomState(0).randint(1, _SLOTS, goals.size).astype(np.int64)

    def observe(self, experience: Experience, mask: tf.Tensor) -> dict[str, tf.Tensor]:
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
        cell = as_count(tf.floor(experience.below.next_achieved / self.cell_size))
        return tf.reduce_sum(cell % _SLOTS * self._multipliers, axis=-1) % _SLOTS
