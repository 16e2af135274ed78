"""Runs trials in parallel processes, and stops them at their checkpoints on a signal."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

import tf_hrl
from tf_hrl.core.errors import UsageError
from tf_hrl.core.process import available_cores as available_cores
from tf_hrl.core.signals import stopping_on_signals
from tf_hrl.sweep.summary import describe_result
from tf_hrl.sweep.trials import Trial

_LOCK = ".sweep.lock"
_MARKER = ".sweep"
_POLL_SECONDS = 0.1


@contextlib.contextmanager
def claimed(root: Path) -> Iterator[None]:
    """Locks a sweep's folder. Refuses one that holds anything else."""
    if root.exists() and not (root / _MARKER).exists() and (root.is_file() or any(root.iterdir())):
        raise UsageError(
            f"{root} is not empty and holds no sweep, so it is left alone. Choose a new or empty "
            "--root_dir."
        )
    lock = filelock.FileLock(root / _LOCK, blocking=False)
    try:
        root.mkdir(parents=True, exist_ok=True)
        (root / _MARKER).touch()
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"Another sweep is running in {root}. Wait for it, or choose another --root_dir."
        ) from None
    except OSError as error:
        raise UsageError(
            f"Cannot write to {root}: {error.strerror}. Choose another --root_dir."
        ) from None
    try:
        yield
    finally:
        lock.release()


def run_trials(trials: Sequence[Trial], jobs: int, device: str | None = None) -> int | None:
    """Runs those that are not done, `jobs` at a time. Returns the signal that stopped it, if any.

    A config that is refused stops the rest too, and its message is raised.
    """
    waiting = [trial for trial in trials if not trial.is_done()]
    done = len(trials) - len(waiting)
    print(f"{len(waiting)} of {len(trials)} runs to do, up to {jobs} at a time.", flush=True)
    running: dict[subprocess.Popen, Trial] = {}
    refusal = None

    def stop() -> None:
        for child in running:
            child.terminate()

    with stopping_on_signals(stop) as signals:
        try:
            while (waiting or running) and not (signals or refusal):
                while waiting and len(running) < jobs:
                    trial = waiting.pop(0)
                    running[launch(trial, device)] = trial
                time.sleep(_POLL_SECONDS)
                for child in [each for each in running if each.poll() is not None and not signals]:
                    child.communicate()
                    trial = running.pop(child)
                    refusal = collect(trial, child.returncode) or refusal
                    if not refusal:
                        done += 1
                        outcome = describe_result(trial.stored())
                        print(f"[{done}/{len(trials)}] {trial.label}: {outcome}", flush=True)
        finally:
            stop()
            for child in running:
                child.communicate()
    if refusal:
        raise UsageError(refusal)
    return signals[0] if signals else None


def launch(trial: Trial, device: str | None) -> subprocess.Popen:
    """Starts a trial's process, which trains or resumes it and stores its result."""
    trial.root.parent.mkdir(parents=True, exist_ok=True)
    # By path, so that a checkout that is not installed works too.
    start = (
        "import runpy, sys; sys.path[0] = sys.argv.pop(1); "
        "runpy.run_module('tf_hrl.sweep.worker', run_name='__main__')"
    )
    package_parent = str(Path(tf_hrl.__file__).resolve().parents[1])
    arguments = [package_parent, trial.to_json(), str(time.time()), device or ""]
    with trial.log.open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-u", "-c", start, *arguments],
            stdin=subprocess.PIPE,  # Its end tells the trial that this process has died.
            stdout=log,
            stderr=log,
        )


def collect(trial: Trial, status: int) -> str | None:
    """Records a process that ended without a result. Returns the refusal of its config, if any."""
    result = trial.stored()
    if refusal := result.pop("refused", None):
        trial.store(result)
        return f"{trial.label}: {refusal}"
    if is_lost(trial, status):
        problem = f"Its process ended with status {status}, and left no result for this config."
        trial.store_failure(problem)
    return None


def is_lost(trial: Trial, status: int) -> bool:
    """Whether a process ended before it could store a result, a failure or a refusal."""
    return not trial.is_done() and bool(status or not {"error", "refused"} & trial.stored().keys())
