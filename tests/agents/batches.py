"""Spaces and random batches for agents outside any graph."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.agents import AgentSpaces, Exploration
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import spec
from tf_hrl.core.transitions import Features, Transition

DISCRETE = AgentSpaces(Features(spec(4)), spaces.Discrete(3))
CONTINUOUS = AgentSpaces(Features(spec(4)), spaces.Box(-1.0, 1.0, (2,)))


def features(rows, seed=0):
    return Features(Rng(seed).normal([rows, 4]))


def same_features(rows):
    return Features(tf.ones([rows, 4]))


def batch(agent_spaces, rows=8, annotations=(), discount=0.9):
    rng = Rng(7)
    return Transition(
        features(rows, 1),
        agent_spaces.random_actions(rows, rng),
        2 * rng.normal([rows]),
        features(rows, 2),
        tf.constant(np.arange(rows) % 3 == 0),
        annotations,
        tf.fill([rows], discount),
    )


def exploring(steps=0, episode=()):
    return Exploration(Rng(3), tf.constant(steps, tf.int64), episode)


def pieces(network, vector=None):
    """A network's weights, or another vector of that layout, as one array for each."""
    return [x.numpy() for x in network.unflatten(network.weights if vector is None else vector)]


def gradient(network):
    """The gradient of a network's first and only update, from Adam's running mean."""
    assert network.optimizer.steps.numpy() == 1
    return pieces(network, 10 * network.optimizer.mean)
