"""Adam on one flat vector."""

from collections.abc import Callable

import tensorflow as tf

from tf_hrl.core.schedules import current
from tf_hrl.core.tensors import as_float
from tf_hrl.core.variables import Stateful, counter

_BETA_1 = 0.9


class Adam(Stateful):
    """Kingma and Ba (2015). On a flat vector a step is three fused loops, whatever the network."""

    def __init__(
        self,
        size: int,
        learning_rate: float | Callable[[], tf.Tensor],
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        max_gradient_norm: float | None = None,
    ) -> None:
        self.learning_rate, self.beta_2, self.epsilon = learning_rate, beta_2, epsilon
        self.max_gradient_norm = max_gradient_norm
        self.mean = tf.Variable(tf.zeros([size]), trainable=False)
        self.square = tf.Variable(tf.zeros([size]), trainable=False)
        self.steps = counter()

    def step(self, weights: tf.Variable, gradient: tf.Tensor) -> None:
        """Moves `weights` down `gradient`."""
        if self.max_gradient_norm is not None:
            gradient = tf.clip_by_norm(gradient, self.max_gradient_norm)
        steps = as_float(self.steps.assign_add(1))
        mean = self.mean.assign(_BETA_1 * self.mean + (1 - _BETA_1) * gradient)
        square = self.square.assign(self.beta_2 * self.square + (1 - self.beta_2) * gradient**2)
        root = tf.sqrt(1 - self.beta_2**steps)
        rate = current(self.learning_rate) * root / (1 - _BETA_1**steps)
        weights.assign_sub(rate * mean / (tf.sqrt(square) + self.epsilon * root))
