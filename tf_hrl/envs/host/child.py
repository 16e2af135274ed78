"""The program of a process that holds some copies of an environment and answers for them."""

import inspect
import os
import pickle
import signal
import traceback
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import psutil

from tf_hrl.envs.host.simulators import Description, WrapperGroup
from tf_hrl.envs.making import Recipe, make_copies
from tf_hrl.envs.wrappers import GymWrapper


class Failure(NamedTuple):
    """An exception and its cause, which pickling would drop."""

    error: BaseException
    cause: BaseException | None


class Method:
    """Stands in an answer for a method of the environment, which has to run where that is."""


class PickledEntryPoint:
    """A registered class or function that is loaded, with all that it imports, only if called."""

    def __init__(self, entry_point: Callable[..., Any]) -> None:
        self._pickled = cloudpickle.dumps(entry_point)

    def __call__(self, **kwargs: Any) -> Any:
        return pickle.loads(self._pickled)(**kwargs)


class _Server:
    """The requests that a `WrapperGroup` does not answer by itself."""

    def __init__(self) -> None:
        self.group: Any = None

    def make(
        self, recipe: Recipe, registry: Mapping[str, bytes], count: int, processes: int
    ) -> tuple[Description, int] | None:
        warnings.filterwarnings("ignore", ".*Overriding environment")  # when its module is imported
        for name, registration in registry.items():
            with suppress(Exception):  # It matters only if it is used, and is then unknown.
                gymnasium.registry[name] = pickle.loads(registration)
        copies, _ = make_copies(recipe, count, processes=processes)
        if not isinstance(copies[0], GymWrapper):
            return None
        self.group = WrapperGroup(copies)
        return self.group.description, psutil.Process().memory_info().rss

    def declared(self, name: str) -> list[Any]:
        if (value := self.group.declared(name, self)) is self:
            return []
        return [Method() if inspect.ismethod(value) else value]

    def call_declared(self, name: str, arguments: Any, keywords: Any) -> Any:
        return self.group.declared(name)(*arguments, **keywords)


def pickled_for(request: str, message: Any) -> bytes:
    """Steps and resets carry only numbers, for which plain pickle is several times as fast."""
    return (pickle if request in ("step", "reset_rows") else cloudpickle).dumps(message, 5)


def serve(channel: int, lifeline: int) -> None:
    """Answers requests on the descriptor `channel` until it closes.

    Nothing is ever written to `lifeline`. It closes when the parent ends, however that happens.
    """
    for number in (signal.SIGINT, signal.SIGTERM):  # The parent decides when to stop.
        signal.signal(number, lambda *_: None)
    _end_with(lifeline)
    os.set_inheritable(channel, False)
    server, connection = _Server(), Connection(channel)
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(_answer(server, connection.recv_bytes()))
    if server.group:
        server.group.close()


def _end_with(lifeline: int) -> None:
    """Has the kernel end this process and its own children, even inside a step that hangs."""
    import fcntl  # Windows has none, and imports this module without running it.

    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _answer(server: _Server, request: bytes) -> bytes:
    try:
        name, arguments = pickle.loads(request)
        method = getattr(server, name, None) or getattr(server.group, name)
        return pickled_for(name, method(*arguments))
    except Exception as error:
        cause = error.__cause__ and _with_traceback(error.__cause__)
        return cloudpickle.dumps(Failure(_with_traceback(error), cause))


def _with_traceback(error: BaseException) -> BaseException:
    """A copy that can be pickled, with the traceback as a note."""
    try:
        portable = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        portable = RuntimeError(repr(error))
    text = "".join(traceback.format_exception(error, chain=False))
    portable.add_note(f"In the environment's process:\n{text.rstrip()}")
    return portable
