"""A process that takes a sweep's trials one after another, and imports TensorFlow just once.

It never starts TensorFlow. Each trial runs in a fork of it, and so finds all as a command would.
"""

import contextlib
import gc
import importlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tf_hrl.core import process
from tf_hrl.core.children import start_child
from tf_hrl.core.signals import exiting_on_sigterm
from tf_hrl.sweep.trials import Trial
from tf_hrl.sweep.worker import Attempt, run_trial

_CAN_FORK = sys.platform == "linux"  # Elsewhere a process ends with its trial.
_SHARED_IMPORTS = ("api.training", "sweep.verdict", "report.paths", "report.publishing")


class Slot:
    """Runs one trial at a time, with these environment variables.

    As each trial ends, `endings` gets the slot and the exit status.
    """

    def __init__(
        self, attempt: Attempt, variables: Mapping[str, str], endings: queue.SimpleQueue
    ) -> None:
        self._attempt, self._variables, self._endings = attempt, variables, endings
        self._process: Any = None

    def launch(self, trial: Trial) -> None:
        """Has it train or resume a trial, and store its result."""
        trial.root.parent.mkdir(parents=True, exist_ok=True)
        if self._process is None or self._process.poll() is not None:
            self.close()
            with trial.log.open("ab") as log:
                streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                variables = os.environ | dict(self._variables)
                self._process = start_child(
                    _serve, self._attempt, env=variables, bufsize=0, **streams
                )
        with contextlib.suppress(OSError):  # `_await` says what became of it
            self._process.stdin.write(f"{json.dumps([trial.to_json(), time.time()])}\n".encode())
        threading.Thread(target=self._await, args=[self._process], daemon=True).start()

    def stop(self) -> None:
        """Tells its trial to stop at a checkpoint."""
        if self._process:
            self._process.stdin.close()

    def close(self) -> None:
        """Stops it, and waits for that."""
        if self._process:
            self.stop()
            self._process.wait()
            self._process.stdout.close()

    def _await(self, child: Any) -> None:
        with contextlib.suppress(ValueError):  # It has been closed.
            self._endings.put((self, int(child.stdout.readline() or child.wait())))


def _serve(attempt: Sequence[Any]) -> None:
    """Reads a trial from each line of its input, and answers with its exit status."""
    orders, answers = os.fdopen(os.dup(0), "rb", 0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    process.quiet_tensorflow()
    process.import_tensorflow()
    for name in _SHARED_IMPORTS:
        importlib.import_module(f"tf_hrl.{name}")
    gc.freeze()
    signal.signal(signal.SIGTERM, lambda *_: None)  # It has to outlast its trial's checkpoint.
    for line in orders:
        if not (child := _CAN_FORK and os.fork()):
            trial, launched_at = json.loads(line)
            _run(Trial.from_json(trial), Attempt(*attempt), launched_at, os.dup(orders.fileno()))
            return
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with contextlib.suppress(BrokenPipeError):
            os.write(answers, b"%d\n" % status)


def _run(trial: Trial, attempt: Attempt, launched_at: float, orders: int) -> None:
    """The whole life of a trial's process. It stops at a checkpoint when `orders` is closed."""
    with trial.log.open("ab") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)

    def watch() -> None:
        os.read(orders, 1)
        signal.raise_signal(signal.SIGTERM)

    with exiting_on_sigterm():
        threading.Thread(target=watch, daemon=True).start()
        run_trial(trial, attempt, launched_at)
