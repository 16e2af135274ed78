"""What the benchmarks share: timed processes, flags and exit statuses."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from contenders.stopwatch import PREFIX
from records import REPOSITORY, commit

from tf_hrl.core.errors import UsageError

CONTENDERS = REPOSITORY / "benchmarks" / "contenders"
CAN_PIN = hasattr(os, "sched_setaffinity")
CORES = sorted(os.sched_getaffinity(0)) if CAN_PIN else list(range(os.cpu_count() or 1))
ENDLESS = 10**11
PATIENCE_SECONDS = 120


class ContenderError(RuntimeError):
    """A timed process ended before it was told to."""


class Contender:
    """A process that trains only while one of its windows is being timed."""

    def __init__(
        self, python: Any, script: str | Path, settings: Mapping[str, Any], **variables: str
    ) -> None:
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 (it lives until `close`)
        # Start-up is that of a config's first run: bytecode is cached, and XLA's programs are not.
        usual = {"PYTHONPATH": str(REPOSITORY), "PYTHONDONTWRITEBYTECODE": "", "TF_HRL_CACHE": ""}
        variables = usual | variables
        self._began = time.perf_counter()
        self.process = subprocess.Popen(
            [python, CONTENDERS / script, json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ | variables,
        )

    def start_up(self) -> float:
        """Waits for the first update. Returns the seconds since the process began."""
        self.read()
        return time.perf_counter() - self._began

    def rate(self, seconds: float) -> float:
        """Real steps per second over one window."""
        print(seconds, file=self.process.stdin, flush=True)
        return self.read()["rate"]

    def read(self, patience: float = PATIENCE_SECONDS) -> dict[str, Any]:
        """The next answer, which is also kept as `last`."""
        timer = threading.Timer(patience, self.process.kill)
        timer.start()
        try:
            for line in self.process.stdout:
                if line.startswith(PREFIX):
                    self.last = json.loads(line.removeprefix(PREFIX))
                    return self.last
        finally:
            timer.cancel()
        self._log.seek(0)
        raise ContenderError(
            f"{self.process.args[1]} failed, or gave no answer in {patience:.0f} s:\n"
            + self._log.read()[-3000:]
        )

    def pin(self, cores: Iterable[int]) -> None:
        """Keeps each of its threads to these cores, where the system can."""
        for thread in os.listdir(f"/proc/{self.process.pid}/task") if CAN_PIN else ():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self._log.close()


def train_arguments(preset: str, root: Path, bindings: Sequence[str]) -> list[str]:
    """The flags of a run on the CPU that never evaluates and never ends."""
    endless = [
        "ScheduleParameters.evaluation_steps = 0",
        f"ScheduleParameters.steps_between_evaluation_periods = {ENDLESS}",
    ]
    flags = [f"--gin_file={preset}", f"--root_dir={root}", f"--max_steps={ENDLESS}", "--device=cpu"]
    return flags + [f"--gin_param={binding}" for binding in (*endless, *bindings)]


def start_ours(
    stack: contextlib.ExitStack,
    preset: str,
    bindings: Sequence[str] = (),
    learns: bool = True,
    checkout: Path = REPOSITORY,
    **variables: str,
) -> Contender:
    """Starts `train` on a preset, in a folder that goes with `stack`."""
    root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    settings = {"arguments": train_arguments(preset, root, bindings), "learns": learns}
    script = checkout / CONTENDERS.relative_to(REPOSITORY) / "run_tf_hrl.py"
    variables = {"PYTHONPATH": str(checkout)} | variables
    contender = Contender(sys.executable, script, settings, **variables)
    stack.callback(contender.close)
    return contender


def spread_of(values: Sequence[float], form: str) -> str:
    """The median, and the range in brackets."""
    return f"{statistics.median(values):{form}} ({min(values):{form}}–{max(values):{form}})"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags that every speed benchmark has."""
    add = parser.add_argument
    add("--seconds", type=float, default=2.0, help="the length of a timed window")
    add("--windows", type=int, default=7, help="how many windows the median is taken over")


def exit_status(run: Callable[[argparse.Namespace], int], args: argparse.Namespace) -> int:
    """Returns what `run` does, or 2 after a message if it refuses its input."""
    try:
        commit()  # Uncommitted changes are refused now, rather than after hours.
        return run(args)
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
