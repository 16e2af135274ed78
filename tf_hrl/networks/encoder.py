"""Takes features apart by key, and turns them into one vector."""

import math
from collections.abc import Iterable, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tf_hrl.core.layers import Float32Layer, standardize
from tf_hrl.core.tensors import as_float, batch_size_of, flatten_rows
from tf_hrl.core.transitions import FeatureEntry, Features
from tf_hrl.tf_util import xavier_initializer
from tf_hrl.xla.kernels import product


def split_entries(
    features: Features, entries: Sequence[FeatureEntry]
) -> dict[FeatureEntry, tf.Tensor]:
    """Each entry's array in its own shape. `entries` are all that `features` hold, in order."""
    arrays, images, start = {}, iter(features.images), 0
    for entry in entries:
        if entry.is_image:
            arrays[entry] = next(images)
            continue
        end = start + math.prod(entry.shape)
        arrays[entry], start = tf.reshape(features.vector[:, start:end], [-1, *entry.shape]), end
    return arrays


def join_entries(
    arrays: Mapping[FeatureEntry, tf.Tensor], entries: Iterable[FeatureEntry]
) -> Features:
    """Features that hold only `entries`."""
    chosen = {entry: arrays[entry] for entry in entries}
    columns = [flatten_rows(x) for entry, x in chosen.items() if not entry.is_image]
    vector = tf.concat(columns, axis=1) if columns else tf.zeros([batch_size_of(arrays), 0])
    return Features(vector, tuple(x for entry, x in chosen.items() if entry.is_image))


# (filters, kernel, stride). The first stack is DQN's (Mnih et al., 2015); it needs 36 pixels.
_LARGE_IMAGE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_IMAGE = ((16, 3, 1), (32, 3, 2))
_LARGE_FROM_PIXELS = 36
_CODES, _CELL_WIDTH, _GRID_WIDTH = 256, 8, 64


class Cells(Float32Layer):
    """Codes, [B, height, width, channels], to [B, n]: embeddings, and a normalised dense layer."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.table = self.add_weight(
            (shape[-1], _CODES, _CELL_WIDTH),
            keras.initializers.RandomNormal(stddev=shape[-1] ** -0.5),
        )
        inputs = shape[1] * shape[2] * _CELL_WIDTH
        self.kernel = self.add_weight((inputs, _GRID_WIDTH), xavier_initializer)
        self.bias = self.add_weight((_GRID_WIDTH,), "zeros")

    def call(self, codes: tf.Tensor) -> tf.Tensor:
        rows = tf.cast(codes, tf.int32) + np.arange(codes.shape[-1], dtype=np.int32) * _CODES
        cells = tf.reduce_sum(tf.gather(tf.reshape(self.table, [-1, _CELL_WIDTH]), rows), axis=3)
        return tf.nn.relu(standardize(product(flatten_rows(cells), self.kernel.value)) + self.bias)


class Encoder(Float32Layer):
    """Joins the vector with a convolutional torso's output for each image, or a grid's cells."""

    def __init__(self, example: Features) -> None:
        super().__init__()
        self.torsos = [
            _torso(min(image.shape[1:3])) if image.dtype == tf.uint8 else [Cells()]
            for image in example.images
        ]

    def call(self, features: Features) -> tf.Tensor:
        parts = [features.vector] if features.vector.shape[1] else []
        for torso, image in zip(self.torsos, features.images, strict=True):
            x = as_float(image) / 255.0 if image.dtype == tf.uint8 else image
            for convolution in torso:
                x = convolution(x)
            parts.append(flatten_rows(x))
        return tf.concat(parts, axis=1)


def encoder_widths(observation: Features) -> tuple[int, int]:
    """For one row of these specs, the floats in an `Encoder`'s output and in all its layers."""
    output = total = observation.vector.shape[0]
    for image in observation.images:
        shape = (1, *image.shape)
        total += math.prod(shape)
        if image.dtype != tf.uint8:
            total, shape = total + math.prod(shape) * _CELL_WIDTH, (1, _GRID_WIDTH)
        for convolution in _torso(min(image.shape[:2])) if image.dtype == tf.uint8 else ():
            shape = convolution.compute_output_shape(shape)
            total += math.prod(shape)
        output += math.prod(shape)
    return output, total


def _torso(pixels: int) -> list[keras.layers.Layer]:
    large = pixels >= _LARGE_FROM_PIXELS
    return [
        keras.layers.Conv2D(
            *shape,
            padding="valid" if large else "same",
            activation="relu",
            kernel_initializer=xavier_initializer,
            data_format="channels_last",
            dtype="float32",
        )
        for shape in (_LARGE_IMAGE if large else _SMALL_IMAGE)
    ]
