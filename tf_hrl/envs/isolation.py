"""Keeps the copies of an environment from meeting in their process's global state."""

import random
from typing import Any

import gymnasium
import numpy as np
from numpy.random import mtrand

_CALLS_TO_WATCH = 64


class Isolation:
    """While it is entered, one copy has the global generators and its OpenGL context to itself.

    So an environment that draws from `np.random` or `random` repeats from its seed too.
    """

    def __init__(self, simulator: gymnasium.Env) -> None:
        self._simulator = simulator
        self._numpy: Any = np.random.MT19937(0)
        self._python: Any = random.Random(0).getstate()
        # Swapping Python's generator is slow, so that stops if the first calls draw nothing.
        self._calls_to_watch, self._draws_from_python = _CALLS_TO_WATCH, False

    def seed(self, seed: int) -> None:
        """Seeds this copy's global generators."""
        with self:
            np.random.seed(seed % 2**32)  # noqa: NPY002
        if self._swaps_python():
            self._python = random.Random(seed).getstate()

    def __enter__(self) -> None:
        self._swap()
        # Gymnasium's MuJoCo tasks draw in whichever context was bound last, which may be gone.
        renderer = getattr(self._simulator, "mujoco_renderer", None)
        if (viewer := getattr(renderer, "viewer", None)) is not None:
            viewer.make_context_current()
        self._python_at_entry = random.getstate() if self._calls_to_watch else None

    def __exit__(self, *_: object) -> None:
        self._swap()
        if self._calls_to_watch:
            self._draws_from_python |= self._python != self._python_at_entry
            self._calls_to_watch -= 1

    def _swaps_python(self) -> bool:
        return self._draws_from_python or self._calls_to_watch > 0

    def _swap(self) -> None:
        self._numpy, generator = mtrand.get_bit_generator(), self._numpy
        mtrand.set_bit_generator(generator)
        if self._swaps_python():
            self._python, state = random.getstate(), self._python
            random.setstate(state)
