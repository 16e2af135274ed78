"""Takes features apart into the entries of the observation, and puts some together again."""

import math
from collections.abc import Iterable, Mapping, Sequence

import tensorflow as tf

from tf_hrl.core.tensors import batch_size_of, flatten_rows
from tf_hrl.core.transitions import FeatureEntry, Features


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
