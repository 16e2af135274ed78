"""The timed process's side of the harness. It needs only the standard library."""

import json
import os
import resource
import sys
import time
from pathlib import Path

PREFIX = "stopwatch: "


def settings() -> dict:
    """What the harness asked for."""
    return json.loads(sys.argv[1])


def limit_jax_threads(threads: int) -> None:
    """Call this before JAX is imported."""
    os.environ |= {"JAX_PLATFORMS": "cpu", "PJRT_NPROC": str(threads)}
    if threads == 1:  # Nothing is then gained by handing work to another thread.
        os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
        os.environ["JAX_CPU_ENABLE_ASYNC_DISPATCH"] = "false"


def megabytes(field: str) -> float:
    """Resident memory: "VmRSS" now, or "VmHWM" at its peak. Without /proc, always the peak."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # bytes on macOS
    # On Linux, ru_maxrss starts from the parent's.
    return int(status.read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def answer(**figures: object) -> None:
    """Sends figures to the harness."""
    print(f"\n{PREFIX}{json.dumps(figures)}", flush=True)


class Stopwatch:
    """Lets training run for one window at a time, and holds it still in between."""

    def __init__(self) -> None:
        self._steps, self._start, self._window = 0, 0.0, 0.0
        self.notes: dict[str, object] = {}  # sent with every answer

    def tick(self, steps: int) -> None:
        """Call this with the real steps so far, as often as possible from the first update on."""
        seconds = time.perf_counter() - self._start
        if seconds < self._window:
            return
        memory = {"megabytes": megabytes("VmHWM"), "resident": megabytes("VmRSS")}
        answer(rate=(steps - self._steps) / seconds, **memory, **self.notes)
        if not (order := sys.stdin.readline()):
            os._exit(0)  # The harness has gone.
        self._steps, self._window, self._start = steps, float(order), time.perf_counter()
