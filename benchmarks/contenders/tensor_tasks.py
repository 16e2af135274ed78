"""Gymnasium's CartPole and Pendulum as tensor environments, to race against gymnax's."""

import math

import gymnasium
import numpy as np
import tensorflow as tf

from tf_hrl.core.random import Rng
from tf_hrl.envs import TensorEnvironment
from tf_hrl.envs.making import ENTRY_POINT

Step = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


class CartPole(TensorEnvironment):
    """The state is the observation: position, speed, angle and angular speed."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gymnasium.spaces.Discrete(2)
    max_frames = 500

    def reset(self, rows: int, rng: Rng) -> tf.Tensor:
        return rng.uniform([rows, 4], -0.05, 0.05)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return state

    def step(self, state: tf.Tensor, action: tf.Tensor, rng: Rng) -> Step:
        mass, pole_mass, half_length = 1.1, 0.1, 0.5
        _, speed, angle, spin = tf.unstack(state, axis=1)
        sin, cos, share = tf.sin(angle), tf.cos(angle), pole_mass * half_length / mass
        push = tf.where(action == 1, 10.0, -10.0) / mass + share * spin**2 * sin
        turn = (9.8 * sin - cos * push) / (4 / 3 * half_length - share * cos**2)
        state += 0.02 * tf.stack([speed, push - share * turn * cos, spin, turn], axis=1)
        has_fallen = (tf.abs(state[:, 0]) > 2.4) | (tf.abs(state[:, 2]) > math.radians(12))
        return state, tf.ones_like(angle), has_fallen


class Pendulum(TensorEnvironment):
    """The state is the angle from upright, and the angular speed."""

    observation_space = gymnasium.spaces.Box(np.float32([-1, -1, -8]), np.float32([1, 1, 8]))
    action_space = gymnasium.spaces.Box(-2.0, 2.0, (1,))
    max_frames = 200

    def reset(self, rows: int, rng: Rng) -> tf.Tensor:
        return rng.uniform([rows, 2], -1.0, 1.0) * [math.pi, 1.0]

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return tf.stack([tf.cos(state[:, 0]), tf.sin(state[:, 0]), state[:, 1]], axis=1)

    def step(self, state: tf.Tensor, action: tf.Tensor, rng: Rng) -> Step:
        (angle, spin), torque = tf.unstack(state, axis=1), action[:, 0]
        tilt = (angle + math.pi) % math.tau - math.pi
        cost = tilt**2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = tf.clip_by_value(spin + 0.05 * (15 * tf.sin(angle) + 3 * torque), -8, 8)
        return tf.stack([angle + 0.05 * spin, spin], axis=1), -cost, tf.zeros_like(cost, tf.bool)


for task in (CartPole, Pendulum):
    kwargs = {"task": f"{__name__}:{task.__name__}"}
    gymnasium.register(f"Tensor{task.__name__}-v1", ENTRY_POINT, kwargs=kwargs)
