"""Training sees what a plain gymnasium loop sees, for random spaces and stacks of wrappers."""

import copy
from contextlib import closing
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces, wrappers
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests import toys
from tests.cases.ordinary_envs import PayAtEnd, Skip
from tests.envs.stacks import FinedLimit, LimitIsTerminal, SecondTry
from tf_hrl.agents import RandomAgent
from tf_hrl.core.random import Rng
from tf_hrl.core.spaces import left_out, pick
from tf_hrl.envs.batch import Command
from tf_hrl.envs.factory import make_batch
from tf_hrl.graph import AgentParameters, EnvironmentParameters
from tf_hrl.hierarchy import LevelManager

STEPS = 12


class Lottery(gymnasium.Env):
    """Random observations and endings, and a reward that depends on the action. It keeps a log."""

    def __init__(self, observations, actions, masked):
        self.observation_space, self.action_space = copy.deepcopy((observations, actions))
        self.masked = masked and isinstance(actions, spaces.Discrete)
        self.seeds, self.received, self.allowed = [], [], None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.seeds.append(seed)
            self.observation_space.seed(seed)
            if self.masked:  # for the whole episode, so that a frame skip may repeat an action
                self.allowed = np.arange(self.action_space.n) != seed % self.action_space.n
        return self.observation_space.sample(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert not self.masked or self.allowed[action - self.action_space.start], action
        self.received.append(np.array(action).tolist())
        noise, terminal, truncation = self.np_random.uniform(size=3)
        reward = noise + float(np.sum(action))
        return (
            self.observation_space.sample(),
            reward,
            terminal < 0.05,
            truncation < 0.03,
            self.info(),
        )

    def info(self):
        return {"action_mask": self.allowed} if self.masked else {}


LIMITS = {"limit": wrappers.TimeLimit, "fined": FinedLimit}
WRAPPERS = {
    "skip": Skip,
    "pay": PayAtEnd,
    "retry": SecondTry,
    "terminal": LimitIsTerminal,
    "statistics": wrappers.RecordEpisodeStatistics,
    "halve": partial(wrappers.TransformReward, func=lambda reward: reward / 2),
}


class Task(NamedTuple):
    observations: spaces.Space
    actions: spaces.Space
    masked: bool
    stack: list  # from the inside: a wrapper's name, or a limit's name and length
    max_frames: int | None

    def make(self, limit=None):
        env = Lottery(self.observations, self.actions, self.masked)
        for layer in self.stack:
            is_limit = isinstance(layer, tuple)
            env = LIMITS[layer[0]](env, limit or layer[1]) if is_limit else WRAPPERS[layer](env)
        return env

    def options(self):
        return {"max_frames": self.max_frames, "ignored_keys": list(left_out(self.observations))}

    def make_by_hand(self):
        """With `max_frames` written into the stack."""
        env = self.make(self.max_frames)
        return wrappers.TimeLimit(env, self.max_frames) if self.max_frames else env


_discrete = st.builds(spaces.Discrete, st.integers(2, 5), start=st.integers(-2, 2))
_small_arrays = st.one_of(
    _discrete,
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(2, 4), min_size=1, max_size=3)),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, 16, (2, 2)])),
    st.builds(
        spaces.Box,
        st.just(0),
        st.sampled_from([1, 3, 100]),
        st.sampled_from([(1,), (3,), (2, 2)]),
        st.sampled_from([np.float32, np.float64, np.int64, np.int8, np.uint8]),
    ),
    st.just(spaces.Box(np.float32([-2, 5]), np.float32([-1, 9]))),
)
_arrays = _small_arrays | st.sampled_from(
    [
        spaces.Box(-np.inf, np.inf, (2,)),
        spaces.Box(0, 1e10, (2,)),
        spaces.Box(0, 1, (4, 4, 3), np.uint8),
        spaces.Box(0, 255, (3, 40, 40), np.uint8),
    ]
)
_keys = st.sampled_from(["a", "A", "a b", "位置", "速度", "observation"])
_observations = st.recursive(
    _arrays,
    lambda parts: st.one_of(
        st.lists(parts, min_size=1, max_size=2).map(spaces.Tuple),
        st.dictionaries(_keys, parts, min_size=1, max_size=3).map(spaces.Dict),
        parts.map(lambda part: spaces.Dict(mission=spaces.Text(5), rest=part)),
    ),
    max_leaves=3,
)


@st.composite
def tasks(draw):
    limit = st.tuples(st.sampled_from(list(LIMITS)), st.integers(1, 9))
    max_frames = draw(st.none() | st.integers(1, 12))
    layers = draw(st.lists(st.sampled_from(list(WRAPPERS)), max_size=3, unique=True))
    layers += draw(st.lists(limit, max_size=1 if max_frames else 2))
    stack = draw(st.permutations(layers))
    actions = draw(_discrete | _small_arrays)
    return Task(draw(_observations), actions, draw(st.booleans()), stack, max_frames)


def plain_loop(task, seeds, actions):
    """Each step's (observation, reward, terminated, over), and what the simulator received."""
    env, seeds, steps = task.make_by_hand(), iter(seeds), []
    env.reset(seed=next(seeds))
    for action in actions:
        observation, reward, terminated, truncated, _ = env.step(action.astype(task.actions.dtype))
        steps.append((observation, reward, terminated, terminated or truncated))
        if terminated or truncated:
            env.reset(seed=next(seeds))
    return steps, env.unwrapped.received


def forget_trials(simulator):
    simulator.seeds, simulator.received = [], []


@settings(max_examples=40)
@given(tasks())
def test_a_batch_steps_as_a_plain_loop_does(task):
    made = []

    def make():
        made.append(task.make())
        return made[-1]

    with closing(make_batch(EnvironmentParameters(make, **task.options()), 2)) as env:
        level = LevelManager(AgentParameters(RandomAgent), env)
        simulators = [each.unwrapped for each in made]
        for simulator in simulators:
            forget_trials(simulator)
        observation, never, actions, steps = env.reset(1), tf.zeros([2], tf.bool), [], []
        for index in range(STEPS):
            mask = env.mask_name and level.output.agent_mask(observation[env.mask_name])
            action = level.output(level.agent.spaces.random_actions(2, Rng(index), mask))
            actions.append(action.numpy())
            steps.append(env.step(Command(tf.cast(action, env.action_spec.dtype), never, never)))
            observation = steps[-1].next_observation

    assert (env.mask_name is not None) == simulators[0].masked
    for row, simulator in enumerate(simulators):
        expected, received = plain_loop(task, simulator.seeds, np.array(actions)[:, row])
        assert simulator.received == received
        for step, (observation, reward, terminated, over) in zip(steps, expected, strict=True):
            assert step.reward.numpy()[row] == np.float32(reward)
            assert step.terminated.numpy()[row] == terminated
            assert (step.terminated.numpy() | step.truncated.numpy())[row] == over
            for name, leaf in env.leaves.items():
                wanted = np.asarray(pick(observation, leaf.path), leaf.dtype)
                np.testing.assert_array_equal(step.observation[name].numpy()[row], wanted)


_VECTOR = spaces.Box(0, 1, (2,))


@settings(max_examples=2)
@given(tasks(), st.just(True))
@example(Task(_VECTOR, spaces.Discrete(3), True, [("limit", 9), "skip", "pay"], None), False)
@example(Task(_VECTOR, spaces.Box(0, 3, (2,), np.int64), False, [("limit", 2), "pay"], 5), True)
@example(Task(_VECTOR, spaces.MultiBinary(16), False, [("fined", 3), "retry"], None), True)
def test_replay_holds_what_a_plain_loop_sees(task, eager):
    agent = "td3" if isinstance(task.actions, spaces.Box) else "dqn"
    levels = [toys.level(agent, updates_per_step=0)]
    with closing(toys.build(levels, task.make, eager=eager, **task.options())) as graph:
        simulator = toys.simulator(graph)
        forget_trials(simulator)
        graph.heatup(STEPS - 4)
        graph.train_and_act(4)
        stored = toys.stored(graph)

    actions = graph.levels[0].output(stored.action).numpy()
    expected, received = plain_loop(task, simulator.seeds, actions)
    _, rewards, terminals, endings = zip(*expected, strict=True)
    assert len(actions) == STEPS
    assert np.ravel(simulator.received) == pytest.approx(np.ravel(received))
    assert stored.reward.numpy() == pytest.approx(rewards)
    assert stored.terminal.numpy().tolist() == list(terminals)
    assert stored.starts_run.numpy().tolist() == [True, *endings[:-1]]
