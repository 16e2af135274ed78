"""The six-state process of h-DQN (Kulkarni et al., 2016)."""

from typing import NamedTuple

import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import as_count, as_float
from tf_hrl.envs.tensor import TensorEnvironment

_FIRST, _START, _LAST = 1, 2, 6


class Walk(NamedTuple):
    """The state, and whether the last one has been visited."""

    place: tf.Tensor
    visited_last: tf.Tensor


class DecisionProcess(TensorEnvironment):
    """States 1 to 6, entered at 2. Reaching 1 ends it and pays 1 after a visit to 6, else 0.01.

    Action 0 goes left. Action 1 goes right, or stays at 6, half the time and left otherwise. The
    visit is not observed. The best mean return is 0.208.
    """

    max_frames = 1000

    def __init__(self) -> None:
        self.observation_space = spaces.Discrete(_LAST, start=_FIRST)
        self.action_space = spaces.Discrete(2)

    def reset(self, rows: int, rng: Rng) -> Walk:
        return Walk(tf.fill([rows], tf.constant(_START, tf.int64)), tf.zeros([rows], tf.bool))

    def observe(self, state: Walk) -> tf.Tensor:
        return state.place

    def step(self, state: Walk, action: tf.Tensor, rng: Rng) -> tuple[Walk, tf.Tensor, tf.Tensor]:
        goes_right = (action == 1) & rng.bernoulli(action.shape, 0.5)
        place = tf.minimum(state.place + 2 * as_count(goes_right) - 1, _LAST)
        walk, ends = Walk(place, state.visited_last | (place == _LAST)), place == _FIRST
        return walk, as_float(ends) * tf.where(walk.visited_last, 1.0, 0.01), ends

    def info(self, state: Walk) -> dict[str, tf.Tensor]:
        return {"is_success": state.visited_last & (state.place == _FIRST)}
