"""Moves a goal that `reset` gives in its info, as OGBench's does, into the observation."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tf_hrl.core.errors import UsageError

_ENTRIES = ("observation", "desired_goal")


class GoalFromInfo(gymnasium.Wrapper):
    """Observes {'observation': s, 'desired_goal': g}, where g is `info[key]` of the last reset."""

    def __init__(self, env: gymnasium.Env, key: str) -> None:
        super().__init__(env)
        self._key, self._goal = key, None
        self.observation_space = spaces.Dict(dict.fromkeys(_ENTRIES, env.observation_space))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        # OGBench draws its tasks from NumPy's global generator, whatever the seed.
        before = np.random.get_state()  # noqa: NPY002
        if seed is not None:
            np.random.seed(seed % 2**32)  # noqa: NPY002
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            np.random.set_state(before)  # noqa: NPY002
        if self._key not in info or np.shape(info[self._key]) != np.shape(observation):
            raise UsageError(
                f"EnvironmentParameters.goal_info_key is {self._key!r}, but the info of reset has "
                f"no observation under that key; its keys are {list(info)}. Use an environment "
                "that gives a goal there or as 'desired_goal', or a config without goals."
            )
        self._goal = info[self._key]
        return self._observe(observation), info

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, *results = self.env.step(action)
        return self._observe(observation), *results

    def _observe(self, observation: Any) -> dict[str, Any]:
        return dict(zip(_ENTRIES, (observation, self._goal), strict=True))
