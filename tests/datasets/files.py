"""Small datasets on a line, where the observation is [position] and an action adds to it."""

import gymnasium
import numpy as np
from gymnasium import spaces

# Two episodes: 0, 1, 1.5, 2 is cut off, and 10, 9 terminates.
D4RL = {
    "observations": [[0.0], [1], [1.5], [10]],
    "next_observations": [[1.0], [1.5], [2], [9]],
    "actions": [[1.0], [0.5], [0.5], [-1]],
    "rewards": [1.0, 2, 3, 4],
    "terminals": [False, False, False, True],
    "timeouts": [False, False, True, False],
}


def saved(folder, arrays=D4RL, **changes):
    """A change of None leaves that key out."""
    path = folder / "episodes.npz"
    np.savez(path, **{key: x for key, x in (arrays | changes).items() if x is not None})
    return path


def walks(episodes=64, steps=12, seed=0):
    """In OGBench's layout: each episode goes one way for half its steps, and then draws again."""
    rng = np.random.default_rng(seed)
    ways = np.repeat(rng.choice([-1.0, 1.0], (episodes, 2)), steps // 2, axis=1)
    actions = ways * rng.uniform(0.5, 1, ways.shape)
    places = rng.uniform(-6, 6, (episodes, 1)) + np.cumsum(actions, axis=1) - actions
    return {
        "observations": places.reshape(-1, 1),
        "actions": actions.reshape(-1, 1),
        "terminals": np.tile(np.arange(steps) == steps - 1, episodes),
    }


class Line(gymnasium.Env):
    """As in OGBench, its goal is in the info, and is drawn from the global generator."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1.0, 1.0, (1,))
    default_input_filter = ()

    def reset(self, *, seed=None, options=None):
        self.place, self.goal = np.random.uniform(-7, 7, (2, 1)).astype(np.float32)  # noqa: NPY002
        self.steps = 0
        return self.place, {"goal": self.goal}

    def step(self, action):
        self.place, self.steps = self.place + action, self.steps + 1
        success = bool(abs(self.place - self.goal)[0] < 0.75)
        return self.place, float(success), success, self.steps == 30, {"success": success}
