"""Coach's exploration chain."""

import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_count
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import as_float
from tf_hrl.envs.tensor import TensorEnvironment


class ExplorationChain(TensorEnvironment):
    """States in a row, entered at the second. Landing on the first pays 0.001, on the last 1.

    Action 0 goes left and 1 right. The default limit of `length + 7` steps makes the best return
    10. The observation has ones up to the state, or with `one_hot` only there.
    """

    def __init__(self, length: int = 20, one_hot: bool = False) -> None:
        self.length, self.one_hot = check_count("length", length, minimum=4), one_hot
        self.max_frames = self.length + 7
        self.observation_space = spaces.Box(0.0, 1.0, (self.length,))
        self.action_space = spaces.Discrete(2)

    def reset(self, rows: int, rng: Rng) -> tf.Tensor:
        return tf.ones([rows], tf.int64)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        places = tf.range(self.length, dtype=tf.int64)
        return as_float(places == state[:, None] if self.one_hot else places <= state[:, None])

    def step(
        self, state: tf.Tensor, action: tf.Tensor, rng: Rng
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        state = tf.clip_by_value(state + 2 * action - 1, 0, self.length - 1)
        reward = 0.001 * as_float(state == 0) + as_float(state == self.length - 1)
        return state, reward, tf.zeros_like(state, tf.bool)
