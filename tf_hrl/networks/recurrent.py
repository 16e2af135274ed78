"""An encoder that remembers."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_hrl.core.histories import LAST_ACTION, Encoded, RecurrentFeatures, Sequences, Successors
from tf_hrl.core.layers import Float32Layer
from tf_hrl.core.tensors import batch_size_of
from tf_hrl.core.transitions import Features
from tf_hrl.networks.cells import Cell
from tf_hrl.networks.encoder import Encoder
from tf_hrl.networks.heads import QuickFCNet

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
