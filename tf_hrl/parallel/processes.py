"""The processes of a data-parallel run, and the messages that pass between them.

The chief starts the others and has a pair of pipes to each, so no process opens a port. On another
machine, a Ray actor starts the process and passes its messages on.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, Self, TypeVar

import cloudpickle

from tf_hrl.core.children import describe_exit, start_child
from tf_hrl.core.errors import UsageError
from tf_hrl.parallel.ray_cluster import connected

_T = TypeVar("_T")
_SECONDS_TO_CLOSE = 10
_SECONDS_TO_PLACE = 300
_LOG = logging.getLogger("tf_hrl")


class _Failure(NamedTuple):
    """What arrives in place of a message from a process that cannot go on."""

    what_happened: str


class _Link:
    """One end of the connection between the chief and another process."""

    def __init__(self, incoming: Any, outgoing: Any) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, message: Any) -> None:
        with suppress(OSError):  # `receive` says what became of the other end
            pickle.dump(message, self._outgoing, pickle.HIGHEST_PROTOCOL)
            self._outgoing.flush()

    def receive(self) -> Any:
        try:
            return pickle.load(self._incoming)
        except (EOFError, pickle.UnpicklingError):
            return self._lost()

    def _lost(self) -> _Failure:
        sys.exit()  # The chief has closed the run, or has died.


class _Child(_Link):
    """Starts a process on this machine."""

    def __init__(self) -> None:
        self._process = start_child(_serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        super().__init__(self._process.stdout, self._process.stdin)

    def close(self) -> None:
        for pipe in (self._incoming, self._outgoing):
            with suppress(OSError):
                pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_CLOSE)
        self._process.kill()
        self._process.wait()

    def _lost(self) -> _Failure:
        self.close()
        return _Failure(f"{describe_exit(self._process.returncode)}.")


class _Actor(_Link):
    """Has a Ray actor start a process, wherever the cluster has room for it."""

    def __init__(self, cpus: int, gpus: int) -> None:
        import ray

        self._ray, actor = ray, ray.remote(num_cpus=cpus, num_gpus=gpus)(_Child)
        self._actor = actor.remote()
        if not ray.wait([self._actor.__ray_ready__.remote()], timeout=_SECONDS_TO_PLACE)[0]:
            raise UsageError(
                f"The Ray cluster had no room for a process with {cpus} CPUs and {gpus} GPUs "
                f"within {_SECONDS_TO_PLACE} s. Add a node, or lower train.workers."
            )

    def send(self, message: Any) -> None:
        self._actor.send.remote(message)  # An actor takes its calls in order.

    def receive(self) -> Any:
        try:
            return self._ray.get(self._actor.receive.remote())
        except self._ray.exceptions.RayError:
            return _Failure("was lost with its Ray actor or its machine.")

    def close(self) -> None:
        self._ray.wait([self._actor.close.remote()], timeout=2 * _SECONDS_TO_CLOSE)


class Processes:
    """One process's end of a run. All must call the same methods, in the same order.

    Attributes:
        index: This process's place. The chief's is 0.
        stop_wished: Whether this process has had a SIGTERM that the chief has not heard of.
    """

    def __init__(self, index: int, count: int, links: Sequence[_Link]) -> None:
        self.index, self.count, self.is_chief, self._links = index, count, index == 0, links
        self.stop_wished = False
        self._in_step = True  # false while an order is under way, and for ever if one fails
        self._cleanup = ExitStack()

    @classmethod
    def start(
        cls,
        count: int,
        follow: Callable[["Processes"], None],
        ray: str | None = None,
        cpus: int = 1,
        gpus: int = 0,
    ) -> Self:
        """Makes this process the chief of `count`. Each of the others calls `follow` with its end.

        With the address `ray`, they run on that cluster, and each reserves `cpus` and `gpus`.
        """
        task = (count, os.getcwd(), sys.path, cloudpickle.dumps(follow))
        with ExitStack() as cleanup:
            if ray is not None:
                cleanup.enter_context(connected(ray, local_cpus=(count - 1) * cpus))
            links = []
            for index in range(1, count):
                links.append(link := _Child() if ray is None else _Actor(cpus, gpus))
                cleanup.callback(link.close)
                link.send((index, *task))
            chief = cls(0, count, links)
            chief._cleanup = cleanup.pop_all()
        return chief

    def close(self) -> None:
        """Ends the other processes."""
        self._in_step = False
        self._cleanup.close()

    def gather(self, value: _T) -> list[_T]:
        """Returns every process's value on the chief, and its own alone on another."""
        if not self.is_chief:
            self._links[0].send(value)
            return [value]
        values = [value]
        for index, link in enumerate(self._links, 1):
            if isinstance(message := link.receive(), _Failure):
                raise UsageError(
                    f"Process {index} {message.what_happened} The run cannot go on without it. "
                    "The same command resumes from the last checkpoint."
                )
            values.append(message)
        return values

    def scatter(self, values: Sequence[_T]) -> _T:
        """Returns this process's own of the chief's `values`. Those of the others are ignored."""
        if not self.is_chief:
            return self._links[0].receive()
        for link, value in zip(self._links, values[1:], strict=True):
            link.send(value)
        return values[0]

    def combine(self, value: _T, reduce: Callable[[list[_T]], Any]) -> Any:
        """Returns what `reduce` makes of every process's value, with the same bits on all."""
        values = self.gather(value)
        return self.scatter([reduce(values) if self.is_chief else None] * self.count)

    @contextmanager
    def ordering(self, name: str, *arguments: Any) -> Iterator[None]:
        """On the chief, has the others do `name` while the block does the chief's own part."""
        if self.is_chief:
            if not self._in_step:
                raise UsageError("The run's processes have ended. Load it from its folder.")
            self._in_step = False
            self.scatter([(name, *arguments)] * self.count)
        yield
        self._in_step = True

    def orders(self) -> Iterator[tuple[Any, ...]]:
        """On another process, yields each order's name and arguments. It exits with the chief."""
        notes = logging.StreamHandler()
        notes.setFormatter(logging.Formatter(f"Process {self.index}: %(message)s"))
        _LOG.addHandler(notes)
        while True:
            yield self.scatter([])


def _serve() -> None:
    """The whole life of a process other than the chief."""
    link = _Link(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    nowhere = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1):  # An environment may print.
        os.dup2(nowhere, standard)
    # The chief gives the notes on building the graph.
    _LOG.addHandler(logging.NullHandler())
    _LOG.propagate = False
    index, count, folder, path, follow = link.receive()
    processes = Processes(index, count, [link])
    signal.signal(signal.SIGTERM, lambda *_: setattr(processes, "stop_wished", True))
    try:
        os.chdir(folder)
        sys.path += [entry for entry in path if entry not in sys.path]
        pickle.loads(follow)(processes)
    except Exception as error:
        is_clear = isinstance(error, UsageError)
        link.send(_Failure(f"failed: {error}" if is_clear else f"failed with {error!r}."))
        if not is_clear:
            raise
