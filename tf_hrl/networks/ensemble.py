"""Several dense networks computed as one batched product."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import tensorflow as tf

from tf_hrl.core.layers import Float32Layer
from tf_hrl.tf_util import xavier_initializer
from tf_hrl.xla.fusion import LARGE, optimization_barrier
from tf_hrl.xla.product import product

_EPSILON = 1e-5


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
        if not first_only and self.members * (x.shape[0] or 0) * self.sizes[0] >= LARGE:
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
                x = _standardize(x) * read(self.scales, depth) + read(self.offsets, depth)
        return x

    @staticmethod
    def _xavier_each(shape: Sequence[int], dtype: Any = None) -> tf.Tensor:
        # Given the whole shape, Xavier would count the members into the fans.
        return tf.stack([xavier_initializer(shape[1:], dtype) for _ in range(shape[0])])


def _standardize(x: tf.Tensor) -> tf.Tensor:
    centred = x - tf.reduce_mean(x, axis=-1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(centred**2, axis=-1, keepdims=True) + _EPSILON)
