"""The interface for whatever learns at a level besides its agent."""

from typing import TYPE_CHECKING

import tensorflow as tf

from tf_hrl.core.random import Rng
from tf_hrl.hierarchy.parts import LevelPart
from tf_hrl.memory.memory import Experience
from tf_hrl.memory.windows import Window

if TYPE_CHECKING:
    from tf_hrl.hierarchy.level import LevelManager


class Learner(LevelPart):
    """Learns from a level's experience: counts, a model, a representation or a reward.

    A subclass writes any of `observe`, `learn` and `rescore`, and pays only for those. Each level
    has its own copy, whose variables are saved with that level. With several workers, every copy
    observes all their actions, and float32 variables are averaged whenever the workers meet.
    """

    window_length = 1  # consecutive actions in each sample of `learn`
    batch_size = 256
    updates_per_step = 1.0  # calls of `learn` for each of the level's actions after heatup
    needs_below = False  # whether `Experience.below` tells of the lower turn, and of its path

    @property
    def name(self) -> str:
        """What its metrics begin with."""
        return type(self).__name__.lower()

    def build(self, level: "LevelManager") -> None:
        """Takes the finished level and makes variables. Raises UsageError if it does not fit."""
        self.level = level

    def observe(self, experience: Experience, mask: tf.Tensor) -> dict[str, tf.Tensor] | None:
        """Sees each completed action once, in the rows where `mask` is true. May give metrics."""
        return None

    def learn(self, window: Window, rng: Rng) -> dict[str, tf.Tensor] | None:
        """Takes one update on replayed actions, as they were stored. May give scalar metrics."""
        return None

    def rescore(self, window: Window) -> Window:
        """The agent's batch, relabelled and scored, with other rewards or terminal flags."""
        return window

    def defines(self, method: str) -> bool:
        """Whether its class has written one of the methods above."""
        return getattr(type(self), method) is not getattr(Learner, method)
