"""Small hierarchies of each kind, and recordings of their evaluation."""

from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.agents import BootstrappedDQNAgent, DQNAgent, PPOAgent, SACAgent, TD3Agent
from tf_hrl.core.spaces import leaves, split
from tf_hrl.filters import (
    BoxDiscretization,
    FrameStack,
    Greyscale,
    ObservationNormalization,
    Resize,
)
from tf_hrl.graph import (
    AgentParameters,
    BasicRLGraphManager,
    EnvironmentParameters,
    EnvironmentSteps,
    HRLGraphManager,
    ScheduleParameters,
    TaskParameters,
)
from tf_hrl.hierarchy import GoalSpace, Skills
from tf_hrl.training.snapshot import weight_variables

ROWS, STEPS = 3, 40
PLANE = spaces.Box(-10, 10, (2,))


class Drift(gymnasium.Env):
    """A point that is pushed about. Episodes last from 5 to 19 steps, so rows fall out of step."""

    observation_space = spaces.Dict(observation=PLANE, achieved_goal=PLANE, desired_goal=PLANE)
    action_space = spaces.Box(np.float32([-1, 0]), np.float32([1, 0.5]))

    def __init__(self, logs=None):
        self.log = []
        if logs is not None:
            logs.append(self.log)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.target = self.np_random.uniform(-5, 5, (2, 2)).astype(np.float32)
        self.clock, self.length = 0, self.np_random.integers(5, 20)
        self.latest = self.observe()
        return self.latest, {}

    def step(self, action):
        self.log.append((self.latest, self.clock == 0, np.array(action)))
        push = np.resize(action, 2) + self.np_random.normal(size=2)
        self.position = np.clip(self.position + push, -10, 10).astype(np.float32)
        self.clock += 1
        self.latest = self.observe()
        reward = -np.linalg.norm(self.position - self.target)
        return self.latest, reward, False, self.clock == self.length, {}

    def observe(self):
        position = self.position
        return {"observation": position, "achieved_goal": position, "desired_goal": self.target}


class PlainDrift(Drift):
    observation_space = PLANE

    def observe(self):
        return self.position


class Screen(Drift):
    """Random pictures, a category, and three actions that are numbered from 1."""

    observation_space = spaces.Dict(
        {"Front Camera": spaces.Box(0, 255, (24, 24, 3), np.uint8), "room": spaces.Discrete(4)}
    )
    action_space = spaces.Discrete(3, start=1)

    def observe(self):
        blocks = self.np_random.integers(0, 256, (3, 3, 3), np.uint8)
        picture = blocks.repeat(8, axis=0).repeat(8, axis=1)
        return {"Front Camera": picture, "room": self.np_random.integers(4)}


def level(agent, **parameters):
    small = partial(agent, hidden_sizes=(16,))
    return AgentParameters(small, memory_size=1000, **parameters)


def goals(**settings):
    return GoalSpace(low=[-3, -3], high=[3, 3], relative=True, **settings)


def two_levels():
    normalise = [ObservationNormalization()]
    return Drift, [
        level(TD3Agent, input_filter=normalise, updates_per_step=0.5),
        level(TD3Agent, input_filter=normalise, updates_per_step=0.2, in_action_space=goals()),
    ]


def three_levels():
    stops_early = goals(threshold=2.0, stop_at_goal=True)
    return Drift, [
        level(SACAgent),
        level(BootstrappedDQNAgent, in_action_space=goals(), output_filter=[BoxDiscretization()]),
        level(PPOAgent, in_action_space=stops_early),
    ]


def stacked_frames():
    return Screen, [level(DQNAgent, input_filter=[Greyscale(), Resize(12, 12), FrameStack(3)])]


def skills():
    choices = Skills([lambda position: tf.tanh(position) * [1, 0], lambda _: [0.5, 0.5]])
    return PlainDrift, [level(DQNAgent), AgentParameters(in_action_space=choices)]


def build(env, levels, **env_settings):
    """A built graph without an evaluator, which takes time to make."""
    settings = {
        "env_params": EnvironmentParameters(env, **{"num_envs": ROWS} | env_settings),
        "schedule_params": ScheduleParameters(evaluation_steps=0),
    }
    if len(levels) == 1:
        graph = BasicRLGraphManager(levels[0], **settings)
    else:
        graph = HRLGraphManager(levels, consecutive_steps_to_run_each_level=3, **settings)
    return graph.create_graph(TaskParameters(seed=0, device="cpu"))


def scramble(graph):
    """Stands in for training: a new network's outputs are too near 0 to tell paths apart."""
    rng = np.random.default_rng(0)
    for variable in graph.policy.variables:
        if variable.shape.rank > 1:
            fan_in = variable.shape[:-1].num_elements()
            variable.assign(rng.normal(size=variable.shape) * 2 / np.sqrt(fan_in))
    for name, variable in weight_variables(graph.collector.stack).items():
        if "/input/" in name and variable.dtype.is_floating:  # the statistics of a normaliser
            variable.assign(rng.uniform(1, 9, variable.shape).astype(np.float32))


class Recording(NamedTuple):
    """Arrays of [STEPS, ROWS, ...]."""

    observations: dict
    is_first: np.ndarray
    actions: np.ndarray

    def inputs(self):
        for step, is_first in enumerate(self.is_first):
            yield {name: x[step] for name, x in self.observations.items()} | {"is_first": is_first}


def record_evaluation(graph, logs):
    """What the graph's own evaluation saw and did. `logs` was given to its environments."""
    graph.evaluate(EnvironmentSteps(ROWS * STEPS))
    space = graph.policy.observation_space
    steps = list(zip(*(log[:STEPS] for log in logs), strict=True))
    observations = {
        name: np.array([[split(space, row[0])[name] for row in rows] for rows in steps], leaf.dtype)
        for name, leaf in leaves(space).items()
    }
    is_first, actions = (np.array([[row[i] for row in rows] for rows in steps]) for i in (1, 2))
    return Recording(observations, is_first, actions)
