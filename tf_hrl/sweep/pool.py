"""Runs trials in parallel processes, and stops them at their checkpoints on a signal."""

import contextlib
import os
import queue
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from tf_hrl.core import process
from tf_hrl.core.children import describe_exit
from tf_hrl.core.errors import UsageError
from tf_hrl.core.signals import stopping_on_signals
from tf_hrl.sweep.slots import Slot
from tf_hrl.sweep.summary import describe_result
from tf_hrl.sweep.trials import Trial
from tf_hrl.sweep.worker import Attempt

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


def run_trials(
    trials: Sequence[Trial], jobs: int | None = None, attempt: Attempt | None = None
) -> int | None:
    """Runs those that are not done, `jobs` at a time. Returns the signal that stopped it, if any.

    By default each run has its own cores, or its own GPU if it uses one. A config that is refused
    stops the rest too, and its message is raised.
    """
    attempt, waiting = attempt or Attempt(), [trial for trial in trials if not trial.is_done()]
    variants = {x.variant.label: x.variant for x in waiting}.values()
    cards = cards_for({each.device(attempt.device) for each in variants})
    cpus = max((each.cpus for each in variants), default=1)
    jobs = jobs or len(cards) or max(process.available_cores() // cpus, 1)
    endings: queue.SimpleQueue[tuple[Slot, int]] = queue.SimpleQueue()
    slots = [Slot(attempt, cards[i % len(cards)] if cards else {}, endings) for i in range(jobs)]
    done = len(trials) - len(waiting)
    print(f"{len(waiting)} of {len(trials)} runs to do, up to {jobs} at a time.", flush=True)
    running: dict[Slot, Trial] = {}

    with stopping_on_signals(lambda: None) as signals:
        try:
            while (waiting or running) and not signals:
                for slot in [x for x in slots if x not in running][: len(waiting)]:
                    running[slot] = waiting.pop(0)
                    slot.launch(running[slot])
                with contextlib.suppress(queue.Empty):
                    slot, status = endings.get(timeout=_POLL_SECONDS)
                    if signals:
                        break
                    trial, done = running.pop(slot), done + 1
                    outcome = collect(trial, status)
                    print(f"[{done}/{len(trials)}] {trial.label}: {outcome}", flush=True)
                    done += _skip_if_misfit(trial, waiting)
        finally:
            for slot in slots:
                slot.stop()
            for slot in slots:
                slot.close()
    return signals[0] if signals else None


def collect(trial: Trial, status: int = 0) -> str:
    """Describes how an attempt ended, and stores a failure if it could not. Raises a refusal."""
    stored = trial.stored()
    if refusal := stored.pop("refused", None):
        trial.store(stored)
        raise UsageError(f"{trial.label}: {refusal}")
    if not trial.is_done() and (status or not trial.result()):
        trial.store_ending(error=f"Its process {describe_exit(status)}, and left no result.")
    return describe_result(trial.result())


def _skip_if_misfit(trial: Trial, waiting: list[Trial]) -> int:
    """Takes the other seeds of a config that does not fit off the list, and counts them."""
    misfit = trial.result().get("misfit")
    skipped = [x for x in waiting if misfit and x.variant == trial.variant]
    for each in skipped:
        each.store_ending(misfit=misfit)
        waiting.remove(each)
    return len(skipped)


def cards_for(devices: set[str]) -> list[dict[str, str]]:
    """Returns the environment variables that select each GPU which these devices may use."""
    if devices <= {"cpu"} or not shutil.which("nvidia-smi"):
        return []
    if not devices <= {"auto", "gpu", "cpu"}:  # They name their card.
        return [{}]
    count = _count_gpus()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else list(map(str, range(count)))
    return [{"CUDA_VISIBLE_DEVICES": name} for name in names[:count]]


def _count_gpus() -> int:
    process.import_tensorflow()
    import tensorflow as tf

    return len(tf.config.list_physical_devices("GPU"))
