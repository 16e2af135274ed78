"""Machine tending: a task of four stages, with one reward at the end."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

_SPEED, _GRASP, _FIT = 0.15, 0.06, 0.12
_BELT_Y, _MACHINING_STEPS = -0.9, 5


class MachineTending(gymnasium.Env):
    """A hand takes a blank, loads the machine, takes the finished part and puts it in its slot.

    The action is the hand's velocity in x and y, and a grip that holds while it is above 0. The
    blank, the machine and the slot on the belt are elsewhere in each episode. Letting the part go
    anywhere but in the machine or, once finished, in the slot ends the episode without reward.
    """

    def __init__(self) -> None:
        points = {name: Box(-1, 1, (2,)) for name in ("hand", "part", "machine", "slot")}
        self.observation_space = Dict(
            points | {x: Box(0, 1, (1,)) for x in ("holding", "progress")}
        )
        self.action_space = Box(-1, 1, (3,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        draw = self.np_random.uniform
        self._hand, self._slot = draw(-0.3, 0.3, 2), np.array([draw(-0.9, 0.9), _BELT_Y])
        self._part, self._machine = draw([-0.9, 0.3], [-0.4, 0.9]), draw([0.4, 0.3], [0.9, 0.9])
        self._is_held, self._steps_machined = False, 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._hand = np.clip(self._hand + _SPEED * np.clip(action[:2], -1, 1), -1, 1)
        is_finished, is_over = self._steps_machined == _MACHINING_STEPS, False
        if self._is_held:
            self._part, self._is_held = self._hand, bool(action[2] > 0)
            is_over = not (self._is_held or self._is_at(self._machine, _FIT))
        elif self._is_at(self._machine, _FIT) and not is_finished:
            self._steps_machined += 1
        else:
            self._is_held = bool(action[2] > 0) and self._is_at(self._hand, _GRASP)
        success = is_over and is_finished and self._is_at(self._slot, _FIT)
        return self._observe(), float(success), is_over, False, {"is_success": success}

    def _is_at(self, place: np.ndarray, tolerance: float) -> bool:
        return bool(np.abs(self._part - place).max() < tolerance)

    def _observe(self) -> dict[str, np.ndarray]:
        values = {"hand": self._hand, "part": self._part, "machine": self._machine}
        values |= {"slot": self._slot, "holding": np.array([self._is_held])}
        values["progress"] = np.array([self._steps_machined / _MACHINING_STEPS])
        return {name: x.astype(np.float32) for name, x in values.items()}
