"""The base of the library's Keras layers, which the user's Keras settings do not reach."""

from typing import Any

import keras
import tensorflow as tf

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


def standardize(x: tf.Tensor) -> tf.Tensor:
    """Gives the last axis a mean of 0 and a variance of 1, as layer normalisation does."""
    centred = x - tf.reduce_mean(x, axis=-1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(centred**2, axis=-1, keepdims=True) + 1e-5)
