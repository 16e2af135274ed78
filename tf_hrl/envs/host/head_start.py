"""Begins a step before its result is wanted, and times whether that pays."""

import time
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from tf_hrl.envs.host.caller import CallerThread

LEAST_SECONDS = 2.5e-4  # of a step and of the work beside it; waking a thread takes a fifth of that

Pieces = list[np.ndarray]


class HeadStart:
    """Runs `step` on the caller's thread, from `begin` or else within `finish`."""

    def __init__(self, step: Callable[..., Pieces], thread: CallerThread) -> None:
        self._step, self._thread = step, thread
        self._begun: Future | None = None
        self._stepped = self._waited = 0.0

    def begin(self, *command: np.ndarray) -> None:
        """Starts the step that the next `finish` will ask for."""
        self._begun = self._thread.begin(self._timed_step, *command)

    def finish(self, *command: np.ndarray) -> Pieces:
        """Gives the step's result."""
        begun, self._begun, start = self._begun, None, time.perf_counter()
        pieces = begun.result() if begun else self._timed_step(*command)
        self._waited += time.perf_counter() - start
        return pieces

    def forget(self) -> None:
        """Drops a step that was begun before a failure."""
        self._begun = None

    def pays(self, seconds: float, steps: int) -> bool:
        """Whether the steps since the last call, and the rest of `seconds`, were both long."""
        shorter = min(self._stepped, seconds - self._waited)
        self._stepped = self._waited = 0.0
        return shorter / steps > LEAST_SECONDS

    def _timed_step(self, *command: np.ndarray) -> Pieces:
        start, pieces = time.perf_counter(), self._step(*command)
        self._stepped += time.perf_counter() - start
        return pieces
