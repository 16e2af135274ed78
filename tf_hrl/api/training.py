"""One command's share of a run: begin or resume it, train, and export at the end."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_hrl.api.progress import Progress, describe_evaluation
from tf_hrl.api.run import Run, find_stored
from tf_hrl.api.summary import summarize
from tf_hrl.config.statements import Config
from tf_hrl.core import process
from tf_hrl.core.errors import UsageError
from tf_hrl.core.signals import stopping_on_signals
from tf_hrl.graph import Callback
from tf_hrl.parallel.workers import Workers
from tf_hrl.report.video import dumping_videos
from tf_hrl.report.writing import report_at_the_end
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.metrics import to_json
from tf_hrl.runs.recorder import RunRecorder
from tf_hrl.serving.versions import latest_version
from tf_hrl.training.device import prepare_devices
from tf_hrl.training.evaluation import fresh_seed
from tf_hrl.xla.cache import keep_programs


@dataclasses.dataclass(frozen=True)
class RunOutcome:
    """How a call of `train` ended."""

    policy: Path | None = None
    """The version that it exported. None if it was stopped, or found the run finished."""
    signal: int | None = None


def train(
    config: Config,
    folder: RunFolder,
    device: str | None = None,
    eager: bool = False,
    callbacks: Sequence[Callback] = (),
    started: float | None = None,
    workers: Workers | None = None,
) -> RunOutcome:
    """Trains a config in a folder, going on from the last whole checkpoint if there is one.

    `started` is `time.monotonic()` at the start of the command, from which wall time counts.
    """
    started = time.monotonic() if started is None else started
    with folder.claimed() as record:
        run = _plan(config, folder, record, device)
        if _is_finished(run, folder):
            return _say_finished(run, folder)
        with run.builder.locating_errors(), contextlib.closing(run.graph):
            run.create_graph(started, device, eager, workers)
            if _is_finished(run, folder, run.planned_steps()):
                return _say_finished(run, folder)
            with dumping_videos(run.graph, folder.videos, run.history.best_line) as dumpers:
                print(*_opening_lines(run, folder, had_record=bool(record)), sep="\n", flush=True)
                outcome = _improve(run, folder, [*dumpers, *callbacks])
        if outcome.policy and run.settings.report:
            report_at_the_end([folder.root], folder.root)
        return outcome


def threads_for(config: Config, record: dict[str, Any]) -> int:
    """Read before the config is checked, because importing a user's module may start TensorFlow."""
    threads = config.value("train.threads", record.get("threads", process.DEFAULT_THREADS))
    return int(threads) if isinstance(threads, int | float) and 0 <= threads < 2**16 else 1


def set_up_compiler(config: Config, record: dict[str, Any]) -> None:
    """Sets the process's compute threads, and has it keep what it compiles for them."""
    threads = threads_for(config, record)
    keep_programs(threads)
    process.use_threads(threads)


def _plan(config: Config, folder: RunFolder, record: dict[str, Any], device: str | None) -> Run:
    stored = find_stored(folder, record)
    if stored and stored.checkpoint.env_steps == 0 and not stored.damaged:
        stored = None  # There is nothing to lose, so a corrected config may take the folder.
    # Both before the user's modules are imported, since one that makes a tensor starts TensorFlow.
    set_up_compiler(config, record if stored else {})
    wanted = device or config.value("TaskParameters.device", "auto")
    with contextlib.suppress(UsageError):  # Building the graph refuses it, and says where it is.
        prepare_devices(wanted if isinstance(wanted, str) else "auto")
    return Run(config, stored)


def _is_finished(run: Run, folder: RunFolder, planned_steps: int | None = None) -> bool:
    if not (run.was_finished() and latest_version(folder.policy)):
        return False
    within_reach = planned_steps is not None and planned_steps <= run.record["env_steps"]
    return within_reach or run.record["budget"] == run.budget()


def _say_finished(run: Run, folder: RunFolder) -> RunOutcome:
    print(
        f"{folder.root} is already finished, at step {run.record['env_steps']:,}. Its "
        f"policy is {latest_version(folder.policy)}. A larger --max_steps extends it."
    )
    return RunOutcome()


def _opening_lines(run: Run, folder: RunFolder, had_record: bool) -> list[str]:
    graph, settings = run.graph, run.settings
    lines = [
        f"Training in {folder.root} (device {graph.device}, threads "
        f"{run.machine['threads'] or 'one per core'}, seed {settings.seed})."
    ]
    if settings.workers > 1:
        lines.append(f"{settings.workers} workers take part, and steps count over all.")
    if run.stored:
        lines += [f"The checkpoint {x} is damaged, and is set aside." for x in run.stored.damaged]
        lines.append(
            f"Resuming from the checkpoint at step {graph.env_steps:,}: restored the "
            "weights, optimisers, replay, filters, random state and running episodes."
        )
    elif had_record:
        lines.append("The last run here stopped before its first checkpoint. Starting from step 0.")
    for level, (low, high) in graph.estimated_bounds.items():
        low, high = (", ".join(f"{value:.4g}" for value in side) for side in (low, high))
        lines.append(f"Estimated the goal bounds of {level}: [{low}] to [{high}].")
    for level, goals in graph.estimated_goals.items():
        lines.append(f"Estimated the goals of {level}: {goals.summary()}.")
    for level, chosen in graph.auto_settings().items():
        values = " and ".join(f"a {name} of {value:.3g}" for name, value in chosen.items())
        lines.append(f"From the time limit, {level} has {values}.")
    return [*lines, *summarize(graph.collector), *run.notes, *graph.notes]


def _improve(run: Run, folder: RunFolder, callbacks: Sequence[Callback]) -> RunOutcome:
    graph = run.graph
    with stopping_on_signals(graph.stop) as signals:
        run.history.reopen()
        recorder = run.start_writing(folder, callbacks)
        progress = Progress(graph.env_steps, run.planned_steps(), graph.step_name)
        with contextlib.closing(progress):
            finished = graph.improve([recorder, progress, *callbacks], run.max_steps)
        if finished:
            return RunOutcome(policy=_export(run, folder, recorder))
        recorder.on_stop()
        run.finish_writing(folder, finished=False)
    print(
        f"Stopped, with a checkpoint at step {graph.env_steps:,}. The same command "
        "resumes the run, and `export` makes a policy of it as it is."
    )
    return RunOutcome(signal=signals[0] if signals else None)


def _export(run: Run, folder: RunFolder, recorder: RunRecorder) -> Path:
    graph, history = run.graph, run.history
    exported, fresh, which = run.export(folder, recorder), None, "the last weights"
    if run.settings.export == "best" and history.best_line:
        metrics = describe_evaluation(history.best_line)
        # The evaluation that chose the weights overstates them.
        length = graph.schedule_params.evaluation_steps
        if run.settings.confirm_best and (
            played := graph.play(length, fresh_seed(), history.best_weights)
        ):
            fresh = to_json(played.metrics)
            metrics = f"{describe_evaluation(fresh)} on {fresh['episodes']:,} fresh episodes"
        which = f"the best weights (step {exported['env_steps']:,}: {metrics})"
    run.finish_writing(folder, finished=True, exported=exported, fresh_evaluation=fresh)
    path = folder.policy / str(exported["version"])
    print(f"Finished {graph.env_steps:,} {graph.step_name} in {history.wall_seconds:.0f} s.")
    print(f"Exported {which} to {path}", *graph.policy.notes, sep="\n")
    return path
