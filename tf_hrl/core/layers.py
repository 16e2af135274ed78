"""The base of the library's Keras layers, which the user's Keras settings do not reach."""

from typing import Any

import keras

from tf_hrl.core.errors import UsageError


def check_backend() -> None:
    """Refuses a Keras that does not run on TensorFlow."""
    if (backend := keras.backend.backend()) != "tensorflow":
        raise UsageError(
            f"Keras is using its {backend} backend, but tf_hrl needs TensorFlow's. Set the "
            "environment variable KERAS_BACKEND=tensorflow before Keras is imported."
        )


class Float32Layer(keras.layers.Layer):
    """A layer in float32, whatever `floatx` and the global precision policy say."""

    def __init__(self, **kwargs: Any) -> None:
        check_backend()
        super().__init__(**{"dtype": "float32"} | kwargs)
