"""How a level discounts an action by the time that it took."""

import tensorflow as tf

from tf_hrl.core.tensors import Nest, as_float
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.hierarchy.stepping import turns_vary


class Discounting:
    """The agent's `discount` is that of a full action: the product of the step limits below.

    Where turns vary, each step discounts by an equal root of it, within the turn too. Where only
    an episode's end cuts a turn short, a turn's rewards are a plain sum, and a short one discounts
    in proportion. Either way, a reward that is paid on every step is worth the same whatever the
    lengths of the turns.

    Attributes:
        counts_steps: Whether the level discounts by time. If not, `steps` below is ().
        by_step: Whether turns vary, so that each step discounts.
        largest: The discount of the shortest action that is not cut off.
    """

    def __init__(self, level: LevelManager) -> None:
        learns = level.agent is not None and level.agent.learns
        self.counts_steps = learns and level.below is not None and level.parameters.discount_by_time
        self.by_step = self.counts_steps and turns_vary(level)
        self._full = level.agent.discount if learns else 1.0
        self._full_length = 1
        while level.below is not None:
            level = level.below
            self._full_length *= level.steps_limit or 1
        self.largest = self._full ** (1 / self._full_length) if self.by_step else self._full

    @property
    def horizon(self) -> float:
        """What a reward of 1 on every environment step is worth, or 0 if that has no limit."""
        steps = 1 if self.by_step else self._full_length
        return steps / (1 - self.largest) if self.largest < 1 else 0.0

    def add(self, total: Nest, reward: Nest, steps: Nest) -> tf.Tensor:
        """Adds the reward of a step to the `total` of the action's `steps` before it."""
        return total + (as_float(self._power(steps)) * reward if self.by_step else reward)

    def duration(self, steps: Nest) -> tf.Tensor | float:
        """Gives what a reward on each of `steps` steps is worth, as a share of a full action's."""
        if not self.counts_steps:
            return 1.0
        if self.by_step and self._full < 1:
            return as_float((1 - self._power(self._known(steps))) / (1 - self._full))
        steps = self._known(steps)
        return tf.where(steps == self._full_length, 1.0, as_float(steps) / self._full_length)

    def discount(self, steps: Nest) -> tf.Tensor | float:
        """Gives the weight of the value that follows an action of `steps` steps."""
        if self.by_step:
            return as_float(self._power(self._known(steps)))
        return self._full + (1 - self._full) * (1 - self.duration(steps))

    def exact(self, steps: Nest) -> tf.Tensor:
        """Gives `discount` in float64. Centred rewards would magnify the rounding of float32."""
        if self.by_step:
            return self._power(self._known(steps))
        share = tf.cast(self.duration(steps), tf.float64)
        return 1 - tf.constant(1 - self._full, tf.float64) * share

    def _power(self, steps: tf.Tensor) -> tf.Tensor:
        # One step's discount can be too near to 1 for float32.
        return tf.constant(self.largest, tf.float64) ** tf.cast(steps, tf.float64)

    def _known(self, steps: tf.Tensor) -> tf.Tensor:
        """Replay from formats 1 and 2 has 0, and summed each action as a full one."""
        return tf.where(steps > 0, steps, self._full_length)
