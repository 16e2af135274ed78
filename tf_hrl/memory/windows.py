"""Consecutive actions, read from a memory."""

from typing import NamedTuple

import tensorflow as tf

from tf_hrl.core.tensors import as_count
from tf_hrl.memory.memory import Experience, Position, Replay


class Window(NamedTuple):
    """`T` consecutive actions for each of `B` samples."""

    experience: Experience  # [B, T, ...]
    valid: tf.Tensor  # [B, T]: false past the end of the first action's turn, or of the memory

    @classmethod
    def of_single(cls, experience: Experience) -> "Window":
        """A batch of actions as windows of length 1."""
        spread = tf.nest.map_structure(lambda x: x[:, None], experience)
        return cls(spread, tf.ones_like(spread.terminal))

    def first(self) -> Experience:
        """Each window's first action, [B, ...]."""
        return tf.nest.map_structure(lambda x: x[:, 0], self.experience)


def read_window(memory: Replay, position: Position, length: int) -> Window:
    """The `length` actions from each position on."""
    samples, offsets = position.row.shape[0], tf.range(length, dtype=tf.int64)
    numbers, held = position.number[:, None] + offsets, tf.gather(memory.counts(), position.row)
    # Slots past the newest hold older actions, whose frames may be gone.
    read = tf.reshape(tf.minimum(numbers, held[:, None] - 1), [-1])
    experience = tf.nest.map_structure(
        lambda x: tf.reshape(x, [samples, length, *x.shape[1:]]),
        memory.read(Position(tf.repeat(position.row, length), read)),
    )
    turns_begun = tf.cumsum(as_count(experience.starts_run & (offsets > 0)), axis=1)
    return Window(experience, (numbers < held[:, None]) & (turns_begun == 0))


def sequence_steps(
    first: tf.Tensor, held: tf.Tensor, length: int, before: int = 0, after: int = 0
) -> tuple[tf.Tensor, tf.Tensor]:
    """Places among each row's `held` actions, and where they break off: both [T, B].

    They are `length` places from `first`, with `before` and `after` more. None needs a mask: a
    sequence moves back until it ends at the newest action, and repeats if there are too few.
    """
    offsets = tf.range(-before, length + after, dtype=tf.int64)[:, None]
    start = tf.maximum(tf.minimum(first, held - length), 0)
    places = tf.maximum(start + offsets, 0) % tf.maximum(held, 1)
    return places, (places == 0) | (offsets == -before)
