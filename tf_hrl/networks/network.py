"""A Keras layer whose parameters are one flat vector."""

import zlib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import declare_columns, lay_out
from tf_hrl.core.random import Rng
from tf_hrl.core.resources import check_fits
from tf_hrl.core.tensors import as_float
from tf_hrl.core.variables import Stateful, named_variables
from tf_hrl.networks.adam import Adam
from tf_hrl.tf_util import copy, flat_grad, numel, var_shape
from tf_hrl.xla.keras_layers import drawing_from, repair_layers, sublayers
from tf_hrl.xla.kernels import LARGE, optimization_barrier, speed_up_convolutions

_OUTSIDE_TRAINING = (
    " when `training` is false, so acting, evaluation and the export would not be one policy. Have "
    "it do so only if its argument `training` is true. For a memory, use the agent's `recurrence`."
)


class Network(Stateful):
    """Runs and trains `layer` from one variable, with Adam and an optional target copy.

    One vector makes the optimiser's step and the target's update single operations. The layer's
    own variables supply only the initial values. `example` is a call's arguments, to build it.
    Without a `learning_rate` the network stays as it was initialised.

    Within `minimize` the layer runs as Keras's `fit` would run it: in training mode, with its
    regularisers and constraints, and with its frozen weights left alone. Any other call is
    inference.
    """

    def __init__(
        self,
        layer: keras.layers.Layer,
        *example: Any,
        learning_rate: float | Callable[[], tf.Tensor] | None = None,
        target: bool = False,
        **adam_options: Any,
    ) -> None:
        check_keras_layer(layer, "A Network needs")
        repair_layers(layer)
        self._objection = _objection_to(layer, example)  # A stored policy still opens and acts.
        speed_up_convolutions(layer)
        self._run = partial(_infer, layer)
        self._scope = partial(_scope, layer)
        self._shapes = [var_shape(weight) for weight in layer.weights]
        self._sizes = [numel(weight) for weight in layer.weights]
        copies = 1 + target + 3 * (learning_rate is not None)  # Adam's two, and the gradient
        what = f"A network of {sum(self._sizes):,} weights"
        check_fits(4 * copies * sum(self._sizes), what, "Use smaller layers.")
        self.weights = tf.Variable(_join(layer.weights), trainable=False)
        # For draws without a seed of their own. The initial weights follow the run's seed.
        unseeded = keras.random.SeedGenerator(zlib.crc32(self.weights.numpy().tobytes()) >> 1)
        self._seeds = [int(x.numpy()[0]) for x in _seed_states(layer, unseeded)]
        self._begin_update = partial(_Update, layer, unseeded)
        if target:
            self.target_weights = tf.Variable(self.weights, trainable=False)
        if learning_rate is not None:
            self.optimizer = Adam(sum(self._sizes), learning_rate, **adam_options)
        columns = lay_out((str(i), shape, "float32") for i, shape in enumerate(self._shapes))
        for variable in named_variables(self).values():
            if variable.shape == self.weights.shape:  # the target and Adam's moments too
                declare_columns(variable, columns)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """The layer's output under the current weights."""
        return self._run(self.unflatten(self.weights), *inputs, **options)

    def in_use(self) -> AbstractContextManager[Any]:
        """A context in which any part of the layer can be run, under the current weights."""
        return self._scope(self.unflatten(self.weights))

    def target(self, *inputs: Any, **options: Any) -> Any:
        """The layer's output under the target weights."""
        return self._run(self.unflatten(self.target_weights), *inputs, **options)

    def minimize(self, loss_fn: Callable[[Any], tuple[tf.Tensor, Any]]) -> tuple[tf.Tensor, Any]:
        """Takes one step on `loss_fn(network)`, which returns the loss and anything else."""
        if self._objection:
            raise UsageError(self._objection)
        pieces = tf.split(self.weights, self._sizes)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(pieces)
            rngs = [Rng(seed, self.optimizer.steps) for seed in self._seeds]
            update = self._begin_update(self._shape(pieces), rngs)
            loss, extra = loss_fn(update)
            total = sum(update.penalties, loss)
        trained = [pieces[index] for index in update.trainable]
        gradient = flat_grad(total, trained, tape=tape)
        if len(trained) < len(pieces):
            parts = tf.split(gradient, [self._sizes[index] for index in update.trainable])
            given = dict(zip(update.trainable, parts, strict=True))
            gradient = _join(given.get(i, tf.zeros([n])) for i, n in enumerate(self._sizes))
        self.optimizer.step(self.weights, gradient)
        if update.assigned or update.constraints:
            values = self.unflatten(self.weights)
            for index, value in update.assigned.items():
                # A layer may overwrite a trainable weight, as spectral normalisation does.
                step = values[index] - tf.reshape(pieces[index], value.shape)
                values[index] = as_float(value) + step
            for index, constraint in update.constraints.items():
                values[index] = constraint(values[index])
            self.weights.assign(_join(values))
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


class _Update:
    """The layer in training mode, as one loss calls it. Weights go by their place in the layer."""

    def __init__(
        self,
        layer: keras.Layer,
        unseeded: keras.random.SeedGenerator,
        values: list[tf.Tensor],
        rngs: list[Rng],
    ) -> None:
        self._layer, self._unseeded, self._values, self._rngs = layer, unseeded, values, rngs
        ids = set(map(id, layer.trainable_weights))
        self.trainable = {i: weight for i, weight in enumerate(layer.weights) if id(weight) in ids}
        trainable = self.trainable.items()
        self.constraints = {i: w.constraint for i, w in trainable if w.constraint is not None}
        self.penalties = [w.regularizer(values[i]) for i, w in trainable if w.regularizer]
        self.assigned: dict[int, tf.Tensor] = {}  # by the layer itself

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        layer = self._layer
        state = [(w, self.assigned.get(i, self._values[i])) for i, w in enumerate(layer.weights)]
        for seed, rng in zip(_seed_states(layer, self._unseeded), self._rngs, strict=True):
            state.append((seed, tf.cast(rng.integers([2], 2**30), seed.dtype)))
        with (
            keras.StatelessScope(state, collect_losses=True) as scope,
            drawing_from(self._unseeded),
        ):
            before = list(map(scope.get_current_value, layer.weights))
            output = layer(*inputs, **{"training": True} | options)
        for index, value in enumerate(map(scope.get_current_value, layer.weights)):
            if value is not before[index]:
                self.assigned[index] = value if index in self.trainable else tf.stop_gradient(value)
        self.penalties += [as_float(tf.reduce_sum(x)) for x in scope.losses]
        return _in_float32(output)


def check_keras_layer(layer: object, demand: str) -> None:
    """Refuses anything but a layer of Keras 3. The message begins with `demand`."""
    if not isinstance(layer, keras.Layer):
        is_old = any(kind.__module__.startswith("tf_keras") for kind in type(layer).__mro__)
        hint = " That is Keras 2, so write `import keras` in place of `tf.keras`." if is_old else ""
        raise UsageError(f"{demand} a Keras layer or model, not {layer!r}.{hint}")


def _objection_to(layer: keras.Layer, example: tuple[Any, ...]) -> str | None:
    """Builds the layer, and says why it cannot be trained into one policy, if so."""
    unseeded = keras.random.SeedGenerator(0)
    with drawing_from(unseeded):
        first = layer(*example, training=False)
        with keras.StatelessScope() as scope:
            second = layer(*example, training=False)
    for each in reversed(sublayers(layer)):  # inner layers first
        named = f"The layer {each.name!r}"
        if each.compute_dtype == "float16" and each.trainable_weights:
            return (
                f"{named} computes in float16, in which small gradients vanish. Use the policy "
                "'mixed_bfloat16' or 'float32'."
            )
        if isinstance(each, keras.layers.Discretization) and each.num_bins is not None:
            return (
                f"{named} keeps its adapted bins outside its weights, so they cannot be saved. "
                "Give it bin_boundaries."
            )
        if any(scope.get_current_value(x) is not None for x in each.variables):
            return f"{named} draws random numbers or changes its state{_OUTSIDE_TRAINING}"
    pairs = zip(*(tf.nest.flatten(_in_float32(x)) for x in (first, second)), strict=True)
    repeats = all(a is None or np.allclose(a, b, 1e-3, 1e-5, equal_nan=True) for a, b in pairs)
    if not repeats or scope.get_current_value(unseeded.state) is not None:
        return f"One of the network's layers draws random numbers{_OUTSIDE_TRAINING}"
    return None


def _seed_states(layer: keras.Layer, unseeded: keras.random.SeedGenerator) -> list[keras.Variable]:
    weights = set(map(id, layer.weights))
    return [*(x for x in layer.variables if id(x) not in weights), unseeded.state]


def _scope(layer: Any, values: list[tf.Tensor]) -> keras.StatelessScope:
    return keras.StatelessScope(list(zip(layer.weights, values, strict=True)))


def _infer(layer: Any, values: list[tf.Tensor], *inputs: Any, **options: Any) -> Any:
    with _scope(layer, values):
        return _in_float32(layer(*inputs, **{"training": False} | options))


def _in_float32(output: Any) -> Any:
    """A user's layer computes in whatever type Keras is set to, but agents do not."""
    return tf.nest.map_structure(
        lambda x: as_float(x) if tf.is_tensor(x) and x.dtype.is_floating else x, output
    )


def _join(values: Iterable[Any]) -> tf.Tensor:
    pieces = [tf.reshape(as_float(tf.convert_to_tensor(x)), [-1]) for x in values]
    return tf.concat(pieces, axis=0) if pieces else tf.zeros([0])
