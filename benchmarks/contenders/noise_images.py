"""An environment of random 84 by 84 frames, to fill a replay with images."""

import gymnasium
import numpy as np


class NoiseImages(gymnasium.Env):
    """Episodes of 500 steps, with no reward."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._frame(), {}

    def step(self, action):
        return self._frame(), 0.0, False, False, {}

    def _frame(self):
        return np.frombuffer(self.np_random.bytes(84 * 84), np.uint8).reshape(84, 84, 1)


gymnasium.register("NoiseImages-v0", NoiseImages, max_episode_steps=500)
