"""The user's own code that the kept runs name. Changing what it computes spoils the recordings."""

import functools

import gin
import gymnasium
import numpy as np
from gymnasium import spaces

from tf_hrl.agents import TD3Agent
from tf_hrl.filters import ObservationNormalization
from tf_hrl.graph import (
    AgentParameters,
    EnvironmentEpisodes,
    EnvironmentParameters,
    HRLGraphManager,
    ScheduleParameters,
    VisualizationParameters,
)
from tf_hrl.hierarchy import GoalSpace, HindsightGoals


class Dot(gymnasium.Env):
    """A dot on a line, seen as a position and as a picture."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(
        observation=spaces.Box(-4, 4, (1,)), picture=spaces.Box(0, 255, (4, 4, 1), np.uint8)
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-2, 2, 1).astype(np.float32)
        return self._observe(), {}

    def step(self, action):
        self.position = np.clip(self.position + action, -4, 4)
        return self._observe(), -abs(float(self.position[0])), False, False, {}

    def _observe(self):
        picture = self.np_random.integers(256, size=(4, 4, 1), dtype=np.uint8)
        return {"observation": self.position.copy(), "picture": picture}


class Ledge(gymnasium.Env):
    """A goal environment with a fixed goal, and a fall that only `info` explains."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(
        {key: spaces.Box(-9, 9, (1,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-0.5, 0.5, 1).astype(np.float32)
        return self._observe(), {}

    def step(self, action):
        self.position = np.clip(self.position + action, -9, 9)
        observation, info = self._observe(), {"fell": bool(self.position[0] < -0.7)}
        goals = observation["achieved_goal"], observation["desired_goal"]
        reached = bool(self.compute_terminated(*goals, {}))
        reward = float(self.compute_reward(*goals, info))
        return observation, reward, reached or info["fell"], False, info | {"is_success": reached}

    def compute_reward(self, achieved_goal, desired_goal, info):
        fell = info.get("fell", False) if isinstance(info, dict) else False
        return -np.abs(achieved_goal - desired_goal)[..., 0] - 10.0 * fell

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.abs(achieved_goal - desired_goal)[..., 0] < 0.2

    def _observe(self):
        position, goal = self.position, np.float32([3])
        return dict(observation=position.copy(), achieved_goal=position.copy(), desired_goal=goal)  # noqa: C408


class Board(gymnasium.Env):
    """Pays for naming the lit cell of a 0/1 board. Its mask is a hint that may be ignored."""

    action_space = spaces.Discrete(4)
    observation_space = spaces.Box(0, 1, (2, 2), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._light()

    def step(self, action):
        reward = 1.0 if action == self.lit else 0.25
        observation, info = self._light()
        return observation, reward, False, False, info

    def _light(self):
        self.lit = self.np_random.integers(4)
        board = np.eye(4, dtype=np.uint8)[self.lit]
        return board.reshape(2, 2), {"action_mask": board.astype(np.int8)}


class Skip(gymnasium.Wrapper):
    def step(self, action):
        total = 0.0
        for _ in range(2):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


@gin.configurable
def kept_dot():
    return Dot()


@gin.configurable
def kept_ledge():
    return Ledge()


@gin.configurable
def kept_board():
    return Skip(gymnasium.wrappers.TimeLimit(Board(), 6))


@gin.configurable
def kept_graph_manager():
    """A hierarchy that no binding reaches."""
    agent = functools.partial(TD3Agent, hidden_sizes=[4], batch_size=16)
    shared = {"agent": agent, "input_filter": [ObservationNormalization()], "memory_size": 40}
    return HRLGraphManager(
        [
            AgentParameters(relabellers=[HindsightGoals()], **shared),
            AgentParameters(in_action_space=GoalSpace(low=-2, high=2), **shared),
        ],
        EnvironmentParameters(Ledge, max_frames=5),
        ScheduleParameters(20, 1000, 1000, EnvironmentEpisodes(1)),
        VisualizationParameters(tensorboard=False),
        consecutive_steps_to_run_each_level=2,
    )
