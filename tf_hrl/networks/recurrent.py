"""An encoder that remembers, and its cells."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_hrl.core.layers import Float32Layer
from tf_hrl.core.resources import check_fits
from tf_hrl.core.tensors import batch_size_of
from tf_hrl.core.transitions import (
    LAST_ACTION,
    Encoded,
    Features,
    RecurrentFeatures,
    Sequences,
    Successors,
)
from tf_hrl.networks.encoder import Encoder
from tf_hrl.networks.heads import QuickFCNet
from tf_hrl.tf_util import xavier_initializer


class Cell(Float32Layer):
    """A cell whose inputs are projected for all steps at once, outside the loop over time.

    Keras's cells project inside the loop, and its RNN layers cannot restart a row in a sequence.
    The state is [B, state_size], and the output is the first `size` columns of that.
    """

    gates: int
    state_parts: int

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.size, self.state_size, width = size, self.state_parts * size, self.gates * size
        check_fits(
            4 * (inputs + size) * width, f"A cell of {size:,} units", "Lower Recurrence.size."
        )
        self.kernel = self.add_weight((inputs, width), xavier_initializer)
        self.recurrent_kernel = self.add_weight((size, width), "orthogonal")
        self.bias = self.add_weight((width,), "zeros")
        self.built = True

    def step(self, x: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        """The state after the inputs [B, n]."""
        return self._advance(self._project(x), state, self.recurrent_kernel.value)

    def unroll(
        self, x: tf.Tensor, stored: tf.Tensor, fresh: tf.Tensor, state: tf.Tensor
    ) -> tf.Tensor:
        """The state after each step from `state`. `x`, `stored` and the result are [T * B, n].

        Where `fresh`, [T, B], a step begins from its `stored` state, and not from the step before.
        """
        kernel = self.recurrent_kernel.value

        def advance(state: tf.Tensor, step: tuple[tf.Tensor, ...]) -> tf.Tensor:
            projected, stored, fresh = step
            return self._advance(projected, tf.where(fresh, stored, state), kernel)

        steps = tuple(tf.reshape(x, [*fresh.shape, -1]) for x in (self._project(x), stored, fresh))
        return tf.reshape(tf.scan(advance, steps, state), [-1, self.state_size])

    def _project(self, x: tf.Tensor) -> tf.Tensor:
        return tf.matmul(x, self.kernel.value) + self.bias.value

    def _advance(self, projected: tf.Tensor, state: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError


class GRU(Cell):
    """Cho et al. (2014), with the reset gate applied after the product, as in Keras."""

    gates, state_parts = 3, 1

    def _advance(self, projected: tf.Tensor, state: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        x, h = tf.split(projected, 3, axis=1), tf.split(tf.matmul(state, kernel), 3, axis=1)
        keep, reset = tf.sigmoid(x[0] + h[0]), tf.sigmoid(x[1] + h[1])
        return keep * state + (1 - keep) * tf.tanh(x[2] + reset * h[2])


class LSTM(Cell):
    """Hochreiter and Schmidhuber (1997), with a forget gate that starts mostly open."""

    gates, state_parts = 4, 2

    def _advance(self, projected: tf.Tensor, state: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        output, memory = tf.split(state, 2, axis=1)
        write, keep, new, read = tf.split(projected + tf.matmul(output, kernel), 4, axis=1)
        memory = tf.sigmoid(keep + 1) * memory + tf.sigmoid(write) * tf.tanh(new)
        return tf.concat([tf.sigmoid(read) * tf.tanh(memory), memory], axis=1)


CELLS: dict[str, type[Cell]] = {"gru": GRU, "lstm": LSTM}


State = dict[str, tf.Tensor]


class RecurrentEncoder(Float32Layer):
    """Runs a cell over an encoder's output and the last action, and gives both outputs joined.

    Features without a context are taken for the first step of an episode.

    Args:
        key: The name of its cell's state.
        encoder: The layer before the cell.
        cell: Its input is as wide as its output.
        split: Takes features apart into what `encoder` sees, and any goal that goes past the cell.
        encode_action: Takes the agent's actions to float columns.
        example, example_action: One row of each.
    """

    def __init__(
        self,
        key: str,
        encoder: keras.Layer,
        cell: Cell,
        split: Callable[[Features], tuple[Features, Features | None]],
        encode_action: Callable[[tf.Tensor], tf.Tensor],
        example: Features,
        example_action: tf.Tensor,
    ) -> None:
        super().__init__()
        self.key, self._split, self._encode_action = key, split, encode_action
        self.encoder, self.embedding, self.cell = encoder, QuickFCNet([cell.size], None), cell
        goal = split(example)[1]
        self.goal_encoder = None if goal is None else Encoder(goal)
        self._action_size = encode_action(example_action).shape[1]
        self._first_step(example)
        self.built = True

    def call(self, features: Any) -> tf.Tensor:
        if not isinstance(features, RecurrentFeatures):
            return self._first_step(features)
        present, context = features
        if isinstance(context, Encoded):
            return context.outputs[self.key]
        if isinstance(context, Sequences):
            return self._along(present, context)
        return self._after(present, context)

    def step(self, features: Features, state: State) -> tuple[tf.Tensor, tf.Tensor]:
        """The output, and the cell's next state."""
        encoded, x = self._inputs(features, state[LAST_ACTION])
        following = self.cell.step(x, state[self.key])
        return self._output(features, encoded, following), following

    def _first_step(self, features: Features) -> tf.Tensor:
        rows = batch_size_of(features.vector)
        sizes = {self.key: self.cell.state_size, LAST_ACTION: self._action_size}
        return self.step(features, {key: tf.zeros([rows, n]) for key, n in sizes.items()})[0]

    def _along(self, features: Features, sequences: Sequences) -> tf.Tensor:
        (state, fresh, burn_in), count = sequences, sequences.fresh.shape[1]
        stored, actions = state[self.key], state[LAST_ACTION]
        start, skipped = stored[:count], stored.shape[0] - features.vector.shape[0]
        if skipped:
            _, x = self._inputs(burn_in, actions[:skipped], training=False)
            burnt = self.cell.unroll(x, stored[:skipped], fresh[: skipped // count], start)
            start = tf.stop_gradient(burnt[-count:])
        encoded, x = self._inputs(features, actions[skipped:])
        states = self.cell.unroll(x, stored[skipped:], fresh[skipped // count :], start)
        return self._output(features, encoded, states)

    def _after(self, features: Features, successors: Successors) -> tf.Tensor:
        state, fresh, observation, action, step = successors
        _, x = self._inputs(observation, state[LAST_ACTION])
        states = self.cell.unroll(x, state[self.key], fresh, state[self.key][: fresh.shape[1]])
        last_action = self._encode_action(tf.gather(action, step))
        return self.step(features, {self.key: tf.gather(states, step), LAST_ACTION: last_action})[0]

    def _inputs(
        self, features: Features, last_action: tf.Tensor, **options: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The encoder's output, and the cell's input."""
        encoded = self.encoder(self._split(features)[0], **options)
        return encoded, tf.nn.relu(self.embedding(tf.concat([encoded, last_action], axis=1)))

    def _output(self, features: Features, encoded: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        parts = [encoded, state[:, : self.cell.size]]
        if self.goal_encoder is not None:
            parts.append(self.goal_encoder(self._split(features)[1]))
        return tf.concat(parts, axis=1)
