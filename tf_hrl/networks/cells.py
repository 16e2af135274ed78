"""Recurrent cells whose inputs are projected for all steps at once, outside the loop over time.

Keras's cells project inside the loop, and its RNN layers cannot restart a row within a sequence.
"""

import tensorflow as tf

from tf_hrl.core.layers import Float32Layer
from tf_hrl.core.resources import check_fits
from tf_hrl.tf_util import xavier_initializer


class Cell(Float32Layer):
    """Its state is [B, state_size], and its output the first `size` columns of that."""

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
