"""Toy tasks whose observations and rewards come in any units. `merit` is in the plain ones."""

from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

STEPS = 10


class Units(NamedTuple):
    scales: tuple = (1.0, 1.0)  # of the two elements of an observation
    offsets: tuple = (0.0, 0.0)
    slack: float = 0.0  # how far the declared bounds lie outside the true ones
    reward_scale: float = 1.0
    reward_offset: float = 0.0

    def read(self, point):
        return np.add(self.offsets, np.multiply(self.scales, point))

    def pay(self, merit):
        return self.reward_offset + self.reward_scale * merit

    def space(self):
        return Box(self.read(-1) - self.slack, self.read(1) + self.slack, dtype=np.float64)


class Quiz(gymnasium.Env):
    """Shows a point. The best answer, of merit 1, is its quadrant or else the point itself.

    An answer that ignores either element has a merit of 0.75 at most, on average.
    """

    def __init__(self, units, discrete):
        self.units, self.observation_space = units, units.space()
        self.action_space = Discrete(4) if discrete else Box(-1.0, 1.0, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.ask(), {}

    def step(self, action):
        if isinstance(self.action_space, Discrete):
            merit = float(action == (self.point > 0) @ [1, 2])
        else:
            merit = 1 - np.abs(action - self.point).mean()
        self.time += 1
        return self.ask(), self.units.pay(merit), False, self.time == STEPS, {"merit": merit}

    def ask(self):
        self.point = self.np_random.uniform(0.3, 0.8, 2) * self.np_random.choice([-1, 1], 2)
        return self.units.read(self.point)


class Reach(gymnasium.Env):
    """A point moves in a square for 30 steps. Each step that ends near the goal has merit 1."""

    def __init__(self, units, discrete):
        self.units, space = units, units.space()
        self.observation_space = Dict(observation=space, achieved_goal=space, desired_goal=space)
        self.action_space = Box(-1.0, 1.0, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, (self.point, self.goal) = 0, self.np_random.uniform(-0.9, 0.9, (2, 2))
        return self.show(), {}

    def step(self, action):
        self.time, self.point = self.time + 1, np.clip(self.point + 0.15 * action, -1, 1)
        seen = self.show()
        merit = float(self.is_near(seen["achieved_goal"], seen["desired_goal"]))
        return seen, self.units.pay(merit), False, self.time == 3 * STEPS, {"merit": merit}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.units.pay(np.float64(self.is_near(achieved_goal, desired_goal)))

    def is_near(self, point, goal):
        return np.linalg.norm((point - goal) / self.units.scales, axis=-1) < 0.3

    def show(self):
        point, goal = self.units.read(self.point), self.units.read(self.goal)
        return {"observation": point, "achieved_goal": point, "desired_goal": goal}


def merits(policy, env, episodes=20):
    """The merit of each step that `policy` takes: [episodes, steps]."""
    found = []
    for episode in range(episodes):
        observation, is_first, over = env.reset(seed=1000 + episode)[0], True, False
        while not over:
            observation, _, _, over, info = env.step(policy.act(observation, is_first))
            is_first = False
            found.append(info["merit"])
    return np.reshape(found, [episodes, -1])
