"""Recorded experience beside a level's own, behind the interface by which batches are read."""

import numpy as np
import tensorflow as tf

from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest, select
from tf_hrl.memory.memory import Experience, Memory, Position


class MixedMemory:
    """The rows of `recorded`, and then those of `own`. A `share` of each sample is recorded.

    It is not `Stateful`: what was recorded is made again from the dataset, and never saved.
    """

    def __init__(self, own: "Replay", recorded: Memory, share: float) -> None:
        self.recorded, self._share, self._rows = recorded, share, recorded.ring.rows
        self._memories = [recorded] if share == 1 else [recorded, own]

    @property
    def size_in_bytes(self) -> int:
        """As for `Memory`, like the methods."""
        return sum(memory.size_in_bytes for memory in self._memories)

    def counts(self) -> tf.Tensor:
        return tf.concat([memory.counts() for memory in self._memories], axis=0)

    def sizes(self) -> tf.Tensor:
        return tf.concat([memory.sizes() for memory in self._memories], axis=0)

    def is_recorded(self, count: int) -> np.ndarray:
        """Which of a sample's `count` positions are recorded ones."""
        return np.arange(count) < max(round(self._share * count), 1)

    def sample(self, rng: Rng, count: int) -> Position:
        if self._share == 1:
            return self.recorded.sample(rng, count)
        recorded = int(self.is_recorded(count).sum())
        first, own = (
            self.recorded.sample(rng, recorded),
            self._memories[1].sample(rng, count - recorded),
        )
        rows = tf.concat([first.row, own.row + self._rows], axis=0)
        return Position(rows, tf.concat([first.number, own.number], axis=0))

    def read(self, position: Position) -> Experience:
        return self._from_either("read", position)

    def run_end(self, position: Position) -> tf.Tensor:
        return self._from_either("run_end", position)

    def _from_either(self, method: str, position: Position) -> Nest:
        if self._share == 1:
            return getattr(self.recorded, method)(position)
        row, number = position
        rows = tf.minimum(row, self._rows - 1), tf.maximum(row - self._rows, 0)
        both = (
            getattr(x, method)(Position(r, number))
            for x, r in zip(self._memories, rows, strict=True)
        )
        return select(row < self._rows, *both)


Replay = Memory | MixedMemory
