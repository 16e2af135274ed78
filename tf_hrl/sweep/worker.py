"""One attempt at a trial: it trains or resumes the run, judges it, and stores the result."""

import hashlib
import os
import time
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tf_hrl.config.trust import trusting
from tf_hrl.core import process
from tf_hrl.core.errors import NonFiniteError, UsageError, UserEnvironmentError, showing_notes
from tf_hrl.runs.checkpoints import Checkpoints
from tf_hrl.runs.digests import INCIDENTAL, config_digest, source_digests
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.metrics import all_steps
from tf_hrl.sweep.trials import Result, Trial

if TYPE_CHECKING:
    from tf_hrl.graph import Callback


class Attempt(NamedTuple):
    """What the command says about all its runs, besides their configs."""

    device: str | None = None
    trust: bool = False
    accept_changes: bool = False
    allows_misfits: bool = False
    """Whether the sweep goes on without a config that is refused before it has trained."""


def run_trial(
    trial: Trial, attempt: Attempt, launched_at: float, callbacks: Sequence["Callback"] = ()
) -> None:
    """Stores the result, the error or the refusal. Its time counts from `launched_at`."""
    started = time.monotonic() - (time.time() - launched_at)
    notes = showing_notes(set(), lambda note: print(note.getMessage(), flush=True))
    with trial.lock(), notes, trusting(attempt.trust):
        folder = RunFolder(trial.root)
        resumed = folder.record.exists()
        earlier = _settled(trial.stored(), folder) if resumed else {}
        earlier.pop("refused", None)
        result: Result = {"seed": trial.seed, "resumed": resumed, "config": trial.variant.digest}
        step, began = _last_step(folder), {}
        try:
            try:
                asked = _asked_of(trial)
                result["asked"] = earlier.get("asked", asked)
                if step and not attempt.accept_changes:
                    _check_same_sources(folder, result["asked"], asked)
                began = {"began": {"step": step, "asked": asked}}
                trial.store(earlier | {"asked": result["asked"]} | began)  # in case of a kill
                _train(trial, attempt, started, callbacks)
            finally:
                spent = time.monotonic() - started, sum(os.times()[:4])
                own = dict(zip(("wall_seconds", "cpu_seconds"), spent, strict=True))
                result |= {name: round(earlier.get(name, 0) + x, 1) for name, x in own.items()}
            is_finished = folder.record.exists() and folder.read_record()["finished"]
            if is_finished and _last_step(folder) == step:
                _check_same_length(folder, result["asked"], asked, "figures" in earlier)
            result["asked"] = asked
            if is_finished:
                from tf_hrl.sweep.verdict import judge_run

                result |= judge_run(folder, attempt.accept_changes)
                # A process that was killed could not count its own share, but its checkpoints did.
                recorded = folder.read_record()["wall_seconds"]
                result["wall_seconds"] = max(result["wall_seconds"], recorded)
        except Exception as error:
            traceback.print_exc()
            during_run = isinstance(error, NonFiniteError | UserEnvironmentError)
            has_begun = any(trial.root.parent.glob("*/checkpoints/*"))  # on any seed
            if during_run or not isinstance(error, UsageError):
                result["error"] = str(error) if during_run else f"{type(error).__name__}: {error}"
            elif attempt.allows_misfits and began and not has_begun:
                result["misfit"] = str(error)
            else:
                result = earlier | {"refused": str(error)}  # An earlier config's result is kept.
        finally:
            trial.store(_settled(result | began, folder))
        if trial.is_done() and trial.variant.config().value("train.report", True):
            from tf_hrl.report.writing import report_at_the_end

            report_at_the_end([trial.root], trial.root, plays=True)  # only now, with its score


def _last_step(folder: RunFolder) -> int:
    return max(Checkpoints(folder.checkpoints).paths(), default=0)


def _settled(stored: Result, folder: RunFolder) -> Result:
    """Once an attempt has taken a step, the run is what that attempt asked for, however it ends."""
    began = stored.pop("began", None)
    has_trained = began and began["step"] != _last_step(folder)
    return stored | ({"asked": began["asked"]} if has_trained else {})


def _train(trial: Trial, attempt: Attempt, started: float, callbacks: Sequence["Callback"]) -> None:
    config, folder = trial.variant.config(), RunFolder(trial.root)
    config.override("train.seed", trial.seed, f"--seeds {trial.seed}")
    process.import_tensorflow()
    process.claim(trial.variant.cpus)
    from tf_hrl.api.training import train

    train(
        config,
        folder,
        attempt.device,
        callbacks=callbacks,
        started=started,
        accept_changes=attempt.accept_changes,
        reports=False,
    )


def _asked_of(trial: Trial) -> dict[str, Any]:
    """Returns the run's step limit, and digests of its sources and of what bears on its end."""
    config = trial.variant.config()
    if config_digest(config) != trial.variant.digest:
        raise UsageError("Its config or code changed during the sweep. Run the command again.")
    stops_at_mark = config.value("TaskParameters.apply_stop_condition")
    budgets = ("train.max_steps", "PresetValidationParameters.max_steps")
    unused = budgets if stops_at_mark else ("PresetValidationParameters.",)
    ignored = (*INCIDENTAL, "VisualizationParameters.", *unused)
    settings = sorted(str(x) for x in config.in_force() if not x.setting.startswith(ignored))
    digest = hashlib.sha256(repr(settings).encode()).hexdigest()[:16]
    length = {"limit": config.value("train.max_steps"), "stops": stops_at_mark, "settings": digest}
    return length | {"sources": source_digests(config)}


def _check_same_sources(folder: RunFolder, earlier: dict[str, Any], now: dict[str, Any]) -> None:
    """A run goes on from its own copy of them, and would pass for one of the new weights."""
    if earlier.get("sources", now["sources"]) != now["sources"]:
        raise UsageError(
            f"{folder.root} took weights from a run that has changed since. Choose another "
            "--root_dir, or pass --accept_changes to keep the weights that it took."
        )


def _check_same_length(
    folder: RunFolder, earlier: dict[str, Any], now: dict[str, Any], was_judged: bool
) -> None:
    """Refuses a run that has gone further than it is now asked to, which `train` calls finished."""
    steps = all_steps(folder.read_record())
    is_over = earlier["limit"] != now["limit"] and steps > (now["limit"] or steps)
    ends_now = now["stops"] and not was_judged  # as an unfinished run may be told to
    if is_over or (earlier["settings"] != now["settings"] and not ends_now):
        raise UsageError(
            f"{folder.root} has trained for {steps:,} steps with another length or rule for "
            "stopping, so its score would not be this config's. Give the earlier settings or more "
            "steps, or choose another --root_dir."
        )
