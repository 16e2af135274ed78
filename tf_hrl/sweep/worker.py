"""The process of one trial: it trains or resumes the run, judges it, and stores the result."""

import os
import signal
import sys
import threading
import time
import traceback

from tf_hrl.core import process
from tf_hrl.core.errors import NonFiniteError, UsageError, UserEnvironmentError
from tf_hrl.runs.folder import RunFolder
from tf_hrl.sweep.trials import Result, Trial, fingerprint


def run_trial(trial: Trial, launched_at: float, device: str | None) -> None:
    """`launched_at` is the `time.time()` at which this process was asked for."""
    started = time.monotonic() - (time.time() - launched_at)
    earlier, folder = trial.stored(), RunFolder(trial.root)
    if not folder.record.exists():
        earlier = {}
    result: Result = {"seed": trial.seed, "resumed": folder.record.exists()}
    try:
        try:
            config = trial.variant.config()
            result["config"] = fingerprint(config)
            config.override("train.seed", trial.seed, f"--seeds {trial.seed}")
            process.import_tensorflow()

            from tf_hrl.api.training import train
            from tf_hrl.sweep.verdict import judge_run

            outcome = train(config, folder, device, started=started)
        finally:
            spent = {"wall_seconds": time.monotonic() - started, "cpu_seconds": sum(os.times()[:4])}
            result |= {name: round(earlier.get(name, 0) + x, 1) for name, x in spent.items()}
        if not outcome.signal:
            result |= judge_run(folder)
            # A process that was killed could not count its own share, but its checkpoints did.
            result["wall_seconds"] = max(
                result["wall_seconds"], folder.read_record()["wall_seconds"]
            )
    except Exception as error:
        traceback.print_exc()
        during_run = isinstance(error, NonFiniteError | UserEnvironmentError)
        if isinstance(error, UsageError) and not during_run:
            result = earlier | {"refused": str(error)}  # An earlier config's result is kept.
        else:
            result["error"] = str(error) if during_run else f"{type(error).__name__}: {error}"
    finally:
        trial.store(result)


def _stop_with_parent() -> None:
    """Stops at a checkpoint if the sweep is killed, so that no run goes on unwatched."""
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(pipe, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    _stop_with_parent()
    process.quiet_tensorflow()
    given = Trial.from_json(sys.argv[1])
    with given.lock():
        run_trial(given, float(sys.argv[2]), sys.argv[3] or None)
