"""Has Keras's layers compute one function of their weights. Check it at each upgrade of Keras."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import keras
import tensorflow as tf
from keras.src.backend.common import global_state

_GLOBAL_GENERATOR = "global_seed_generator"


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """The layer, and all that it holds at any depth."""
    return layer._flatten_layers()


@contextmanager
def drawing_from(generator: keras.random.SeedGenerator) -> Iterator[None]:
    """Has `keras.random` use `generator` meanwhile, for the draws that are given no seed."""
    usual = global_state.get_global_attribute(_GLOBAL_GENERATOR)
    global_state.set_global_attribute(_GLOBAL_GENERATOR, generator)
    try:
        yield
    finally:
        global_state.set_global_attribute(_GLOBAL_GENERATOR, usual)


def repair_layers(layer: keras.Layer) -> None:
    """Corrects the layers within `layer` that would act otherwise than they were trained."""
    for each in sublayers(layer):
        if isinstance(each, keras.layers.RandomCrop):
            each.call = partial(_crop, each)
        elif isinstance(each, keras.layers.Normalization):
            each.call = partial(_normalize, each)


def _crop(layer: keras.layers.RandomCrop, x: tf.Tensor, training: bool = True) -> tf.Tensor:
    """In inference Keras returns the whole image, which the layers after it do not fit."""
    if training:
        return type(layer).call(layer, x, training=True)
    centre = keras.layers.CenterCrop(
        layer.height, layer.width, layer.data_format, dtype=layer.dtype_policy
    )
    return centre(x)


def _normalize(layer: keras.layers.Normalization, x: tf.Tensor) -> tf.Tensor:
    """Keras computes from copies of the adapted weights, which a checkpoint does not restore."""
    layer.finalize_state()
    return type(layer).call(layer, x)
