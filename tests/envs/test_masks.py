"""Finding and reading action masks."""

import re
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces, wrappers

from tests.envs.simulators import Wheel
from tests.envs.stepping import assert_same, batch, play, step
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import compiled
from tf_hrl.envs import TensorEnvironment
from tf_hrl.envs.batch import Command

CONVENTIONS = ["info", "method", "entry"]
EMPTY = np.zeros(4, np.int8)


def wheel(gives, rows=1, **options):
    return batch(lambda: gymnasium.Wrapper(Wheel(gives, **options)), rows)


@pytest.mark.parametrize("gives", CONVENTIONS)
def test_each_observation_comes_with_its_own_mask(gives):
    env = wheel(gives, rows=2)
    assert env.mask_name == ("observation_action_mask" if gives == "entry" else "action_mask")
    assert "action_mask" not in env.leaves
    first = env.reset(0)
    steps = play(env, first, 7)
    for seen in [first, *(x for each in steps for x in (each.observation, each.next_observation))]:
        assert seen.keys() == env.observation_spec.keys()
        place = seen.get("observation", seen.get("observation_place"))
        np.testing.assert_array_equal(seen[env.mask_name], np.arange(4) != np.asarray(place))


@pytest.mark.parametrize("gives", CONVENTIONS)
def test_the_first_reading_version_finds_no_mask_and_tries_nothing(gives):
    env = batch(partial(Wheel, gives), reading_version=1)
    assert (env.mask_name, env.model.internal_env.seeds) == (None, [])


def test_taxi_has_a_mask_and_cartpole_has_none():
    assert batch("Taxi-v4").observation_spec["action_mask"].shape == [6]
    assert batch("CartPole-v1").mask_name is None


@pytest.mark.parametrize("gives", CONVENTIONS)
def test_a_mask_may_be_empty_only_where_the_episode_ends(gives):
    env = wheel(gives, masks={3: EMPTY})
    assert not play(env, env.reset(0), 3)[-1].observation[env.mask_name].any()
    env = wheel(gives, masks={2: EMPTY})
    with pytest.raises(UsageError, match="is empty at step 2 of episode 1 of environment 0"):
        play(env, env.reset(0), 2)
    with pytest.raises(UsageError, match="is empty at step 0"):
        wheel(gives, masks={0: EMPTY}).reset(0)


@pytest.mark.parametrize("gives", ["info", "method"])
@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (None, "is missing at step 2 of an episode"),
        ([1, 1, 1], r"has 3 flags, but Discrete\(4\) needs 4"),
        (list("abcd"), "must be 4 flags"),
        ([0, 0, -np.inf, 0], "must be 4 flags"),
    ],
)
def test_a_bad_mask_is_named(gives, mask, message):
    env = wheel(gives, masks={2: mask})
    with pytest.raises(UsageError, match=message):
        play(env, env.reset(0), 2)


def changed(gives=None, **attributes):
    env = Wheel(gives)
    vars(env).update(attributes)
    return env


def with_actions(env, count):
    return wrappers.TransformAction(env, lambda action: 3 - action, spaces.Discrete(count))


def renamed_entry(env):
    space = spaces.Dict(legal_moves=env.observation_space["action_mask"])
    return wrappers.TransformObservation(env, lambda x: {"legal_moves": x["action_mask"]}, space)


@pytest.mark.parametrize(
    ("env", "problem"),
    [
        (changed("info", action_space=spaces.Box(0, 3, (1,), int)), "since the actions are a Box"),
        (with_actions(Wheel("method"), 3), "has 4 flags, but Discrete(3) needs 3"),
        (wrappers.FrameStackObservation(Wheel("entry"), 2), "has 8 flags"),
        (Wheel("info", masks={0: np.float32([0, 0, -np.inf, 0])}), "must be 4 flags"),
        (wrappers.FlattenObservation(Wheel("entry")), "that its wrappers take away"),
        (renamed_entry(Wheel("entry")), "the entry 'legal_moves', which is not read"),
        (changed(action_masks=EMPTY), "the attribute action_masks, which is not read"),
        (changed(turn=lambda: ([0], {"action_masks": EMPTY})), "info['action_masks'], which is"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_refused_unless_it_is_ignored(env, problem, caplog):
    with pytest.raises(UsageError, match=re.escape(problem) + ".*ignore_action_mask = True"):
        batch(lambda: env)
    assert batch(lambda: env, reading_version=2).mask_name is None  # A stored run keeps its inputs.
    assert problem in caplog.text
    env.unwrapped.step = lambda _: (env.unwrapped.turn()[0], 0, False, False, {})
    assert batch(lambda: env, ignore_action_mask=True).mask_name is None


def test_the_first_mask_that_fits_is_taken():
    inner = Wheel("entry")
    inner.action_masks = inner.mask
    env = batch(lambda: wrappers.FrameStackObservation(inner, 2))
    assert env.mask_source == "action_masks()"


@pytest.mark.parametrize("gives", CONVENTIONS)
def test_a_wrapper_that_renumbers_masked_actions_is_refused(gives):
    with pytest.raises(UsageError, match="TransformAction renumbers the actions, but not the mask"):
        batch(lambda: with_actions(Wheel(gives), 4))
    assert batch(lambda: wrappers.TransformAction(Wheel(gives), int, None)).mask_name


def test_a_last_observation_needs_no_mask():
    class Finished(Wheel):
        def mask(self):
            return [super().mask()][self.clock == self.length]  # IndexError at the end

    for env in (batch(partial(Finished, "method")), wheel("info", masks={3: None})):
        assert play(env, env.reset(0), 3)[-1].observation["action_mask"].all()


class StepOnly(Wheel):
    """Gives its mask from step `start` on, and pays for barred actions before that."""

    def __init__(self, start=1):
        super().__init__(length=5, masks=dict.fromkeys(range(start)))

    def step(self, action):
        return super().step((self.place + 1) % 4 if self.mask() is None else action)


def test_a_mask_that_only_steps_give_allows_everything_after_a_reset():
    env = batch(StepOnly)
    first = env.reset(0)
    assert first["action_mask"].numpy().all()
    for taken in play(env, first, 4):
        wanted = np.arange(4) != taken.observation["observation"]
        np.testing.assert_array_equal(taken.observation["action_mask"], wanted)
    assert batch(StepOnly, reading_version=2).mask_name is None


def test_a_mask_that_turns_up_later_is_refused():
    env = batch(partial(StepOnly, 2))
    env.reset(0)
    step(env)
    with pytest.raises(UsageError, match="at step 2 of an episode, but not when it was tried"):
        step(env)


@pytest.mark.parametrize("in_entry", [False, True])
def test_a_tuple_of_masks_is_joined_and_each_element_needs_a_choice(in_entry):
    class Dials(gymnasium.Env):
        action_space = spaces.MultiDiscrete([2, 3])
        parts = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])
        observation_space = spaces.Dict({"action_mask" if in_entry else "other": parts})

        def reset(self, *, seed=None, options=None):
            return self.show(np.int8([0, 1]), np.int8([1, 0, 1]))

        def step(self, action):
            observation, info = self.show(np.int8([0, 0]), np.int8([1, 1, 1]))
            return observation, 0.0, False, False, info

        def show(self, *mask):
            return dict.fromkeys(self.observation_space, mask), {"action_mask": mask}

    env = batch(Dials)
    assert env.reset(0)["action_mask"].numpy().tolist() == [[0, 1, 1, 0, 1]]
    with pytest.raises(UsageError, match="is empty at step 1"):
        step(env, [1, 0])


@pytest.mark.parametrize("gives", CONVENTIONS)
def test_masks_survive_a_replay(gives):
    original, copy = wheel(gives, rows=2), wheel(gives, rows=2)
    observation = play(original, original.reset(0), 5)[-1].next_observation
    assert copy.replay(original.get_record()) is None
    assert_same(copy.get_record(), original.get_record())
    assert_same(play(copy, observation, 4), play(original, observation, 4))


def test_a_replay_that_diverges_restarts_rather_than_break_the_rules():
    original, copy = wheel("info", rows=8), wheel("info", rows=8)
    play(original, original.reset(0), 2)
    restarted, _ = copy.replay(original.get_record() | {"seed": np.array(1)})
    assert restarted.any()


class Countdown(TensorEnvironment):
    """Allows the actions from its step count up, so none after two steps."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(2))

    def reset(self, rows, rng):
        return tf.zeros([rows, 1])

    def observe(self, state):
        return {"action_mask": state <= [0.0, 1.0]}

    def step(self, state, action, rng):
        return state + 1, 0.0, False


def test_a_tensor_task_reports_its_first_empty_mask_from_a_compiled_loop():
    env = batch(Countdown, rows=2)
    command = Command(tf.ones([2], tf.int64), *[tf.zeros([2], tf.bool)] * 2)
    assert env.mask_name == "observation_action_mask"
    env.reset(0)
    with pytest.raises(UsageError, match="is empty at step 2 of"), env.own_errors():
        compiled(lambda: [env.step(command) for _ in range(3)])()
    ending = batch(Countdown, max_frames=2)
    assert not play(ending, ending.reset(0), 2)[-1].observation[env.mask_name].any()
