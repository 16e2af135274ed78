"""The batched interface, over both kinds of environment."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces, wrappers

from tests import toys
from tests.envs.stepping import assert_same, batch, step
from tf_hrl.core.errors import UsageError
from tf_hrl.envs.batch import Command
from tf_hrl.envs.factory import evaluation_kwargs
from tf_hrl.envs.host import episodes
from tf_hrl.envs.info import SUCCESS_UNKNOWN
from tf_hrl.envs.parameters import EnvironmentParameters


@pytest.mark.parametrize("kind", ["tensor", "gymnasium"])
def test_a_step_reports_where_it_led_and_where_each_row_goes_on(kind):
    env = batch(toys.counter(kind, [1, 9, 9, 9, 9]), 5, max_frames=2)
    env.reset(0)
    first = step(env, end_episode=[1, 0, 1, 0, 1], reset_env=[0, 0, 0, 1, 1])
    assert first.observation["observation"].tolist() == [[1, 0]] * 5
    following = [[0, 0], [1, 0], [1, 1], [0, 0], [0, 0]]
    assert first.next_observation["observation"].tolist() == following
    assert first.terminated.tolist() == [1, 0, 0, 0, 0]
    assert not first.truncated.any()
    assert step(env).truncated.tolist() == [0, 1, 1, 0, 0]  # the limit is the simulator's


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
        assert_same(step(original), step(copy))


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
        (gymnasium.Env, {}, "Env has no observation_space"),
        (dict, {}, "It must make a gymnasium.Env"),
        ("tf_hrl/DeepSea-v0", {"depth": 3}, "'depth'. Correct its kwargs"),
        ("dm_control/cheetah-run-v9", {}, "write 'shimmy:dm_control/cheetah"),
        ("tf_hrl/DeepSee-v0", {}, "Unknown environment"),
    ],
)
def test_what_cannot_be_made_is_explained(env, kwargs, message):
    with pytest.raises(UsageError, match=message):
        batch(env, 1, kwargs=kwargs)


def test_observations_are_copied_at_once_whatever_their_form():
    class Reusing(gymnasium.Env):
        line = spaces.Box(-9.0, 9.0, (1,), np.float64)
        observation_space = spaces.Dict(buffer=line, list=line, scalar=spaces.Box(-9.0, 9.0, ()))
        action_space = line
        buffer = np.zeros(1)  # one for all copies

        def reset(self, *, seed=None, options=None):
            return self.step([0.0])[0], {}

        def step(self, action):
            self.buffer[:] = x = float(action[0])
            return {"buffer": self.buffer, "list": [x], "scalar": x}, self.buffer, True, False, {}

    env = batch(Reusing, 2)
    env.reset(0)
    taken = step(env, [[1], [2]])
    for x in (*taken.observation.values(), taken.reward):
        np.testing.assert_array_equal(x.ravel(), np.float32([1, 2]), strict=True)
    assert not any(x.any() for x in taken.next_observation.values())


def paying(reward, success):
    class Paying(toys.GymCounter):
        def step(self, action):
            return self.state, reward, False, False, {"success": success}

    env = batch(Paying)
    env.reset(0)
    taken = step(env)
    return taken.reward.item(), taken.success.item()


@pytest.mark.parametrize("one", [1, True, np.float16(1), np.True_, [1.0], np.ones((1, 1))])
def test_a_reward_or_a_success_may_be_one_number_in_any_form(one):
    assert paying(one, one) == (1, 1)


@pytest.mark.parametrize("other", [None, "yes", {"door": True}, np.ones(2)])
def test_anything_else_is_refused_as_a_reward_and_is_no_success(other):
    assert paying(1, other) == (1, SUCCESS_UNKNOWN)
    with pytest.raises(UsageError, match="which is not one number"):
        paying(other, True)


@pytest.mark.parametrize(("version", "high"), [(2, 2), (1, np.inf)])
def test_actions_keep_the_bounds_that_clip_action_hides(version, high):
    def make():
        return wrappers.ClipReward(wrappers.ClipAction(gymnasium.make("Pendulum-v1")), -1, 0)

    assert batch(make, reading_version=version).action_space == spaces.Box(-high, high, (1,))


@pytest.mark.parametrize(("dtype", "high"), [(np.uint8, 200), (np.int64, 2**40 + 1), (bool, 1)])
def test_an_integer_action_arrives_exactly_and_in_its_own_type(dtype, high):
    env = batch(lambda: toys.GymCounter(actions=spaces.Box(0, high, (1,), dtype)))
    env.reset(0)
    step(env, high)
    received = env.model.internal_env.received[-1]
    np.testing.assert_array_equal(received, np.array([high], dtype), strict=True)


@pytest.mark.parametrize(
    ("version", "max_frames", "steps"), [(2, None, 2), (2, 12, 3), (1, None, 8), (1, 12, 12)]
)
def test_a_limit_beneath_a_frame_skip_counts_frames(version, max_frames, steps):
    def make():
        return wrappers.MaxAndSkipObservation(wrappers.TimeLimit(toys.GymCounter(), 8), skip=4)

    env = batch(make, reading_version=version, max_frames=max_frames)
    env.reset(0)
    assert [step(env).truncated[0] for _ in range(steps)] == [False] * (steps - 1) + [True]


def test_a_batch_stepper_is_truncated_at_the_limit_and_gives_way_when_info_is_read():
    class Offering(toys.GymCounter):
        @staticmethod
        def batch_stepper(envs):
            return Stepper()

    class Stepper:
        def step(self, rows, actions):
            return {"observation": [[0, 0]]}, [-1.0], [False], [0.0]

    for options, reward in (({}, -1), ({"log_info": ["cost"]}, 2)):
        env = batch(lambda: wrappers.TimeLimit(Offering(), 2), **options)
        env.reset(0)
        first, second = step(env), step(env)
        assert (first.truncated[0], second.truncated[0], second.reward[0]) == (False, True, reward)


def test_a_max_frames_that_the_environment_undercuts_is_named(caplog):
    class Counting(toys.GymCounter):
        def step(self, action):
            observation, reward, *_ = super().step(action)
            return observation, reward, False, observation[0] == 2, {}

    for max_frames in (2, 5):
        env = batch(Counting, max_frames=max_frames)
        env.reset(0)
        for _ in range(6):
            step(env)
        assert caplog.text.count("after 2 steps by its own count") == (max_frames == 5)


@pytest.mark.parametrize(
    ("around", "frames"),
    [
        (lambda env: wrappers.ClipReward(wrappers.TimeLimit(env, 9), 0, 1), 3),
        (lambda env: wrappers.MaxAndSkipObservation(env, 2), 1),
        (wrappers.FlattenObservation, 1),
    ],
)
def test_frames_count_as_stacked_only_if_each_step_surely_adds_one(around, frames):
    env = batch(lambda: around(wrappers.FrameStackObservation(toys.GymCounter(), 3)))
    assert env.stacked_frames == frames
