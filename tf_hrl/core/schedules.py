"""Settings that follow a Keras schedule over the environment steps of a run."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule as Schedule

from tf_hrl.core.checks import check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import as_float


class Clock:
    """The environment steps so far. Training replaces `read`, so no variable is needed here."""

    def __init__(self) -> None:
        self.read: Callable[[], tf.Tensor] = lambda: tf.constant(0, tf.int64)

    def follow(self, name: str, schedule: Schedule, low: float, high: float) -> Callable[[], Any]:
        """A function that gives the schedule's present value, which must begin in [low, high]."""
        if isinstance(first := getattr(schedule, "initial_learning_rate", None), int):
            raise UsageError(
                f"The schedule of {name} begins at the whole number {first}, so Keras would round "
                f"its other values. Write {first}.0."
            )
        start = float(schedule(tf.constant(0, tf.int64)))
        check_range(f"The first value of {name}", start, low, high)
        return lambda: as_float(schedule(self.read()))


def current(setting: Any) -> Any:
    """A constant itself, or the present value of what `Clock.follow` gave."""
    return setting() if callable(setting) else setting
