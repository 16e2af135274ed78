"""Settings that follow a Keras schedule over the environment steps of a run."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule as Schedule

from tf_hrl.core.checks import check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import as_float


class Clock:
    """The environment steps so far. Training sets it before each use, so it is not saved."""

    def __init__(self) -> None:
        self._steps = tf.Variable(tf.constant(0, tf.int64), trainable=False)

    def set(self, steps: tf.Tensor) -> None:
        """Moves every schedule that follows this clock to `steps`."""
        self._steps.assign(steps, read_value=False)

    def follow(
        self, name: str, schedule: Schedule, low: float, high: float
    ) -> Callable[[], tf.Tensor]:
        """A function that gives the schedule's present value, which must begin in [low, high]."""
        if isinstance(first := getattr(schedule, "initial_learning_rate", None), int):
            raise UsageError(
                f"The schedule of {name} begins at the whole number {first}, so Keras would round "
                f"its other values. Write {first}.0."
            )
        start = float(schedule(tf.constant(0, tf.int64)))
        check_range(f"The first value of {name}", start, low, high)
        return lambda: as_float(schedule(self._steps.read_value()))


def current(setting: Any) -> Any:
    """Returns the present value of what `Agent.scheduled` gave: a number, or a scalar tensor."""
    return setting() if callable(setting) else setting
