"""The batched interface, over both kinds of environment."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tf_hrl.core.errors import UsageError
from tf_hrl.envs.batch import Command
from tf_hrl.envs.factory import evaluation_kwargs, make_batch
from tf_hrl.envs.host import episodes
from tf_hrl.envs.parameters import EnvironmentParameters


def batch(env, rows, **options):
    return make_batch(EnvironmentParameters(env, **options), rows)


def step(env, end_episode=False, reset_env=False):
    flags = (tf.constant(np.broadcast_to(x, env.rows), tf.bool) for x in (end_episode, reset_env))
    return env.step(Command(tf.ones([env.rows, 1]), *flags))


@pytest.mark.parametrize("kind", ["tensor", "gymnasium"])
def test_a_step_reports_where_it_led_and_where_each_row_goes_on(kind):
    env = batch(toys.counter(kind, [1, 9, 9, 9, 9]), 5, max_frames=2)
    env.reset(0)
    first = step(env, end_episode=[1, 0, 1, 0, 1], reset_env=[0, 0, 0, 1, 1])
    assert first.observation["observation"].numpy().tolist() == [[1, 0]] * 5
    following = [[0, 0], [1, 0], [1, 1], [0, 0], [0, 0]]
    assert first.next_observation["observation"].numpy().tolist() == following
    assert first.terminated.numpy().tolist() == [1, 0, 0, 0, 0]
    assert not first.truncated.numpy().any()
    assert step(env).truncated.numpy().tolist() == [0, 1, 1, 0, 0]  # the limit is the simulator's


@pytest.mark.parametrize("name", ["tf_hrl/PointMaze-v0", "Pendulum-v1"])
def test_each_row_episode_and_seed_has_its_own_start(name):
    env = batch(name, 2, max_frames=1)
    assert env.in_graph == name.startswith("tf_hrl")

    def starts(seed):
        no, action = tf.zeros([2], tf.bool), tf.zeros([2, *env.action_spec.shape])
        observations = env.reset(seed), env.step(Command(action, no, no)).next_observation
        return np.concatenate([tf.nest.flatten(x)[-1] for x in observations])

    np.testing.assert_array_equal(starts(0), starts(0))
    assert len(np.unique(np.concatenate([starts(0), starts(1)]), axis=0)) == 8


@pytest.mark.parametrize("name", ["Pendulum-v1", toys.GymCounter])
def test_replaying_the_record_rebuilds_gymnasium_environments(name):
    original, copy = (batch(name, 2, max_frames=4) for _ in range(2))
    original.reset(3)
    for t in range(6):
        step(original, end_episode=[t == 4, False], reset_env=[False, t == 2])
    assert copy.replay(original.get_record()) is None
    for _ in range(5):
        results = (tf.nest.flatten(step(env)) for env in (original, copy))
        assert all(map(np.array_equal, *results))


def test_an_episode_longer_than_the_record_restarts(monkeypatch):
    monkeypatch.setattr(episodes, "MAX_RECORDED_STEPS", 3)
    env = batch(toys.counter("gymnasium", [3, 9]), 2)
    env.reset(0)
    for _ in range(4):
        step(env)
    restarted, observation = env.replay(env.get_record())
    assert restarted.tolist() == [False, True]
    assert observation["observation"].numpy()[:, 0].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, {"target": "far"}),
        ({"kwargs": {"target": (8, 0)}}, {"target": (8, 0)}),
        ({"kwargs": {"cell_size": 2}, "eval_kwargs": {}}, {"cell_size": 2}),
    ],
)
def test_evaluation_takes_the_tasks_defaults_where_the_user_leaves_them_open(options, wanted):
    assert evaluation_kwargs(EnvironmentParameters("tf_hrl/PointMaze-v0", **options)) == wanted


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        (None, {}, "No environment is set"),
        (gymnasium.Env(), {}, r"leave out the \(\)"),
        (dict, {}, "It must make a gymnasium.Env"),
        ("tf_hrl/DeepSea-v0", {"depth": 3}, "'depth'. Correct its kwargs"),
        ("tf_hrl/DeepSee-v0", {}, "Unknown environment"),
    ],
)
def test_what_cannot_be_made_is_explained(env, kwargs, message):
    with pytest.raises(UsageError, match=message):
        batch(env, 1, kwargs=kwargs)
