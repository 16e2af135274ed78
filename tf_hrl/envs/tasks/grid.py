"""The moves of the grid tasks."""

import numpy as np
import tensorflow as tf

from tf_hrl.core.random import Rng

MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]], np.int64)


def draw_moves(action: tf.Tensor, slip: float, rng: Rng) -> tf.Tensor:
    """Each action's (x, y) step or, with the chance `slip`, one of the three others."""
    other = (action + 1 + rng.integers(action.shape, len(MOVES) - 1)) % len(MOVES)
    return tf.gather(MOVES, tf.where(rng.bernoulli(action.shape, slip), other, action))
