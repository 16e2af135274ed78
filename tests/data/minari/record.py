"""Writes `walk-v0` with Minari's own DataCollector, and what was played to `played.npz`.

It needs `minari[create,hdf5]`, and so JAX, which the tests do not.
"""

import os
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from minari import DataCollector

HERE = Path(__file__).parent


class Walk(gymnasium.Env):
    observation_space = spaces.Dict(
        place=spaces.Box(-9, 9, (2,), np.float64), body=spaces.Dict(steps=spaces.Discrete(6))
    )
    action_space = spaces.Box(-2, 2, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(-1, 1, 2), 0
        return {"place": self.place, "body": {"steps": 0}}, {}

    def step(self, action):
        self.place, self.steps = self.place + action, self.steps + 1
        observation = {"place": self.place, "body": {"steps": self.steps}}
        return observation, float(self.place[0]), bool(self.place[1] > 1), self.steps == 4, {}


if __name__ == "__main__":
    os.environ["MINARI_DATASETS_PATH"] = str(HERE)
    env, rng, steps = DataCollector(Walk()), np.random.default_rng(0), []
    for seed in range(5):
        (before, _), over = env.reset(seed=seed), False
        while not over:
            action = rng.uniform(-2, 2, 2).astype(np.float32)
            after, reward, terminated, truncated, _ = env.step(action)
            ends = [[*x["place"], x["body"]["steps"]] for x in (before, after)]
            steps.append([*ends[0], *action, reward, *ends[1], terminated])
            before, over = after, terminated or truncated
    env.create_dataset("walk-v0", algorithm_name="random")
    np.savez(HERE / "played.npz", steps=steps)
