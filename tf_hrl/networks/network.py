"""A Keras layer whose parameters are one flat vector."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from tf_hrl.core.variables import Stateful
from tf_hrl.networks.adam import Adam
from tf_hrl.tf_util import GetFlat, copy, flat_grad, numel, var_shape
from tf_hrl.xla.fusion import LARGE, optimization_barrier


class Network(Stateful):
    """Runs and trains `layer` from one variable, with Adam and an optional target copy.

    One vector makes the optimiser's step and the target's update single operations. The layer's
    own variables supply only the initial values. `example` is a call's arguments, to build it.
    Without a `learning_rate` the network stays as it was initialised.
    """

    def __init__(
        self,
        layer: keras.layers.Layer,
        *example: Any,
        learning_rate: float | None = None,
        target: bool = False,
        **adam_options: Any,
    ) -> None:
        layer(*example)
        self._run = partial(_call_with, layer)
        self._shapes = [var_shape(weight) for weight in layer.weights]
        self._sizes = [numel(weight) for weight in layer.weights]
        self.weights = tf.Variable(GetFlat(layer.weights)(), trainable=False)
        if target:
            self.target_weights = tf.Variable(self.weights, trainable=False)
        if learning_rate is not None:
            self.optimizer = Adam(sum(self._sizes), learning_rate, **adam_options)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """The layer's output under the current weights."""
        return self._run(self.unflatten(self.weights), *inputs, **options)

    def target(self, *inputs: Any, **options: Any) -> Any:
        """The layer's output under the target weights."""
        return self._run(self.unflatten(self.target_weights), *inputs, **options)

    def minimize(self, loss_fn: Callable[[Any], tuple[tf.Tensor, Any]]) -> tuple[tf.Tensor, Any]:
        """Takes one step on `loss_fn(network)`, which returns the loss and anything else."""
        pieces = tf.split(self.weights, self._sizes)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(pieces)
            loss, extra = loss_fn(partial(self._run, self._shape(pieces)))
        self.optimizer.step(self.weights, flat_grad(loss, pieces, tape=tape))
        return loss, extra

    def update_target(self, rate: Any = 1.0) -> None:
        """Moves the target weights this share of the way to the current ones."""
        if isinstance(rate, float) and rate == 1.0:
            copy([self.weights], [self.target_weights])
        else:
            self.target_weights.assign((1 - rate) * self.target_weights + rate * self.weights)

    def unflatten(self, vector: Any) -> list[tf.Tensor]:
        """Cuts a vector into the shapes of the layer's weights."""
        return self._shape(tf.split(vector, self._sizes))

    def _shape(self, pieces: Iterable[tf.Tensor]) -> list[tf.Tensor]:
        if sum(self._sizes) >= LARGE:
            # Merged with their neighbours, the cuts make XLA copy all the weights, and the join of
            # the gradients goes element by element on several threads.
            pieces = map(optimization_barrier, pieces)
        return [tf.reshape(x, shape) for x, shape in zip(pieces, self._shapes, strict=True)]


def _call_with(layer: Any, values: list[tf.Tensor], *inputs: Any, **options: Any) -> Any:
    with keras.StatelessScope(list(zip(layer.weights, values, strict=True))):
        return layer.call(*inputs, **options)
