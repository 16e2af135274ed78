"""Three NumPy controllers for tf_hrl/MachineTending-v0."""

import numpy as np
from gymnasium.spaces import Box

from tf_hrl.hierarchy import Controller


def move(observation, place, grip_on_the_way, grip_there):
    gap = (place - observation["hand"]) / 0.15  # in steps at full speed
    grip = grip_there if np.abs(gap).max() <= 1 else grip_on_the_way
    return [*np.clip(gap, -1, 1), grip]


def fetch(observation):
    return move(observation, observation["part"], -1, 1)


def load(observation):
    return move(observation, observation["machine"], 1, -1)


def deliver(observation, x):
    return move(observation, np.array([x[0], -0.9]), 1, -1)


def is_holding(observation):
    return observation["holding"][0] > 0


def is_empty(observation, *arguments):
    return not is_holding(observation)


SKILLS = [
    Controller(fetch, until=is_holding, can_start=is_empty),
    Controller(load, until=is_empty, can_start=is_holding),
    Controller(deliver, until=is_empty, can_start=is_holding, arguments=Box(-1, 1, (1,))),
]
