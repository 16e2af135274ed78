"""Readings that are not plain float32 arrays: large, infinite, of any length, or unreadable."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces, wrappers
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cases.field_cases import JobQueue, RangeFinder, Sensors
from tests.envs.simulators import Cliff
from tests.envs.stepping import assert_same, batch, step
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import pad_sequences, readable_space
from tf_hrl.envs import TensorEnvironment
from tf_hrl.envs.factory import make_batch
from tf_hrl.envs.origins import find_origins
from tf_hrl.envs.tasks.chain import ExplorationChain


def sensors(zero, unit, dtype="float64", bounded=True, **options):
    env = Sensors(zero, unit, dtype, **options)
    if not bounded:
        env.observation_space = spaces.Box(-np.inf, np.inf, (4,), dtype)
    return env


@settings(max_examples=25)
@given(st.floats(-1e6, 1e6), st.integers(-6, 6), st.booleans())
def test_readings_keep_their_differences_whatever_their_zero_and_unit(zero, power, bounded):
    unit = 10.0**power
    env, twin = batch(partial(sensors, zero, unit, bounded=bounded)), batch(Sensors)
    seen = env.uncentred(env.reset(0))["observation"].numpy().astype(float)
    np.testing.assert_allclose((seen - zero) / unit, twin.reset(0)["observation"], atol=0.01)


@pytest.mark.parametrize(("dtype", "zero"), [("float64", 1.7e9), ("int64", 1_700_000_000_000)])
def test_times_are_centred_and_every_other_batch_is_centred_alike(dtype, zero):
    env = batch(partial(sensors, zero, 60, dtype))
    [origin] = set(env.origins["observation"])
    assert zero < origin < zero + 60
    assert env.observation_space == spaces.Box(zero - origin, zero + 60 - origin, (4,))
    assert env.uncentred_space == spaces.Box(zero, zero + 60, (4,), dtype)
    assert env.reset(0)["observation"].numpy().argmax() == env.model.internal_env.answer
    later = partial(sensors, zero + 600, 60, dtype)
    assert_same(batch(later, **env.chosen_settings()).origins, env.origins)
    assert_same(make_batch(batch(later).parameters, 1, like=env).origins, env.origins)


@pytest.mark.parametrize(
    ("make", "version"),
    [
        (partial(sensors, 0.0, 1e-6), 3),
        (partial(sensors, 100.0, 50.0), 3),
        (partial(sensors, 1e6, 1.0, "float32"), 3),
        (partial(sensors, 1.7e9, 60.0), 2),
        ("Hopper-v5", 3),
    ],
)
def test_what_float32_resolves_and_what_an_older_run_reads_is_not_centred(make, version):
    assert batch(make, reading_version=version).origins == {}


def test_only_the_elements_that_need_it_are_centred():
    moves = np.random.default_rng(0).uniform(size=(50, 3))
    [origin] = find_origins({"observation": [48.1, 0.4, 20] + moves * [1e-5, 1e-9, 5]}).values()
    assert origin == pytest.approx([48.1, 0, 0], abs=1e-5)


def test_origins_that_do_not_fit_are_refused():
    with pytest.raises(UsageError, match=r"origins is.*'observation': \(4,\)"):
        batch(Sensors, origins={"observation": [1, 2]})


class FarCliff(Cliff):
    point = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    observation_space = spaces.Dict(observation=point, achieved_goal=point, desired_goal=point)

    def observe(self):
        return {key: x + 5e9 for key, x in super().observe().items()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        assert achieved_goal[0] > 4e9
        return super().compute_reward(achieved_goal, desired_goal, info)


def test_goals_share_an_origin_and_the_environments_functions_get_real_values():
    env = batch(FarCliff, success_fn=lambda seen, *_: seen["achieved_goal"][:, 0] > 5e9 + 0.5)
    assert len({x.item() for x in env.origins.values()}) == 1 < len(env.origins)
    env.track_goal_terms()
    env.reset(0)
    taken = step(env)
    achieved, desired = (
        taken.observation[f"observation_{x}_goal"] for x in ("achieved", "desired")
    )
    assert (desired - achieved, taken.goal_terms.reward) == pytest.approx((1, -0.25), abs=1e-4)
    assert env.success(taken) == 1


def test_a_tensor_task_is_centred_too():
    class Clock(TensorEnvironment):
        observation_space = spaces.Box(0, np.inf, (1,), np.float64)
        action_space = spaces.Discrete(2)

        def reset(self, rows, rng):
            return tf.fill([rows, 1], np.float64(1.7e9))

        def observe(self, state):
            return state

        def step(self, state, action, rng):
            return state + 0.25, 0.0, False

    env = batch(Clock)
    env.reset(0)
    assert step(env).observation["observation"].tolist() == [[0.25]]


def test_a_tensor_task_leaves_out_no_key_unasked():
    class Wordy(ExplorationChain):
        def __init__(self):
            super().__init__()
            self.observation_space = spaces.Dict(at=self.observation_space, order=spaces.Text(3))

        def observe(self, state):
            return {"at": super().observe(state)}

    with pytest.raises(UsageError, match=r"ignored_keys = \['order'\]"):
        batch(Wordy).reset(0)
    assert list(batch(Wordy, ignored_keys=["order"]).reset(0)) == ["observation_at"]


def test_rewards_that_float32_would_make_equal_are_centred():
    env = batch(partial(Sensors, base=1e6, pay=1e-3))
    env.reset(0)
    rewards = [step(env, (env.model.internal_env.answer + x) % 4).reward.item() for x in (0, 1)]
    assert np.add(rewards, env.reward_origin) - 1e6 == pytest.approx([1e-3, 0], abs=1e-8)
    assert batch(partial(Sensors, base=1e6, pay=1.0)).reward_origin == 0


def test_centred_rewards_are_refused_once_episodes_terminate_at_different_steps():
    env = batch(Cliff, origins={"reward": 1e6})
    env.reset(0)
    for action in (3, 3, 1):
        step(env, action)
    with pytest.raises(UsageError, match="terminate at different steps"):
        step(env, 1)


def test_infinity_is_a_reading_only_inside_its_bounds():
    env = batch(RangeFinder, rows=4)
    assert np.isinf(env.reset(0)["observation"]).sum() == 12
    readings = tf.constant([[x] * 4 for x in (1, np.inf, -np.inf, np.nan)])
    assert env.is_faulty({"observation": readings}).numpy().tolist() == [False, False, True, True]


def test_a_sequence_is_padded_and_one_over_the_limit_is_refused():
    env = batch(JobQueue, max_sequence_length=3)
    env.reset(0)
    for _ in range(9):
        seen = step(env).observation
        assert seen["observation_jobs_items"][0, 0] == env.model.internal_env.answer
        assert seen["observation_jobs_present"].sum() == round(3 * seen["observation_load"].item())
    with pytest.raises(UsageError, match="'jobs' has 3 items.*max_sequence_length"):  # noqa: PT012
        env = batch(JobQueue, max_sequence_length=2)
        env.reset(0)
        for _ in range(9):
            step(env)
    assert list(batch(JobQueue, reading_version=2).leaves) == ["observation_load"]


_BOX = spaces.Box(1, 2, (2,))


@pytest.mark.parametrize(("stack", "length"), [(False, 0), (False, 2), (True, 2)])
@pytest.mark.parametrize(
    "item",
    [
        _BOX,
        spaces.Discrete(3, start=2),
        spaces.MultiDiscrete([2, 3]),
        spaces.Dict(at=_BOX, on=spaces.MultiBinary(2)),
        spaces.Tuple([_BOX, spaces.Discrete(2)]),
    ],
)
def test_any_sequence_of_arrays_fits_its_padded_space(item, stack, length):
    space = spaces.Dict(things=spaces.Sequence(item, stack=stack), seed=0)
    readable, drawn = readable_space(space, 4), {"things": space["things"].sample((length, None))}
    padded = pad_sequences(readable, drawn)
    assert readable.contains(padded)
    assert padded["things"]["present"].tolist() == [1] * length + [0] * (4 - length)
    kept = tf.nest.map_structure(lambda x: x[:length], padded["things"]["items"])
    if stack:
        assert_same(tf.nest.flatten(kept), tf.nest.flatten(drawn["things"]))
    for index, each in enumerate(() if stack else drawn["things"]):
        assert_same([x[index] for x in tf.nest.flatten(kept)], tf.nest.flatten(each))
    assert_same(pad_sequences(readable, padded), padded)


def with_text(say):
    env = Sensors()
    space = spaces.Dict(readings=env.observation_space, order=spaces.Text(9))
    return wrappers.TransformObservation(env, lambda x: {"readings": x, "order": say(x)}, space)


def test_what_cannot_be_read_is_left_out_only_while_it_says_nothing_or_on_request():
    assert list(batch(lambda: with_text(lambda _: "go")).leaves) == ["observation_readings"]
    telling = partial(with_text, lambda x: str(x.argmax()))
    with pytest.raises(UsageError, match=r"'order' changes.*ignored_keys = \['order'\]"):
        batch(telling)
    assert list(batch(telling, ignored_keys=["order"]).observation_space) == ["readings"]
    with pytest.raises(UsageError, match=r"names 'orders'.*\['readings', 'order'\]"):
        batch(telling, ignored_keys=["orders"])


def test_an_image_that_fills_one_level_of_its_bounds_is_refused():
    def make(high):
        image, space = np.linspace(0, 1, 3072).reshape(32, 32, 3), spaces.Box(0, high, (32, 32, 3))
        return wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda _: image, space)

    assert batch(partial(make, 1)).rows == 1
    with pytest.raises(UsageError, match="Declare its real bounds"):
        batch(partial(make, 255))
