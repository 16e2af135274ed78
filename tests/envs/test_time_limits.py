"""A time limit stays where the user put it."""

import gymnasium
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit

from tests.cases.ordinary_envs import PayAtEnd, Skip
from tests.envs.stacks import FinedLimit, LimitIsTerminal, SecondTry
from tf_hrl.envs.wrappers import (
    GymWrapper,
    get_env,
    set_max_frames,
    step_limit,
    using_reading_version,
)


class Salary(gymnasium.Env):
    """Pays 1 for each frame, for ever."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


def limited(frames=40):
    return TimeLimit(Salary(), frames)


def episode(env):
    """Its steps, its return and whether it terminated."""
    env.reset()
    total = 0.0
    for steps in range(1, 1000):
        _, reward, done, reset = env.step(0)
        total += reward
        if reset:
            return steps, total, bool(done)
    return None


STACKS = {
    "plain": limited,
    "none": lambda: Skip(Salary()),
    "skip": lambda: Skip(limited()),
    "skip inside": lambda: TimeLimit(Skip(Salary()), 40),
    "pay": lambda: PayAtEnd(limited()),
    "pay between two": lambda: TimeLimit(PayAtEnd(limited()), 100),
    "skip between two": lambda: TimeLimit(Skip(limited(160)), 30),
    "subclass": lambda: FinedLimit(Salary(), 40),
    "overruled": lambda: SecondTry(limited()),
    "terminal": lambda: LimitIsTerminal(limited()),
}


@pytest.mark.parametrize("wrap", [get_env, GymWrapper])
@pytest.mark.parametrize(
    ("stack", "expected", "sure_to_end"),
    [
        ("plain", (40, 40, False), 40),
        ("skip", (10, 40, False), None),
        ("skip inside", (40, 160, False), 40),
        ("pay", (40, 40, False), None),
        ("pay between two", (40, 40, False), None),
        ("skip between two", (30, 120, False), 30),
        ("subclass", (40, -60, False), None),
        ("overruled", (80, 80, False), None),
        ("terminal", (40, 40, True), None),
    ],
)
def test_episodes_are_those_of_the_users_stack(wrap, stack, expected, sure_to_end):
    env = wrap(STACKS[stack]())
    assert [episode(env), episode(env)] == [expected, expected]
    assert step_limit(env) == sure_to_end


@pytest.mark.parametrize(
    ("stack", "max_frames", "expected"),
    [
        ("none", 5, (5, 20)),
        ("plain", 60, (60, 60)),
        ("skip", 20, (5, 20)),
        ("skip", 80, (20, 80)),
        ("skip inside", 80, (80, 320)),
        ("pay", 7, (7, 7)),
        ("pay", 60, (60, 60)),
        ("pay between two", 7, (7, 7)),
        ("pay between two", 150, (150, 150)),
        ("skip between two", 100, (100, 400)),
        ("subclass", 60, (60, -40)),
        ("overruled", 40, (40, 40)),
    ],
)
def test_max_frames_changes_the_limit_where_it_sits(stack, max_frames, expected):
    given, set_later = get_env(STACKS[stack](), max_frames), get_env(STACKS[stack]())
    set_max_frames(set_later, max_frames)
    for env in (given, set_later):
        assert episode(env)[:2] == expected
        assert env.max_frames == step_limit(env) == max_frames


@pytest.mark.parametrize(("max_frames", "expected"), [(7, 7), (60, 40)])
def test_gym_wrapper_only_shortens_a_limit(max_frames, expected):
    assert episode(GymWrapper(STACKS["pay"](), max_frames))[:2] == (expected, expected)


def test_outer_wrappers_record_the_episode_and_read_the_new_limit():
    made = RecordEpisodeStatistics(gymnasium.make("Pendulum-v1"))
    assert made.spec.max_episode_steps == 200
    env = get_env(made, 3)
    env.reset(seed=0)
    assert [env.step([0.0])[3] for _ in range(3)] == [False, False, True]
    assert env.info["episode"]["l"] == made.spec.max_episode_steps == 3


def test_assigning_max_frames_ends_episodes_sooner():
    env = get_env(STACKS["skip"]())
    env.max_frames = 3
    assert episode(env) == (3, 12, False)


@pytest.mark.parametrize(
    ("wrap", "stack", "max_frames", "expected"),
    [
        (get_env, "skip", None, (40, 160)),
        (get_env, "skip", 80, (80, 320)),
        (get_env, "pay", None, (40, 0)),
        (get_env, "subclass", None, (40, 40)),
        (GymWrapper, "pay", 7, (7, 0)),
        (GymWrapper, "overruled", 60, (40, 40)),
    ],
)
def test_reading_version_1_counts_outside_the_stack(wrap, stack, max_frames, expected):
    with using_reading_version(1):
        env = wrap(STACKS[stack](), max_frames)
        set_max_frames(env, 2)  # which is then left to the batch
    assert episode(env)[:2] == expected
    assert step_limit(env) == env.max_frames == expected[0]
    assert episode(get_env(STACKS["skip"]()))[0] == 10
