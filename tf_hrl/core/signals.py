"""Ctrl-C and SIGTERM: a request to stop during training, and a clean exit at other times."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager


def exit_status(signal_number: int) -> int:
    return 128 + signal_number


def exiting_on_sigterm() -> AbstractContextManager[None]:
    """Makes SIGTERM unwind the stack, as Ctrl-C does, so that nothing half-made stays."""
    return _handling([signal.SIGTERM], lambda number: sys.exit(exit_status(number)))


@contextlib.contextmanager
def stopping_on_signals(stop: Callable[[], object]) -> Iterator[list[int]]:
    """Calls `stop` on either signal, and yields the list of the signals received."""
    received: list[int] = []

    def handle(number: int) -> None:
        received.append(number)
        stop()

    with _handling([signal.SIGINT, signal.SIGTERM], handle):
        yield received


@contextlib.contextmanager
def deferring_interrupt(stop: Callable[[], object]) -> Iterator[list[int]]:
    """Has a first Ctrl-C call `stop` in place of raising, and yields the signals received.

    A handler that the program has set for itself stays in charge.
    """
    received: list[int] = []

    def handle(number: int) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)
        stop()

    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with _handling([signal.SIGINT] if is_default else [], handle):
        yield received


@contextlib.contextmanager
def _handling(numbers: list[signal.Signals], handle: Callable[[int], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    previous = {each: signal.signal(each, lambda number, _: handle(number)) for each in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
