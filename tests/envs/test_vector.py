"""Vector environments give training what a plain loop over single ones would."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import NormalizeObservation
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_hrl
from tests import toys
from tests.commands import command, metrics
from tf_hrl.core.errors import UsageError
from tf_hrl.core.steps import EnvironmentEpisodes
from tf_hrl.envs.vector import Vector
from tf_hrl.hierarchy import GoalSpace, Skills, Stall

MODES = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda x: x.value)


class Scripted(gymnasium.Env):
    """Sees its time and pays it. It ends at `length`, in the way given, and bars one action."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(3)
    default_input_filter = ()

    def __init__(self, length=3, terminates=True):
        self.length, self.terminates = length, terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.tell()

    def step(self, action):
        assert action != self.time % 3, "barred"
        self.time += 1
        (observation, info), over = self.tell(), self.time == self.length
        info |= {"is_success": over and self.terminates, "twice": 2 * self.time}
        info["success"] = True  # which `is_success` outranks
        return observation, self.time, over and self.terminates, over and not self.terminates, info

    def tell(self):
        return np.float32([self.time]), {"action_mask": np.int8(np.arange(3) != self.time % 3)}


def vector(mode, rows):
    return SyncVectorEnv([partial(Scripted, *row) for row in rows], autoreset_mode=mode)


def plain_loop(env, count):
    seen, (observation, _) = [], env.reset()
    while len(seen) < count:
        after, reward, terminated, truncated, _ = env.step((env.time + 1) % 3)
        seen.append([observation[0], reward, after[0], terminated])
        observation = env.reset()[0] if terminated or truncated else after
    return seen


@MODES
@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=2, max_size=3))
def test_what_is_stored_and_counted_is_what_single_environments_give(mode, rows):
    graph = toys.build([toys.level("dqn", input_filter=[])], partial(vector, mode, rows))
    with closing(graph):
        graph.heatup(8 * len(rows))
        counts = []
        for index, row in enumerate(rows):
            stored = toys.stored(graph, row=index)
            times = [x["observation"][:, 0] for x in (stored.observation, stored.next_observation)]
            seen = np.column_stack([times[0], stored.reward, times[1], stored.terminal]).tolist()
            assert seen == plain_loop(Scripted(*row), len(seen))
            counts.append(len(seen))
        assert graph.env_steps == sum(counts) >= 8 * len(rows)


@MODES
def test_a_reset_step_is_in_no_turn_and_no_evaluated_episode(mode):
    def make(num_envs):
        return vector(mode, [(5, True)] * num_envs)

    worker = toys.level(None, in_action_space=Skills([0, 1, 2]))
    levels = [toys.level("dqn", input_filter=[]), worker]
    graph = toys.build(levels, make, limits=[1, 1], num_envs=2, log_info=["twice"])
    with closing(graph):
        graph.heatup(20)
        assert toys.stored(graph).reward.numpy().tolist() == [1, 2, 3, 4, 5] * 2
        line = graph.evaluate(EnvironmentEpisodes(5))
    assert [line[x] for x in ("episodes", "return_mean", "episode_length")] == [5, 15, 5]
    assert (line["success_rate"], line["info/twice/last"]) == (1, 10)


@MODES
def test_a_managers_turns_do_not_count_the_reset_step(mode):
    def make(num_envs):
        copies = [partial(toys.GymCounter, 5)] * num_envs
        return SyncVectorEnv(copies, autoreset_mode=mode)

    rewards = []
    for env in (make, partial(toys.GymCounter, 5)):
        with closing(toys.build(toys.scripted_levels([0]), env, [1, 2], num_envs=2)) as graph:
            graph.heatup(30)
            rewards.append([[x[0], *x[2:]] for x in toys.transitions(graph)])
    assert rewards[0] == rewards[1]
    assert [x[2] for x in rewards[0]] == [2, 4, 5] * 3


def test_an_instance_is_trained_on_whole_and_left_open():
    env = vector(AutoresetMode.NEXT_STEP, [(3, True)] * 3)
    with closing(tf_hrl.Model("dqn", env, 0)) as model:
        assert model.evaluate(4).metrics["return_mean"] == 6
        assert model.graph.collector.env.rows == 3
    assert not env.closed


def unknown_mode():
    env = vector(AutoresetMode.NEXT_STEP, [(3, True)] * 2)
    env.metadata, env.autoreset_mode = {}, None
    return env


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (unknown_mode, "does not say when it resets"),
        (lambda: NormalizeObservation(vector("NextStep", [()] * 2)), "normalises by statistics"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(make, message):
    with pytest.raises(UsageError, match=message):
        toys.build([toys.level("dqn")], make, num_envs=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ["--env=envpool:CartPole-v1"],
        ["--env=CartPole-v1", "--gin_param=EnvironmentParameters.vectorized=True"],
    ],
    ids=["envpool", "vector_entry_point"],
)
def test_a_batched_simulator_is_learnt_and_a_resume_says_what_is_new(flags, tmp_path, capsys):
    flags = ["--root_dir", tmp_path, "--gin_file=ppo", "--seed=100", *flags]
    flags += ["--gin_param=ScheduleParameters.steps_between_evaluation_periods=10000"]
    assert command("train", *flags, "--gin_param=train.max_steps=20000") == 0
    assert command("train", *flags, "--gin_param=train.max_steps=30000") == 0
    assert "part of a vector environment" in "".join(capsys.readouterr())
    lines = [x for x in metrics(tmp_path) if x["episodes"]]
    assert all(x["return_mean"] == pytest.approx(x["episode_length"]) for x in lines)
    assert max(x["return_mean"] for x in lines if x["phase"] == "eval") > 90  # Chance gives 22.
    assert (tmp_path / "report/index.html").exists()


@pytest.mark.parametrize("limit", [20, 1000])
def test_the_time_limit_is_that_of_the_copies_and_not_the_registrys(limit):
    env = gymnasium.make_vec("CartPole-v1", 2, "sync", max_episode_steps=limit)
    assert Vector(env).max_frames == limit


def test_a_stall_leaves_an_environment_alone_that_resets_only_by_itself():
    goals = GoalSpace([0], -100, 100, relative=True)
    levels = [toys.level("td3"), toys.level("dqn", in_action_space=goals, learners=[Stall(2)])]
    env = gymnasium.make_vec("CartPole-v1", 2, "vector_entry_point")
    graph = toys.build(levels, lambda: env, 3, num_envs=2)
    graph.heatup(200)
    assert graph.collector.figures()["episode_length"] >= 8  # The pole takes that long to fall.
