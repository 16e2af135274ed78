"""A maze whose target only its first observation shows."""

import gin
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.random import Rng
from tf_hrl.envs import TensorEnvironment

STEM, ARM = 6, 2
_MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]], np.int64)
State = tuple[tf.Tensor, tf.Tensor, tf.Tensor]  # the cell, the target's side, and the time


@gin.configurable
class CueMaze(TensorEnvironment):
    """A T, entered at its foot. The end of either arm ends the episode, and one of them pays 1.

    The observation is x, y and a cue: 1 for left or 2 for right on the first step, and then 0.
    """

    observation_space = spaces.MultiDiscrete([2 * ARM + 1, STEM + 1, 3])
    action_space = spaces.Discrete(len(_MOVES))
    max_frames = 50

    def reset(self, rows: int, rng: Rng) -> State:
        foot = tf.constant([[ARM, 0]] * rows, tf.int64)
        return foot, rng.integers([rows], 2), tf.zeros([rows], tf.int64)

    def observe(self, state: State) -> tf.Tensor:
        cell, side, time = state
        return tf.concat([cell, (tf.cast(time == 0, tf.int64) * (side + 1))[:, None]], axis=1)

    def step(self, state: State, action: tf.Tensor, rng: Rng) -> tuple[State, tf.Tensor, tf.Tensor]:
        cell, side, time = state
        x, y = tf.unstack(moved := cell + tf.gather(_MOVES, action), axis=1)
        is_free = (y == STEM) | ((x == ARM) & (y >= 0) & (y < STEM))
        state = tf.where(is_free[:, None], moved, cell), side, time + 1
        reward = tf.cast(self.info(state)["is_success"], tf.float32)
        return state, reward, tf.abs(state[0][:, 0] - ARM) == ARM

    def info(self, state: State) -> dict[str, tf.Tensor]:
        cell, side, _ = state
        return {"is_success": cell[:, 0] == 2 * ARM * side}
