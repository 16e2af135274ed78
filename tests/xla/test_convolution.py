from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import compiled
from tf_hrl.networks.network import Network
from tf_hrl.xla.kernels import convolution


def with_gradients(convolve, x, kernel):
    with tf.GradientTape() as tape:
        tape.watch([x, kernel])
        y = convolve(x, kernel)
    return y, *tape.gradient(y, [x, kernel], Rng(1).normal(y.shape))


@pytest.mark.parametrize("padding", ["VALID", "SAME"])
@pytest.mark.parametrize(
    ("image", "window", "strides"),
    [((9, 12), (4, 3), (2, 1)), ((11, 8), (1, 4), (3, 4))],
    ids=["overlapping", "with gaps"],
)
def test_the_gradients_are_tensorflows(image, window, strides, padding):
    x, kernel = Rng(0).normal([2, *image, 3]), Rng(2).normal([*window, 3, 5])
    options = {"strides": strides, "padding": padding}
    program = compiled(partial(with_gradients, partial(convolution, **options)))
    expected = with_gradients(partial(tf.nn.conv2d, **options), x, kernel)
    for found, wanted in zip(program(x, kernel), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4, strict=True)


def test_every_convolution_of_a_networks_update_has_the_fast_order_of_axes():
    layers = [keras.layers.Conv2D(4, 3, 2), keras.layers.Conv2D(4, 3, padding="same")]
    x = tf.ones([2, 9, 9, 3])
    network = Network(keras.Sequential(layers), x, learning_rate=0.1)
    update = compiled(lambda x: network.minimize(lambda run: (tf.reduce_sum(run(x) ** 2), ()))[0])
    text = update.experimental_get_compiler_ir(x)()
    assert text.count("dim_labels=") == text.count("dim_labels=b01f_01io->b01f") >= 5
