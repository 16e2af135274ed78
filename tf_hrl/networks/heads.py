"""The networks of the built-in agents. Each begins with the `encoder` given, or an `Encoder`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import keras
import tensorflow as tf

from tf_hrl.core.layers import Float32Layer, standardize
from tf_hrl.core.transitions import Features
from tf_hrl.networks.encoder import Encoder
from tf_hrl.tf_util import FCNet, xavier_initializer
from tf_hrl.xla.kernels import LARGE, optimization_barrier, product

_ADVANTAGE_SCALE = 0.3  # Choices start nearly level, and learn most through their common value.


class Ensemble(Float32Layer):
    """`members` independent ReLU networks on the same input: [B, n] to [members, B, sizes[-1]].

    The first `normalized` layers end in layer normalisation (Ba, Kiros and Hinton, 2016).
    """

    def __init__(self, members: int, sizes: Sequence[int], normalized: int = 0) -> None:
        super().__init__()
        self.members, self.sizes, self.normalized = members, tuple(sizes), normalized

    def build(self, input_shape: Sequence[int]) -> None:
        shapes = list(pairwise((input_shape[-1], *self.sizes)))
        self.kernels = [self.add_weight((self.members, *s), self._xavier_each) for s in shapes]
        self.biases = [self.add_weight((self.members, 1, s[1]), "zeros") for s in shapes]
        rows = [(self.members, 1, size) for size in self.sizes[: self.normalized]]
        self.scales = [self.add_weight(row, "ones") for row in rows]
        self.offsets = [self.add_weight(row, "zeros") for row in rows]

    def call(self, x: tf.Tensor, first_only: bool = False) -> tf.Tensor:
        """With `first_only`, computes just member 0, and gives [B, sizes[-1]]."""
        if not first_only and self.members == 1:
            x = x[None]
        elif not first_only and self.members * (x.shape[0] or 0) * self.sizes[0] >= LARGE:
            # On a shared input XLA takes one wide product, and then has to transpose the result.
            x = optimization_barrier(
                tf.broadcast_to(optimization_barrier(x), [self.members, *x.shape])
            )

        def read(weights: Sequence[Any], depth: int) -> tf.Tensor:
            return weights[depth].value[0] if first_only else weights[depth].value

        for depth in range(len(self.sizes)):
            kernel, bias = read(self.kernels, depth), read(self.biases, depth)
            x = product(tf.nn.relu(x) if depth else x, kernel) + bias
            if depth < self.normalized:
                x = standardize(x) * read(self.scales, depth) + read(self.offsets, depth)
        return x

    @staticmethod
    def _xavier_each(shape: Sequence[int], dtype: Any = None) -> tf.Tensor:
        # Given the whole shape, Xavier would count the members into the fans.
        return tf.stack([xavier_initializer(shape[1:], dtype) for _ in range(shape[0])])


class QuickFCNet(FCNet, Float32Layer):
    """`FCNet` on `product`, whose barriers the public layer keeps out of users' graphs."""

    _product = staticmethod(product)


class Perceptron(Float32Layer):
    """Features to [B, sizes[-1]]. `output_scale` below 1 starts the outputs near zero."""

    def __init__(
        self,
        example: Features,
        sizes: Sequence[int],
        activation: str = "relu",
        output_scale: float = 1.0,
        encoder: keras.Layer | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.dense = encoder or Encoder(example), QuickFCNet(list(sizes), activation)
        self(example)
        kernel = self.dense.weights[-2]
        kernel.assign(kernel * output_scale)

    def call(self, features: Features) -> tf.Tensor:
        return self.dense(self.encoder(features))


class Critics(Float32Layer):
    """Features and a continuous action to each critic's Q: [count, B]."""

    def __init__(
        self,
        example: Features,
        count: int,
        hidden: Sequence[int],
        encoder: keras.Layer | None = None,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = encoder or Encoder(example)
        self.ensemble = Ensemble(count, (*hidden, 1), layer_norm * len(hidden))

    def call(self, features: Features, action: tf.Tensor, first_only: bool = False) -> tf.Tensor:
        x = tf.concat([self.encoder(features), action], axis=1)
        return tf.squeeze(self.ensemble(x, first_only=first_only), axis=-1)


class ChoiceCritics(Float32Layer):
    """Features and `M` sets of numbers, [B, M, n], to each critic's Q: [count, B, M, choices]."""

    def __init__(
        self,
        example: Features,
        count: int,
        hidden: Sequence[int],
        choices: int,
        encoder: keras.Layer | None = None,
    ) -> None:
        super().__init__()
        self.encoder = encoder or Encoder(example)
        self.ensemble = Ensemble(count, (*hidden, 1 + choices), len(hidden))

    def call(self, features: Features, numbers: tf.Tensor) -> tf.Tensor:
        x, (_, passes, size) = self.encoder(features), numbers.shape
        if size:
            x = tf.concat([tf.tile(x[:, None], [1, passes, 1]), numbers], axis=2)
        output = self.ensemble(tf.reshape(x, [-1, x.shape[-1]]))
        q = output[..., :1] + _ADVANTAGE_SCALE * output[..., 1:]
        return tf.reshape(q, [q.shape[0], -1, passes, q.shape[-1]])


class QHeads(Float32Layer):
    """Features to each head's Q for each action: [heads, B, actions].

    Each head's gradient into whatever the heads share is multiplied by 1 / heads.
    """

    def __init__(
        self,
        example: Features,
        heads: int,
        actions: int,
        hidden: Sequence[int],
        separate: bool,
        dueling: bool,
        encoder: keras.Layer | None = None,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.heads, self.dueling, self.outputs = heads, dueling, actions + dueling
        self.encoder = encoder or Encoder(example)
        shared, own = ((), hidden) if separate else (hidden, ())
        self.shared: Any = None
        if shared and layer_norm:
            self.shared = Ensemble(1, shared, normalized=len(shared))
        elif shared:
            self.shared = QuickFCNet(list(shared), "relu")
        self.ensemble = Ensemble(heads, (*own, self.outputs), layer_norm * len(own))

    def call(self, features: Features) -> tf.Tensor:
        x = self.encoder(features)
        if self.shared is not None:
            x = tf.nn.relu(self.shared(x))
            x = x[0] if isinstance(self.shared, Ensemble) else x
        if self.heads > 1 and (self.shared is not None or self.encoder.weights):
            x = scale_gradient(x, 1.0 / self.heads)
        q = self.ensemble(x)
        if not self.dueling:
            return q
        value, advantage = q[:, :, :1], q[:, :, 1:]
        return value + advantage - tf.reduce_mean(advantage, axis=2, keepdims=True)


class PolicyAndValue(Float32Layer):
    """Features to a policy's means or logits, its log deviation if it has one, and the value.

    Given just one encoder, the two share it.
    """

    def __init__(
        self,
        example: Features,
        outputs: int,
        hidden: Sequence[int],
        log_std: float | None,
        encoders: Sequence[keras.Layer | None] = (None, None),
    ) -> None:
        super().__init__()
        self.policy = Perceptron(example, (*hidden, outputs), "tanh", 0.01, encoders[0])
        self.is_shared = len(encoders) == 1
        if self.is_shared:
            example = Features(self.policy.encoder(example))
        own = None if self.is_shared else encoders[1]
        self.value = Perceptron(example, (*hidden, 1), "tanh", encoder=own)
        self.log_std: Any = None
        if log_std is not None:
            self.log_std = self.add_weight((outputs,), keras.initializers.Constant(log_std))

    def call(self, features: Features) -> tuple[tf.Tensor, tf.Tensor | None, tf.Tensor]:
        log_std = None if self.log_std is None else tf.identity(self.log_std.value)
        encoded = self.policy.encoder(features)
        value = self.value(Features(encoded) if self.is_shared else features)
        return self.policy.dense(encoded), log_std, value[:, 0]


def scale_gradient(x: tf.Tensor, factor: float) -> tf.Tensor:
    """`x` itself, with the gradient through it multiplied by `factor`."""
    held = tf.stop_gradient(x)
    return held + factor * (x - held)
