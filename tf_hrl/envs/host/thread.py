"""The one thread on which an environment with code of its own is stepped."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

_SECONDS_BETWEEN_LOOKS = 0.1


class StepThread:
    """TensorFlow's threads take turns, and a simulator may be tied to one, as OpenGL is."""

    def __init__(self) -> None:
        self._executor, self._identity = ThreadPoolExecutor(1, initializer=self._note_identity), 0
        self._latest: Future[Any] = Future()
        self._latest.set_result(None)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Runs a function there, and waits for it."""
        return self._executor.submit(function, *arguments).result()

    def start(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Starts a function there."""
        self._latest = self._executor.submit(function, *arguments)

    def result(self) -> Any:
        """Waits for what was last started, and gives what it returned."""
        return self._latest.result()

    def finishes_alone(self) -> bool:
        """Waits for what was last started, unless that is found waiting for TensorFlow."""
        while True:
            try:
                self._latest.exception(_SECONDS_BETWEEN_LOOKS)
            except TimeoutError:
                module = sys._current_frames()[self._identity].f_globals.get("__name__", "")
                if module.partition(".")[0] == "tensorflow":
                    return False
            else:
                return True

    def close(self) -> None:
        """Ends the thread."""
        self._executor.shutdown()

    def _note_identity(self) -> None:
        self._identity = threading.get_ident()
