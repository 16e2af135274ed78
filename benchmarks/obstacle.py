"""A point that has to pass a wall, and demonstrations that go round it on either side."""

from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box

SPEED, HALF_WIDTH = 0.1, 0.4


class Obstacle(gymnasium.Env):
    """From (0, -1) to (0, 1). Touching the block in the middle ends the episode."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.array([0, -1]) + self.np_random.uniform(-0.03, 0.03, 2)
        return self.place.astype("f"), {}

    def step(self, action):
        self.place = self.place + SPEED * action
        has_hit = (np.abs(self.place) < [HALF_WIDTH, 0.3]).all()
        is_there = bool(np.linalg.norm(self.place - [0, 1]) < 0.15)
        is_over = bool(has_hit or is_there)
        return self.place.astype("f"), float(is_there), is_over, False, {"is_success": is_there}


gymnasium.register("Obstacle-v0", Obstacle, max_episode_steps=60)


def demonstrate(path: Path, episodes: int = 200) -> None:
    """Each goes straight ahead for a while, and then by two corners on a side chosen at random."""
    env, rng, rows = Obstacle(), np.random.default_rng(0), []
    for episode in range(episodes):
        side, (place, _), is_over = rng.choice([-0.65, 0.65]), env.reset(seed=episode), False
        corners = [(0, -0.7), (side, -0.5), (side, 0.5), (0, 1)]
        while not is_over:
            corners = corners[
                int(len(corners) > 1 and np.linalg.norm(corners[0] - place) < SPEED) :
            ]
            way = corners[0] - place
            action = np.clip(way / np.linalg.norm(way) + rng.normal(0, 0.1, 2), -1, 1)
            after, reward, is_over, _, _ = env.step(action)
            rows.append((place, action, after, reward, is_over, False))
            place = after
    keys = ("observations", "actions", "next_observations", "rewards", "terminals", "timeouts")
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True)))
