"""A policy with known answers, for tests that are about serving and not about hierarchies."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.spaces import leaves
from tf_hrl.core.tensors import specs_of_leaves


class Counter:
    """action = gain * position + offset of the door; directive_1 = steps since is_first."""

    observation_space = spaces.Dict(
        {
            "Arm Position": spaces.Box(-np.inf, np.inf, (2,)),
            "extras": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 255, (1, 2), np.uint8)]),
        }
    )
    action_space = spaces.Box(-100, 100, (2,))
    observation_spec = specs_of_leaves(leaves(observation_space))
    mask_name = None
    state_size, has_state = 1, False  # Tests give its state by hand, so it has no tag.
    environment, directive_names, controllers, events = {}, {}, (), {}
    notes = ["preprocess_obs is not exported."]

    def __init__(self, gain=2.0):
        self.gain = tf.Variable(gain)

    def step(self, observation, is_first, state):
        offset = tf.gather([0.0, 10.0, 20.0], observation["observation_extras_0"])
        clock = tf.where(is_first[:, None], 0.0, state)
        return {
            "action": self.gain * observation["observation_arm_position"] + offset[:, None],
            "state": clock + 1,
            "directive_1": tf.cast(clock[:, 0], tf.int64),
        }


class Tagged(Counter):
    has_state = True


def row(**changes):
    """One instance of a request. With a gain of 2 its action is [12, 14]."""
    return {
        "observation_arm_position": [1.0, 2.0],
        "observation_extras_0": 1,
        "observation_extras_1": [[0, 255]],
        "is_first": False,
        "state": [4.0],
    } | changes


def columns(rows=1, **changes):
    return {name: [value] * rows for name, value in row().items()} | changes
