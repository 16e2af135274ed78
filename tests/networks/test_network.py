from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.agents.batches import CONTINUOUS, DISCRETE, batch, features
from tf_hrl.agents import BootstrappedDQNAgent, DQNAgent, SACAgent
from tf_hrl.core.random import Rng
from tf_hrl.core.transitions import Features
from tf_hrl.networks import Network
from tf_hrl.networks.adam import Adam
from tf_hrl.networks.encoder import Encoder
from tf_hrl.networks.heads import Ensemble
from tf_hrl.tf_util import FCNet

X = Rng(0).normal([5, 3])


def test_adam_follows_the_papers_algorithm():
    weights, adam = tf.Variable([1.0, -2.0]), Adam(2, 0.1, beta_2=0.99, epsilon=0.01)
    wanted, mean, square = np.array([1.0, -2.0]), 0, 0
    for t in range(1, 6):
        adam.step(weights, 2 * weights)
        mean, square = 0.9 * mean + 0.1 * 2 * wanted, 0.99 * square + 0.01 * (2 * wanted) ** 2
        wanted -= 0.1 * mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.99**t)) + 0.01)
    np.testing.assert_allclose(weights, wanted, rtol=1e-5)


def test_a_long_gradient_is_scaled_down():
    adam = Adam(2, 0.1, max_gradient_norm=1.0)
    adam.step(tf.Variable([0.0, 0.0]), tf.constant([30.0, 40.0]))
    np.testing.assert_allclose(10 * adam.mean, [0.6, 0.8], rtol=1e-5)


def test_a_network_starts_as_its_layer_and_its_target_waits_to_be_updated():
    layer = FCNet([4, 1], "tanh")
    network = Network(layer, X, learning_rate=0.01, target=True)
    np.testing.assert_array_equal(network(X), layer(X))
    losses = [network.minimize(lambda f: (tf.reduce_sum((f(X) - 9) ** 2), None))[0] for _ in "ab"]
    assert losses[1] < losses[0]
    np.testing.assert_array_equal(network.target(X), layer(X))
    network.update_target()
    np.testing.assert_array_equal(network.target(X), network(X))


def test_an_ensemble_equals_its_members_one_by_one_each_with_xaviers_scale():
    keras.utils.set_random_seed(0)
    ensemble = Ensemble(4, [200, 2])
    together = ensemble(X).numpy()
    hidden, output = (kernel.numpy() for kernel in ensemble.kernels)
    for member in range(4):
        alone = np.maximum(X.numpy() @ hidden[member], 0) @ output[member]
        np.testing.assert_allclose(together[member], alone, atol=1e-5)
    np.testing.assert_allclose(ensemble(X, first_only=True), together[0], atol=1e-5)
    assert np.abs(hidden).max() == pytest.approx(np.sqrt(6 / 203), rel=0.01)


@pytest.mark.parametrize(("side", "width"), [(84, 7 * 7 * 64), (36, 64), (5, 3 * 3 * 32)])
def test_images_pass_through_a_torso_that_fits_them(side, width):
    features = Features(X, (tf.ones([5, side, side, 2], tf.uint8),))
    encoded = Encoder(features)(features)
    assert encoded.shape == (5, 3 + width)
    np.testing.assert_array_equal(encoded[:, :3], X)


@pytest.mark.parametrize("first_only", [False, True])
def test_layer_norm_standardises_each_members_hidden_layer(first_only):
    x, layer = Rng(0).normal([5, 3]), Ensemble(2, (4, 1), normalized=1)
    layer(x)
    layer.set_weights([Rng(i).normal(w.shape).numpy() for i, w in enumerate(layer.weights)])
    kernel, last_kernel, bias, last_bias, scale, offset = layer.get_weights()
    hidden = x.numpy() @ kernel + bias
    hidden = (hidden - hidden.mean(2, keepdims=True)) / hidden.std(2, keepdims=True)
    wanted = np.maximum(hidden * scale + offset, 0) @ last_kernel + last_bias
    wanted = wanted[0] if first_only else wanted
    np.testing.assert_allclose(layer(x, first_only=first_only), wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "spaces"),
    [
        (SACAgent, CONTINUOUS),
        (DQNAgent, DISCRETE),
        (partial(BootstrappedDQNAgent, separate_networks=True), DISCRETE),
    ],
)
def test_with_layer_norm_q_does_not_grow_with_the_input(kind, spaces):
    agent, action = kind(spaces, hidden_sizes=[8], layer_norm=True), batch(spaces).action
    far, farther = (agent.critic_net(Features(x * features(8).vector), action) for x in (1e5, 1e8))
    np.testing.assert_allclose(far, farther, atol=1e-3)
