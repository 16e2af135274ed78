"""Ctrl-C and SIGTERM as a request to stop, which training honours at its next checkpoint."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[list[int]]:
    """Calls `stop` on either signal, and yields the list of the signals received."""
    received: list[int] = []

    def handle(number: int, frame: Any) -> None:
        received.append(number)
        stop()

    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in _STOP_SIGNALS if in_main_thread}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
