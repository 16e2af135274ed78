"""A `Network` trains a user's Keras layer as Keras would, whatever Keras is set to."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tests.agents.batches import CONTINUOUS, DISCRETE, pieces
from tf_hrl.agents import BootstrappedDQNAgent, DQNAgent, PPOAgent, SACAgent, TD3Agent
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.transitions import Features
from tf_hrl.filters import ObservationNormalization
from tf_hrl.networks import Network
from tf_hrl.networks.heads import Critics, PolicyAndValue, QHeads
from tf_hrl.tf_util import FCNet

X = 2 + Rng(0).normal([64, 3])
layers = keras.layers


class Wrapped(keras.Layer):
    """Knows nothing of `training`, as many layers that hold others do not."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, x):
        return self.inner(x)


def fit_to_one(network):
    output = network(X)
    return tf.reduce_mean((output - 1) ** 2), output


def test_updates_equal_those_of_keras():
    def model():
        keras.utils.set_random_seed(0)
        bounded = {"kernel_regularizer": "l2", "kernel_constraint": keras.constraints.NonNeg()}
        stack = [
            layers.Dense(4, trainable=False),
            layers.BatchNormalization(momentum=0.5),
            layers.Dense(2, activity_regularizer="l1", **bounded),
        ]
        return keras.Sequential([keras.Input([3]), *stack])

    theirs, network = model(), Network(Wrapped(model()), X, learning_rate=0.1, epsilon=1e-7)
    frozen = pieces(network)[0]
    theirs.compile(keras.optimizers.Adam(0.1), "mse", run_eagerly=True)
    for _ in range(2):
        theirs.train_on_batch(X, tf.ones([64, 2]))
        network.minimize(fit_to_one)
    for ours, wanted in zip(pieces(network), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-3)
    np.testing.assert_array_equal(pieces(network)[0], frozen)
    np.testing.assert_allclose(network(X), theirs(X), atol=1e-2)


def test_dropout_is_on_in_updates_only_and_follows_the_step_count():
    network = Network(
        Wrapped(keras.Sequential([layers.Dense(8), layers.Dropout(0.5)])), X, learning_rate=0.01
    )

    def update():
        def loss_fn(layer):
            both = tf.stack([layer(X), layer(X)])
            return tf.reduce_mean(both**2), both == 0

        return network.minimize(loss_fn)[1]

    compiled = tf.function(update, jit_compile=True, autograph=False)
    dropped = np.concatenate([compiled(), compiled()]).reshape(4, -1)
    np.testing.assert_allclose(np.corrcoef(dropped), np.eye(4), atol=0.2)
    assert dropped.mean() == pytest.approx(0.5, abs=0.05)
    network.optimizer.steps.assign(1)
    np.testing.assert_array_equal(np.reshape(compiled(), [2, -1]), dropped[2:])
    assert np.all(network(X) != 0)


IMAGES = tf.tile(255 * Rng(1).uniform([1, 6, 6, 3]), [4, 1, 1, 1])


def updated_output(network, x):
    """What the layer gives in a compiled update."""

    def loss_fn(layer):
        output = layer(x)
        return tf.reduce_mean(output**2), output

    return tf.function(lambda: network.minimize(loss_fn)[1], jit_compile=True, autograph=False)


@pytest.mark.parametrize(
    ("make", "wanted"),
    [
        (layers.RandomFlip, IMAGES),
        (partial(layers.RandomBrightness, 0.5), IMAGES),
        (partial(layers.RandomContrast, 0.5), IMAGES),
        (partial(layers.RandomCrop, 4, 2), IMAGES[:, 1:5, 2:4]),
    ],
)
def test_augmentation_is_on_in_updates_only(make, wanted):
    scale = layers.Dense(3, use_bias=False, kernel_initializer="identity")
    network = Network(Wrapped(keras.Sequential([make(), scale])), IMAGES, learning_rate=0.0)
    np.testing.assert_allclose(network(IMAGES), wanted, atol=1e-4)
    update = updated_output(network, IMAGES)
    assert np.abs(np.stack([update() for _ in range(4)]) - wanted.numpy()).max() > 1


def test_spectral_normalisation_also_holds_when_acting():
    def model():
        keras.utils.set_random_seed(0)
        dense = layers.Dense(2, kernel_initializer=keras.initializers.RandomNormal(0, 3))
        return keras.Sequential([keras.Input([3]), layers.SpectralNormalization(dense)])

    network = Network(model(), X, learning_rate=1e-3)
    update = updated_output(network, X)
    trained = [update() for _ in range(20)][-1]
    (kernel,) = (x for x in pieces(network) if x.shape == (3, 2))
    assert np.linalg.norm(kernel, 2) == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(network(X), trained, atol=0.05)


class Noisy(keras.Layer):
    def __init__(self, draw, always=False):
        super().__init__()
        self.draw, self.always = draw, always

    def call(self, x, training=False):
        return x + self.draw(x.shape) if training or self.always else x


def test_draws_without_a_seed_are_new_in_each_update_and_follow_the_step_count():
    model = keras.Sequential([layers.Dense(2), Noisy(keras.random.normal)])
    network = Network(model, X, learning_rate=0.0)
    update = updated_output(network, X)
    first, second = (np.ravel(update() - network(X)) for _ in range(2))
    assert np.cov(first, second) == pytest.approx(np.eye(2), abs=0.35)
    network.optimizer.steps.assign(1)
    np.testing.assert_array_equal(np.ravel(update() - network(X)), second)


def test_an_adapted_normalisation_follows_the_saved_weights():
    def network(samples):
        normalise = layers.Normalization()
        normalise.adapt(samples)
        return Network(keras.Sequential([normalise]), X)

    saved, resumed = network(X), network(5 * X + 1)
    resumed.weights.assign(saved.weights)
    wanted = (X - np.mean(X, 0)) / np.std(X, 0)
    for run in (tf.function(lambda: resumed(X), jit_compile=True), lambda: resumed(X)):
        np.testing.assert_allclose(run(), wanted, atol=1e-5)


class AlwaysTraining(Wrapped):
    def call(self, x):
        return self.inner(x, training=True)


def adapted_bins():
    layer = layers.Discretization(num_bins=3, name="bins")
    layer.adapt(X)
    return layer


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Noisy(keras.random.normal, always=True), "draws random numbers when `training`"),
        (lambda: Noisy(tf.random.normal, always=True), "draws random numbers when `training`"),
        (lambda: AlwaysTraining(layers.Dropout(0.5, name="drop")), "'drop' draws random"),
        (lambda: AlwaysTraining(layers.BatchNormalization(name="bn")), "'bn' .* changes its state"),
        (
            lambda: keras.Sequential([layers.Reshape((1, 3)), layers.GRU(2, stateful=True)]),
            "draws random numbers.* use the agent's `recurrence`",
        ),
        (adapted_bins, "'bins' keeps its adapted bins .* bin_boundaries"),
        (lambda: layers.Dense(2, dtype="mixed_float16"), "float16.*'mixed_bfloat16'"),
        (
            type("Sequential", (), {"__module__": "tf_keras.src"}),
            "Keras 2, so write `import keras`",
        ),
    ],
)
def test_a_layer_that_would_not_be_one_policy_is_refused(make, message):
    with pytest.raises(UsageError, match=message):
        Network(make(), X, learning_rate=0.01).minimize(fit_to_one)


@pytest.fixture
def keras_settings():
    yield
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy("float32")
    keras.config.set_image_data_format("channels_last")


@pytest.mark.usefixtures("keras_settings")
@pytest.mark.parametrize(
    ("floatx", "policy"), [("float64", "float64"), ("float32", "mixed_bfloat16")]
)
def test_the_settings_of_keras_change_nothing(floatx, policy):
    def outputs():
        keras.utils.set_random_seed(0)
        normalise = ObservationNormalization()
        normalise.prepare(spaces.Box(0, 1, (3,)))
        features = Features(normalise(X), (tf.ones([64, 5, 6, 2], tf.uint8),))
        calls = [
            (QHeads(features, 2, 3, [4], False, True), features),
            (PolicyAndValue(features, 2, [4], 0.3), features),
            (Critics(features, 2, [4]), features, X),
        ]
        return tf.nest.flatten([Network(layer, *inputs)(*inputs) for layer, *inputs in calls])

    usual = outputs()
    keras.config.set_floatx(floatx)
    keras.config.set_dtype_policy(policy)
    keras.config.set_image_data_format("channels_first")
    assert all(map(np.array_equal, outputs(), usual))
    own = Network(FCNet([4, 1], "relu"), X, learning_rate=0.01)
    assert own.minimize(fit_to_one)[0] > own.minimize(fit_to_one)[0]


@pytest.mark.parametrize("make", [ObservationNormalization, partial(FCNet, [1], None)])
def test_another_backend_is_named(make, monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "torch")
    with pytest.raises(UsageError, match="its torch backend.*KERAS_BACKEND=tensorflow"):
        make()


@pytest.mark.parametrize(
    ("kind", "agent_spaces", "setting", "value"),
    [
        (DQNAgent, DISCRETE, "hidden_sizes", [10**6] * 2),
        (PPOAgent, DISCRETE, "hidden_sizes", [10**6] * 2),
        (TD3Agent, CONTINUOUS, "hidden_sizes", [10**6] * 2),
        (SACAgent, CONTINUOUS, "num_critics", 10**8),
        (BootstrappedDQNAgent, DISCRETE, "num_heads", 10**10),
    ],
)
def test_networks_too_large_for_memory_are_refused(kind, agent_spaces, setting, value):
    with pytest.raises(UsageError, match=f"would take .* GB.* Lower {kind.__name__}.*{setting}"):
        kind(agent_spaces, **{setting: value})


def test_a_users_layer_and_a_batch_too_large_for_memory_are_refused():
    with pytest.raises(UsageError, match="Lower its layers_sizes"):
        Network(FCNet([10**6] * 3, "relu"), X)
    agent = partial(TD3Agent, hidden_sizes=[8], batch_size=10**11)
    with pytest.raises(UsageError, match=r"level_0: A batch of .* Lower TD3Agent\.batch_size"):
        toys.build([toys.level(agent)], toys.counter("tensor"))
