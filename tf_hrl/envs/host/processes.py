"""Copies of an environment in other processes, which step at the same time."""

import dataclasses
import itertools
import os
import pickle
import selectors
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from tf_hrl.core.children import describe_exit, start_child
from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.core.resources import check_fits
from tf_hrl.envs.host.child import Failure, Method, PickledEntryPoint, pickled_for, serve
from tf_hrl.envs.host.simulators import Arrays, Result, Simulators, WrapperGroup
from tf_hrl.envs.making import Recipe, second_copy_failed

_LEAST_BYTES_PER_PROCESS = 30 * 2**20
_SECONDS_TO_START = 120.0  # beyond the timeout, which suits a step rather than imports and loading
_SECONDS_TO_CLOSE = 10.0
_LONGEST_WAIT = 2e6  # seconds; the system counts them as milliseconds in 32 bits
_RESUME = "The same command resumes a run from its last checkpoint."


class NoSimulatorError(Exception):
    """The recipe makes something other than a gymnasium environment."""


class ProcessGroup(Simulators):
    """Each process holds a run of neighbouring rows. `is_further` says that a copy exists already.

    The rows before `first_row` are those of a group in this process, which it has to `join`.

    Attributes:
        size_in_bytes: What the processes take together.
    """

    def __init__(
        self,
        recipe: Recipe,
        rows: int,
        processes: int,
        timeout: float,
        is_further: bool = False,
        first_row: int = 0,
    ) -> None:
        if sys.platform == "win32":
            raise UsageError("EnvironmentParameters.processes needs Linux or macOS. Set it to 1.")
        self.rows, self.processes, first = rows, min(processes, rows), first_row
        size = self.processes * _LEAST_BYTES_PER_PROCESS
        check_fits(size, f"{self.processes:,} processes", "Lower EnvironmentParameters.processes.")
        starts = [first + (rows - first) * i // self.processes for i in range(self.processes + 1)]
        children: list[_Child] = []
        self._finalizer = weakref.finalize(self, _close_all, children)
        self._own: WrapperGroup | None = None
        self._begun: Iterator[Any] | None = None
        try:
            registry = _pickled_registry()
            for start, end in itertools.pairwise(starts):
                children.append(_Child(range(start, end), timeout))
            for child in children:
                child.send("make", recipe, registry, len(child.rows), self.processes)
            made = _await_copies(children, is_further)
        except BaseException:
            self.close()
            raise
        self.description, self.size_in_bytes = made[0][0], sum(size for _, size in made)
        self._children: list[Any] = [*children]
        self._first, self._starts = self._children[0], starts

    def join(self, own: WrapperGroup) -> None:
        """Takes on the first rows, which this process steps while it waits for the others."""
        self._own, self._first, self._starts = own, _Here(own), [0, *self._starts]
        self._children.insert(0, self._first)

    def begin_step(self, actions: np.ndarray) -> None:
        """Sets the other processes going on the next `step`, which must be this one of all rows."""
        self._begun = self._ask_rows("step", np.arange(self.rows), actions)

    def reset_rows(self, rows: np.ndarray, seeds: np.ndarray) -> list[Arrays]:
        return [first for part in self._ask_rows("reset_rows", rows, seeds) for first in part]

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[Arrays, list[Result]]:
        answers, self._begun = self._begun or self._ask_rows("step", rows, actions), None
        batches, results = zip(*answers, strict=True)
        joined = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        return joined, [result for part in results for result in part]

    def new_episode(self, row: int) -> Arrays | None:
        child = next(child for child in self._children if row in child.rows)
        return child.ask("new_episode", row - child.rows.start)

    def declared(self, name: str, default: Any = None) -> Any:
        if self._own:
            return self._own.declared(name, default)
        [value] = self._first.ask("declared", name) or [default]
        if isinstance(value, Method):
            return lambda *given, **named: self._first.ask("call_declared", name, given, named)
        return value

    def set_states(self, rows: np.ndarray, states: np.ndarray) -> None:
        list(self._ask_rows("set_states", rows, states))

    def on_first(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._first.ask("on_first", function, *arguments)

    def on_all(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        self._begun = self._begun and iter(list(self._begun))  # if a failure left it unread
        for child in self._children:
            child.send("on_first", function, *arguments)
        return [child.receive() for child in self._children]

    def close(self) -> None:
        self._finalizer()
        if self._own:
            self._own.close()

    def _ask_rows(self, name: str, rows: np.ndarray, values: np.ndarray) -> Iterator[Any]:
        """Gives each process its share of the rows and values, and only then waits for any."""
        cuts, asked = np.searchsorted(rows, self._starts).tolist(), []
        self._begun = None
        for child, start, end in zip(self._children, cuts, cuts[1:], strict=False):
            if start < end:
                child.send(name, rows[start:end] - child.rows.start, values[start:end])
                asked.append(child)
        return (child.receive() for child in asked)


class _Here:
    """This process's copies, which do what they were sent when their answer is wanted."""

    def __init__(self, group: WrapperGroup) -> None:
        self._group, self.rows = group, range(group.rows)

    def ask(self, name: str, *arguments: Any) -> Any:
        return getattr(self._group, name)(*arguments)

    def send(self, name: str, *arguments: Any) -> None:
        self.receive = partial(self.ask, name, *arguments)


class _Child:
    """One process, which answers one request at a time."""

    def __init__(self, rows: range, timeout: float) -> None:
        self.rows, self._timeout = rows, min(timeout, _LONGEST_WAIT)
        self._connection, theirs = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        with theirs, lifeline:
            descriptors = theirs.fileno(), lifeline.fileno()
            self._process = start_child(
                serve,
                *descriptors,
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env={"TF_FORCE_GPU_ALLOW_GROWTH": "true", **os.environ},
            )
        self._answers = selectors.DefaultSelector()  # `Connection.poll` would make one each time.
        self._answers.register(self._connection, selectors.EVENT_READ)
        self._owes_answer = False

    def ask(self, name: str, *arguments: Any) -> Any:
        self.send(name, *arguments)
        return self.receive()

    def send(self, name: str, *arguments: Any) -> None:
        if self._owes_answer:  # Another process's failure left this answer unread.
            self._receive_bytes()
        try:
            request = pickled_for(name, (name, arguments))
        except Exception as error:
            raise UsageError(
                f"The environment cannot be sent to another process: {error}. Open files, "
                "connections and simulators have to be made inside the function that makes the "
                "environment. Or set EnvironmentParameters.processes = 1."
            ) from None
        self._owes_answer = True
        with suppress(ConnectionError):  # `receive` says what became of it
            self._connection.send_bytes(request)

    def receive(self, grace: float = 0.0) -> Any:
        answer = pickle.loads(self._receive_bytes(grace))
        if isinstance(answer, Failure):
            raise answer.error from answer.cause
        return answer

    def begin_closing(self) -> None:
        self._answers.close()
        self._connection.close()

    def end(self, deadline: float) -> None:
        """Waits for the process until `deadline`, and then ends it and whatever it started."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(deadline - time.monotonic(), 0))
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._lifeline.close()

    def _receive_bytes(self, grace: float = 0.0) -> bytes:
        with suppress(EOFError, ConnectionError):
            if self._answers.select(timeout := self._timeout + grace):
                answer, self._owes_answer = self._connection.recv_bytes(), False
                return answer
            if self._process.poll() is None:
                self.end(deadline=0)
                raise UsageError(
                    f"{self._name()} hung: it gave no answer for {timeout:g} s, and was ended. If "
                    f"it is only slow, raise EnvironmentParameters.process_timeout. {_RESUME}"
                )
        self.end(time.monotonic() + _SECONDS_TO_CLOSE)
        raise UsageError(f"{self._name()} {describe_exit(self._process.returncode)}. {_RESUME}")

    def _name(self) -> str:
        first, last = self.rows[0], self.rows[-1]
        whose = f"environment {first}" if first == last else f"environments {first} to {last}"
        return f"The process of {whose}"


def _await_copies(children: Sequence[_Child], is_further: bool) -> list[Any]:
    made, failures = [], []
    for child in children:
        try:
            made.append(child.receive(grace=_SECONDS_TO_START))
        except UserEnvironmentError as error:
            failures.append(error)
    if failures and (made or is_further):
        raise second_copy_failed(failures[0]) from failures[0].__cause__
    if failures:
        raise failures[0]
    if None in made:
        raise NoSimulatorError
    return made


def _close_all(children: Sequence[_Child]) -> None:
    for child in children:
        child.begin_closing()
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    for child in children:
        child.end(deadline)


def _pickled_registry() -> dict[str, bytes]:
    """Gymnasium's ids, since a new process has not run the code that registered them."""
    registry = {}
    for name, registration in gymnasium.registry.items():
        with suppress(Exception):  # It matters only if it is used, and is then unknown.
            if callable(entry_point := registration.entry_point):
                lazy = PickledEntryPoint(entry_point)
                registration = dataclasses.replace(registration, entry_point=lazy)
            registry[name] = cloudpickle.dumps(registration)
    return registry
