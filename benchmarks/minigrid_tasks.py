"""What the table `exploration` adds to MiniGrid: a test of success, noise, and events."""

import gymnasium
import minigrid  # noqa: F401  # It registers the tasks.
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation


def is_paid(observation, reward, terminated):
    return reward > 0


class Noisy(TransformObservation):
    """The view as floats, with Gaussian noise of deviation 0.1 on every one, as in DEIR's tests."""

    def __init__(self, env):
        space = Box(-np.inf, np.inf, env.observation_space["image"].shape)
        super().__init__(env, lambda x: self.np_random.normal(x["image"], 0.1).astype("f"), space)


gymnasium.register("NoisyDoorKey-v0", lambda: Noisy(gymnasium.make("MiniGrid-DoorKey-8x8-v0")))
