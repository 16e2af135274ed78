"""A user's Keras layer at the front of a built-in agent."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tests.agents.batches import CONTINUOUS, DISCRETE, batch, pieces
from tf_hrl.agents import DQNAgent, PPOAgent, Recurrence, SACAgent, TD3Agent
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import compiled, spec, zeros
from tf_hrl.core.transitions import FeatureEntry, Features
from tf_hrl.hierarchy import GoalSpace
from tf_hrl.networks import Network
from tf_hrl.networks.torso import TorsoEncoder

layers = keras.layers
GRID, SPEED = FeatureEntry("grid", (2, 2)), FeatureEntry("speed", (1,))
CAMERA = FeatureEntry("camera", (1, 1, 1), is_image=True)
DIRECTIVE = FeatureEntry("directive", (1,), is_directive=True)
PRETRAINED = np.float32([[1, 2], [3, 4], [5, 6]]) / 10


class Speed(keras.Layer):
    def call(self, inputs):
        return -inputs["speed"]


def negating(*entries, nest=dict):
    inputs = {entry.name: keras.Input(entry.shape, name=entry.name) for entry in entries}
    outputs = [-x for x in inputs.values()]
    return keras.Model(inputs if nest is dict else [*inputs.values()], outputs)


def encode(factory, *entries):
    """Of a vector that counts from 1, and images that hold 200."""
    width = sum(np.prod(entry.shape) for entry in entries if not entry.is_image)
    images = tuple(tf.constant([[[[200]]]], tf.uint8) for entry in entries if entry.is_image)
    features = Features(tf.range(1.0, width + 1)[None], images)
    return TorsoEncoder(factory, features, entries, "A.torso")(features)[0].numpy().tolist()


@pytest.mark.parametrize(
    ("factory", "entries", "wanted"),
    [
        (lambda: layers.Permute((2, 1)), [GRID, DIRECTIVE], [1, 3, 2, 4, 5]),
        (lambda: layers.Rescaling(-1), [GRID, SPEED, DIRECTIVE], [-1, -2, -3, -4, -5, 6]),
        (lambda: keras.Sequential([layers.Rescaling(-1)]), [CAMERA, SPEED], [-200, 1]),
        (lambda: negating(SPEED), [GRID, SPEED], [-5, 1, 2, 3, 4]),
        (lambda: negating(DIRECTIVE, CAMERA), [CAMERA, SPEED, DIRECTIVE], [-2, -200, 1, 2]),
        (lambda: negating(SPEED, CAMERA, nest=list), [CAMERA, SPEED], [-1, -200]),
        (Speed, [GRID, SPEED, DIRECTIVE], [-5, 6]),
    ],
)
def test_a_torso_gets_its_entries_and_the_rest_goes_past_it(factory, entries, wanted):
    assert encode(factory, *entries) == wanted


@pytest.mark.parametrize(
    ("factory", "entries", "message"),
    [
        (layers.Dense(1), [SPEED], r"must be a function .* without \(\)"),
        (lambda: 3, [SPEED], "must return a Keras layer or model, not 3"),
        (lambda: negating(GRID), [SPEED], r"input 'grid', but .* only 'speed' of shape \(1,\)"),
        (lambda: layers.Conv2D(1, 1), [SPEED], r"fails on inputs of shape \(None, 1\): \w"),
        (layers.Flatten, [CAMERA, CAMERA._replace(name="rear")], "images .'camera', 'rear'"),
    ],
)
def test_a_torso_that_does_not_fit_is_refused(factory, entries, message):
    with pytest.raises(UsageError, match=f"^A.torso .*{message}"):
        encode(factory, *entries)


class InPython(keras.Layer):
    def call(self, x):
        return tf.ensure_shape(tf.numpy_function(np.sort, [x], tf.float32), x.shape)

    def compute_output_shape(self, shape):
        return shape


class InNumPy(InPython):
    def call(self, x):
        return tf.constant(x.numpy())


@pytest.mark.filterwarnings("ignore:.*unbuilt state")
@pytest.mark.parametrize(
    ("kind", "named"), [(InPython, "PyFunc in the layer .*sorter"), (InNumPy, "layer InNumPy")]
)
def test_a_layer_that_xla_cannot_compile_is_named_and_trains_eagerly(kind, named):
    def torso():
        return keras.Sequential([kind(name="sorter"), layers.Dense(2)])

    level = toys.level(partial(toys.SMALL_AGENTS["td3"], torso=torso))
    with pytest.raises(UsageError, match=f"^level_0: XLA .*{named}.* TD3Agent.torso.*--eager"):
        toys.build([level], toys.counter("tensor"), eager=False).train_and_act(1)
    assert toys.build([level], toys.counter("tensor")).train_and_act(1)


@pytest.mark.parametrize(
    ("kind", "agent_spaces", "networks"),
    [(DQNAgent, DISCRETE, 1), (PPOAgent, DISCRETE, 2), (SACAgent, CONTINUOUS, 2)],
)
def test_each_network_has_a_torso_of_its_own(kind, agent_spaces, networks):
    made = []

    def torso():
        made.append(layers.Dense(5))
        return made[-1]

    agent = kind(agent_spaces, hidden_sizes=[], torso=torso)
    assert [layer.built for layer in made] == [True] * networks
    if kind is DQNAgent:
        agent.check_compiles()
        agent.learn_from_batch(batch(DISCRETE), Rng(0))
        assert (pieces(agent.network)[0] != made[0].kernel.numpy()).any()


def camera_model():
    inputs = {
        name: keras.Input(shape, name=name)
        for name, shape in (("arm", [3]), ("camera", [16, 16, 1]))
    }
    frozen = layers.Dense(2, use_bias=False, trainable=False)
    joints = frozen(layers.Normalization(mean=0.5, variance=0.1)(inputs["arm"]))
    frozen.set_weights([PRETRAINED])
    seen = layers.Flatten()(layers.Rescaling(1 / 255)(inputs["camera"]))
    x = layers.BatchNormalization(momentum=0.1)(layers.Concatenate()([joints, seen]))
    return keras.Model(inputs, layers.Dropout(0.5)(x))


def test_a_workers_torso_trains_as_in_keras_and_is_exported(tmp_path):
    space = spaces.Dict(
        arm=spaces.Box(0, 1, (3,)),
        camera=spaces.Box(0, 255, (16, 16, 1), np.uint8),
        observation=spaces.Box(0, 1, (2,)),
    )
    worker = partial(TD3Agent, hidden_sizes=[], batch_size=4, policy_delay=1, torso=camera_model)
    levels = [
        toys.level(toys.Scripted),
        toys.level(worker, in_action_space=GoalSpace([0], -1, 1), input_filter=[]),
    ]
    graph = toys.build(levels, lambda: toys.Noise(space, spaces.Box(-1, 1, (1,))), 2)
    graph.train_and_act(2)
    level = graph.levels[1]
    frozen, _, _, mean, *_ = pieces(level.agent.actor)
    np.testing.assert_array_equal(frozen, PRETRAINED)
    assert mean[2:].mean() == pytest.approx(0.5, abs=0.1)  # of the pixels

    observation, policy = toys.simulator(graph).reset(seed=0)[0], toys.exported(graph, tmp_path)
    action = policy.act(observation, is_first=True)
    vector = np.float32([[*observation["arm"], *observation["observation"]]])
    directive = level.in_action_space.encode(tf.zeros([1, 1]), vector[:, 3:4])
    features = Features(tf.concat([vector, *directive], 1), (observation["camera"][None],))
    np.testing.assert_allclose(action, level.agent.act(features, None)[0], atol=1e-5)


def test_a_recurrent_agent_acts_without_its_torsos_augmentation():
    def torso():
        return keras.Sequential([layers.RandomBrightness(0.9), layers.Rescaling(1 / 255)])

    images = (spec(2, 2, 3, dtype=tf.uint8),)
    agent_spaces = replace(CONTINUOUS, observation=Features(spec(0), images))
    agent = TD3Agent(agent_spaces, hidden_sizes=[], torso=torso, recurrence=Recurrence(size=2))
    features = Features(tf.zeros([4, 0]), (tf.fill([4, 2, 2, 3], np.uint8(128)),))
    action, _ = agent.step(features, zeros(agent.state_spec, 4), None)
    np.testing.assert_allclose(action, np.tile(action[:1], (4, 1)), atol=1e-6)


def test_the_manuals_shift_compiles_and_moves_each_image_by_itself():
    page = Path(__file__).parents[2].joinpath("docs/agents.md").read_text()
    names = {"keras": keras, "tf": tf}
    exec(re.search(r"class RandomShift.*?(?=```)", page, re.DOTALL)[0], names)
    images = tf.tile(tf.reshape(tf.range(100.0), [1, 10, 10, 1]), [200, 1, 1, 1])
    model = keras.Sequential([names["RandomShift"](), layers.Dense(1, kernel_initializer="ones")])
    network = Network(model, images, learning_rate=0.0)
    update = compiled(lambda: network.minimize(lambda run: (tf.reduce_sum(x := run(images)), x))[1])
    rows, columns = np.divmod(update().numpy()[:, 5, 5, 0], 10)
    assert set(rows) == set(columns) == set(range(1, 10))
    np.testing.assert_array_equal(network(images), images)
