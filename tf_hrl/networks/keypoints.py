"""A torso for pictures in which what matters is where things are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.layers import Float32Layer

_LEAST_MASS = 0.01  # so that an empty map gives the picture's centre


class Keypoints(Float32Layer):
    """The centres of mass of `count` maps, each a learned ReLU of a pixel's colour: [B, 2 * count].

    It is the spatial softmax (Finn et al., 2016) without its convolutions, and so is cheap enough
    for a CPU. It suits a fixed camera, and objects that differ in colour.
    """

    def __init__(self, count: int = 12) -> None:
        super().__init__()
        self.count = check_count("Keypoints.count", count)

    def build(self, input_shape: Sequence[int]) -> None:
        if len(input_shape) != 4:
            raise UsageError("Keypoints needs a picture as the observation, or as one entry of it.")
        height, width, channels = input_shape[1:]
        self.kernel = self.add_weight((channels, self.count), "glorot_uniform")
        x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(1, -1, height))
        self._moments: Any = np.stack([x, y, np.ones_like(x)]).reshape(3, -1).astype(np.float32)

    def call(self, picture: tf.Tensor) -> tf.Tensor:
        pixels = self._moments.shape[1]
        # A channel at a time, since XLA is slow at products over so short an axis.
        channels = tf.unstack(tf.reshape(picture / 255, [-1, 1, pixels, picture.shape[3]]), axis=3)
        maps = tf.nn.relu(sum(x * self.kernel.value[i, :, None] for i, x in enumerate(channels)))
        sums = tf.matmul(tf.reshape(maps, [-1, pixels]), self._moments, transpose_b=True)
        return tf.reshape(sums[:, :2] / (sums[:, 2:] + _LEAST_MASS), [-1, 2 * self.count])
