"""Checks inside the exported graph, since TensorFlow Serving checks only names and types."""

import re
from collections.abc import Mapping, Sequence

import tensorflow as tf

_FAILURE = re.compile(r"assertion failed: \[tf_hrl: (.*?)\] \[([^\]]*)\]")


def check_shapes(inputs: Mapping[str, tf.Tensor]) -> tf.Operation:
    """Fails unless the inputs have their declared shapes and equally many rows."""
    declared = [size for x in inputs.values() for size in x.shape]
    is_rows = tf.constant([int(size is None) for size in declared])
    actual = tf.concat([tf.shape(x) for x in inputs.values()], 0)
    expected = tf.constant([size or 0 for size in declared]) + is_rows * actual[0]
    shapes = ", ".join(f"{name} {x.shape}".replace("None", "rows") for name, x in inputs.items())
    message = f"tf_hrl: The shapes must be {shapes}. End to end, they are"
    return tf.Assert(tf.reduce_all(actual == expected), [message, actual], len(declared))


def check_mask(name: str, mask: tf.Tensor, choices: Sequence[int]) -> tf.Operation:
    """Fails if a row's mask allows no action."""
    empty = tf.cast(_is_empty(mask, choices), tf.int32)
    message = f"tf_hrl: {name} must allow an action, and allows none in row"
    return tf.Assert(tf.reduce_sum(empty) == 0, [message, tf.argmax(empty, output_type=tf.int32)])


def allow_all_if_empty(mask: tf.Tensor, choices: Sequence[int]) -> tf.Tensor:
    """For callers that also ask where no action is taken, as on an episode's last observation."""
    empty = tf.reshape(_is_empty(mask, choices), [-1] + [1] * (mask.shape.rank - 1))
    return tf.where(empty, tf.ones_like(mask), mask)


def failed_check(error: tf.errors.OpError) -> str | None:
    """The message of the check that raised `error`, if one did."""
    found = _FAILURE.search(error.message)
    return found and f"{found[1]} {found[2]}."


def _is_empty(mask: tf.Tensor, choices: Sequence[int]) -> tf.Tensor:
    flags = tf.reshape(tf.cast(mask, tf.float32), [-1, sum(choices)]) != 0
    allowed = [tf.reduce_any(element, axis=1) for element in tf.split(flags, list(choices), 1)]
    return ~tf.reduce_all(allowed, axis=0)
