"""Makes and steps batches by hand."""

import numpy as np
import tensorflow as tf

from tf_hrl.envs.batch import Command
from tf_hrl.envs.factory import make_batch
from tf_hrl.envs.parameters import EnvironmentParameters


def batch(env, rows=1, **options):
    return make_batch(EnvironmentParameters(env, **options), rows)


def step(env, action=1, end_episode=False, reset_env=False):
    """One step, in NumPy. Each argument is one value for all rows, or one for each."""
    shape, dtype = (env.rows, *env.action_spec.shape), env.action_spec.dtype
    action = tf.constant(np.broadcast_to(action, shape).astype(dtype.as_numpy_dtype))
    flags = (tf.constant(np.broadcast_to(x, env.rows), tf.bool) for x in (end_episode, reset_env))
    with env.own_errors():
        return tf.nest.map_structure(np.asarray, env.step(Command(action, *flags)))


def play(env, observation, steps):
    """Takes the first action that each mask allows, and gives the steps."""
    taken = []
    for _ in range(steps):
        taken.append(step(env, np.argmax(observation[env.mask_name], axis=1)))
        observation = taken[-1].next_observation
    return taken


def assert_same(first, second):
    tf.nest.map_structure(np.testing.assert_array_equal, first, second)
