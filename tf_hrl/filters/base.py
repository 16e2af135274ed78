"""What all filters share."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.layers import Float32Layer

ROUNDING = 2.0**-22  # float32 values that differ by less than this share may be the same number


def as_double(x: tf.Tensor) -> tf.Tensor:
    """`x` as float64, in which filters keep their statistics."""
    return tf.cast(x, tf.float64)


class Filter(Float32Layer):
    """A layer that a level copies before use, so that one config can serve many levels."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        constructor: Any = cls.__init__
        if hasattr(constructor, "__wrapped__"):  # Keras cannot see through gin's decorator
            constructor.__signature__ = inspect.signature(constructor)
        instance = super().__new__(cls, *args, **kwargs)
        # Past Keras's attribute tracking, which would wrap the lists among them.
        object.__setattr__(instance, "_arguments", (args, kwargs))
        return instance

    def __init__(self) -> None:
        super().__init__(autocast=False)

    def fresh_copy(self) -> Self:
        """A new filter with the same settings and no history."""
        args, kwargs = self._arguments
        return type(self)(*args, **kwargs)


def check_kinds(setting: str, filters: Sequence[object], kinds: tuple[type, ...]) -> None:
    """Refuses a list of filters that holds anything but instances of `kinds`."""
    for item in filters:
        if not isinstance(item, kinds):
            raise UsageError(
                f"{setting} takes instances of {' or '.join(kind.__name__ for kind in kinds)}, "
                f"not {item!r}. In gin, end a filter's name with ()."
            )
