"""Deep sea, from bsuite (Osband et al., 2020)."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_count
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import as_count, as_float
from tf_hrl.envs.tensor import TensorEnvironment

_COST_OF_THE_WAY = 0.01


class Diver(NamedTuple):
    """A cell of the grid."""

    row: tf.Tensor
    column: tf.Tensor


class DeepSea(TensorEnvironment):
    """A diver sinks one row a step. Only going right every time pays 1, and each right costs.

    Which action means right is a fixed coin toss in each cell. An episode is a `bad_episode` if it
    goes left while on the diagonal. The best return is 0.99.
    """

    def __init__(self, size: int = 20, mapping_seed: int = 42) -> None:
        self.size = self.max_frames = check_count("size", size)
        coins = np.random.RandomState(mapping_seed).binomial(1, 0.5, self.size**2)
        self._right_action = coins.astype(np.int64)
        self.observation_space = spaces.Box(0.0, 1.0, (self.size, self.size))
        self.action_space = spaces.Discrete(2)

    def reset(self, rows: int, rng: Rng) -> Diver:
        return Diver(tf.zeros([rows], tf.int64), tf.zeros([rows], tf.int64))

    def observe(self, state: Diver) -> tf.Tensor:
        return tf.reshape(tf.one_hot(self._cell(state), self.size**2), [-1, self.size, self.size])

    def step(self, state: Diver, action: tf.Tensor, rng: Rng) -> tuple[Diver, tf.Tensor, tf.Tensor]:
        goes_right = action == tf.gather(self._right_action, self._cell(state))
        prize = as_float(state.column == self.size - 1)
        reward = as_float(goes_right) * (prize - _COST_OF_THE_WAY / self.size)
        # The column is not clamped on the right, so the last state still shows a perfect dive.
        moved = Diver(state.row + 1, tf.maximum(state.column + 2 * as_count(goes_right) - 1, 0))
        return moved, reward, moved.row == self.size

    def info(self, state: Diver) -> dict[str, tf.Tensor]:
        return {"is_success": state.column == self.size, "bad_episode": state.column < state.row}

    def _cell(self, state: Diver) -> tf.Tensor:
        return state.row * self.size + state.column
