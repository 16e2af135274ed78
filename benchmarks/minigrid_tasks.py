"""What the table `exploration` adds to MiniGrid: a test of success, noise, and events."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation
from minigrid.core.constants import OBJECT_TO_IDX, STATE_TO_IDX


def is_paid(observation, reward, terminated):
    return reward > 0


class Noisy(TransformObservation):
    """The view as floats, with Gaussian noise of deviation 0.1 on every one, as in DEIR's tests."""

    def __init__(self, env):
        space = Box(-np.inf, np.inf, env.observation_space["image"].shape)
        super().__init__(env, lambda x: self.np_random.normal(x["image"], 0.1).astype("f"), space)


gymnasium.register("NoisyDoorKey-v0", lambda: Noisy(gymnasium.make("MiniGrid-DoorKey-8x8-v0")))


def has_key(observation):
    return observation["image"][3, 6, 0] == OBJECT_TO_IDX["key"]  # its own cell shows what it holds


def has_opened_its_door(observation):
    view = observation["image"]
    is_open = (view == [OBJECT_TO_IDX["door"], view[3, 6, 1], STATE_TO_IDX["open"]]).all(axis=2)
    return has_key(observation) and is_open.any()


EVENTS = {"key": has_key, "door": has_opened_its_door}
