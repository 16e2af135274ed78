"""What all filters share."""

import inspect
from typing import Any, Self

import keras


class Filter(keras.layers.Layer):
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
