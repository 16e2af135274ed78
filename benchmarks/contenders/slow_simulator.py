"""An environment whose step waits for 10 ms, as one does that asks another program."""

import time

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class SlowCartPole(CartPoleEnv):
    """It sleeps rather than computes, so that eight copies need no eight cores."""

    def step(self, action):
        time.sleep(0.01)
        return super().step(action)


gymnasium.register("SlowCartPole-v0", SlowCartPole, max_episode_steps=500)
