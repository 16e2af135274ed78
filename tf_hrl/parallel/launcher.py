"""Starts the other workers of a local run. The process that calls it is the chief."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import IO

from tf_hrl.parallel.cluster import Cluster, abandon_run

_LOOPBACK = "127.0.0.1"
_SECONDS_TO_CLOSE = 5
_COMMAND = "import sys; from tf_hrl.cli.main import main; sys.exit(main())"


@contextlib.contextmanager
def local_workers(count: int, arguments: Sequence[str]) -> Iterator[Cluster]:
    """Runs the command `arguments` as workers 1 to `count` - 1, which end with the block."""
    addresses = free_addresses(count)
    os.environ["no_grpc_proxy"] = _LOOPBACK  # noqa: SIM112 (gRPC's own spelling)
    with contextlib.ExitStack() as stack:
        logs = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in addresses[1:]]
        over, workers = threading.Event(), []
        for place, log in enumerate(logs, 1):
            variables = {
                "TF_CONFIG": Cluster(addresses, place).as_tf_config(),
                "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            }
            worker = subprocess.Popen(
                [sys.executable, "-P", "-c", _COMMAND, *arguments],
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,  # Ctrl-C reaches the chief alone, which stops them all.
            )
            stack.callback(worker.wait)
            stack.callback(worker.kill)
            workers.append(worker)
            threading.Thread(target=_report, args=(workers, place, log, over), daemon=True).start()
        stack.callback(over.set)
        yield Cluster(addresses, 0)
        over.set()
        with contextlib.suppress(subprocess.TimeoutExpired):
            for worker in workers:
                worker.wait(_SECONDS_TO_CLOSE)


def free_addresses(count: int) -> list[str]:
    """Unused ports on the loopback interface."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((_LOOPBACK, 0))) for _ in range(count)]
        return [f"{_LOOPBACK}:{each.getsockname()[1]}" for each in sockets]


def _report(
    workers: list[subprocess.Popen], place: int, log: IO[str], over: threading.Event
) -> None:
    """Ends the run if the worker fails, even before it has joined, with its own last words."""
    status = workers[place - 1].wait()
    if status and not over.is_set():
        over.set()
        for worker in workers:
            worker.kill()
        log.seek(0)
        sys.stderr.writelines(f"worker {place}: {line}" for line in log)
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        abandon_run(f"Worker {place} {how}.")
