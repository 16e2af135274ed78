"""One command's share of a run: begin or resume it, train, and export at the end."""

import contextlib
import dataclasses
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from tf_hrl.api.progress import Progress, describe_evaluation
from tf_hrl.api.summary import summarize
from tf_hrl.config.building import Builder
from tf_hrl.config.resolving import Plan
from tf_hrl.config.statements import Config
from tf_hrl.core import process
from tf_hrl.core.errors import UsageError
from tf_hrl.core.signals import stopping_on_signals
from tf_hrl.graph import Callback, TaskParameters
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.parallel.workers import Workers
from tf_hrl.report.video import dumping_videos
from tf_hrl.report.writing import report_at_the_end
from tf_hrl.runs.checkpoints import Checkpoint, Checkpoints
from tf_hrl.runs.defaults import implicit_filters
from tf_hrl.runs.folder import FORMAT_VERSION, RunFolder
from tf_hrl.runs.loading import restore
from tf_hrl.runs.metrics import Line
from tf_hrl.runs.recorder import RunRecorder
from tf_hrl.runs.resuming import Resumption, origins, preset_names
from tf_hrl.runs.settings import TrainSettings
from tf_hrl.runs.sources import keep_copies, prefer_copies, with_absolute_sources
from tf_hrl.runs.stored_config import (
    bounds_as_bindings,
    config_text,
    format_of,
    plan_run,
    plan_stored,
    write_stored,
)
from tf_hrl.serving.export import export_policy
from tf_hrl.serving.versions import latest_version
from tf_hrl.training.device import prepare_devices

_SAME_BITS_NEED = ("device", "eager", "threads", "workers", "processor", "versions")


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
        run = _Run(config, folder, record, device)
        if run.is_finished():
            return run.say_finished()
        with run.builder.locating_errors(), contextlib.closing(run.graph):
            run.create_graph(device, eager, workers)
            if run.is_finished(run.planned_steps()):
                return run.say_finished()
            with dumping_videos(run.graph, folder.videos, run.best_line()) as dumpers:
                run.write_start()
                outcome = run.improve([*dumpers, *callbacks], started)
        if outcome.policy and run.settings.report:
            report_at_the_end([folder.root], folder.root)
        return outcome


class _Run:
    """The steps of `train`. None before `write_start` changes the folder."""

    def __init__(
        self, config: Config, folder: RunFolder, record: dict[str, Any], device: str | None
    ):
        self.folder = folder
        self.restored, self.damaged = _last_whole_checkpoint(folder)
        # With no checkpoint there is nothing to lose, so a corrected config may take the folder.
        self.record = record if self.restored else {}
        self.starts_again = bool(record) and not self.restored
        self.threads = process.use_threads(threads_for(config, self.record))
        _prepare_devices_early(device or config.value("TaskParameters.device", "auto"))
        self.plan: Plan = with_absolute_sources(plan_run(config))
        self.format = self.record.get("format_version", format_of(config))
        self.notes: list[str] = []
        if self.restored:
            stored = with_absolute_sources(plan_stored(folder, beside=self.plan))
            resumption = Resumption(stored, self.plan, self.record, preset_names(config))
            self.notes += resumption.check(folder)
            self.plan = resumption.plan()
            self.origins = resumption.origins()
        else:
            self.origins = origins(config, self.plan)
        prefer_copies(self.plan, folder if self.restored else None)
        self.builder = Builder(self.plan)
        self.settings: TrainSettings = self.builder.build(self.plan.root)
        self.graph = self.settings.graph_manager

    def budget(self) -> dict[str, Any]:
        """What decides where the run ends."""
        steps = self.settings.max_steps or self.graph.schedule_params.improve_steps
        stops_early = self.settings.task_parameters.apply_stop_condition
        return {"length": repr(steps), "stops_at_mark": stops_early}

    def best_line(self) -> Line | None:
        return self.restored.best_line if self.restored else None

    def planned_steps(self) -> int | None:
        return self.graph.planned_steps(self.settings.max_steps)

    def is_finished(self, planned_steps: int | None = None) -> bool:
        if not (self.restored and self.restored.finished and self.record.get("finished")):
            return False
        if self.record["env_steps"] != self.restored.env_steps:
            return False
        if not latest_version(self.folder.policy):
            return False
        within_reach = planned_steps is not None and planned_steps <= self.restored.env_steps
        return within_reach or self.record["budget"] == self.budget()

    def say_finished(self) -> RunOutcome:
        print(
            f"{self.folder.root} is already finished, at step {self.record['env_steps']:,}. Its "
            f"policy is {latest_version(self.folder.policy)}. A larger --max_steps extends it."
        )
        return RunOutcome()

    def create_graph(self, device: str | None, eager: bool, workers: Workers | None) -> None:
        if self.settings.workers != (workers.count if workers else 1):
            raise UsageError(
                f"train.workers is {self.settings.workers}, and only the train command starts "
                "workers. Use it, or leave the setting out."
            )
        task = self.settings.task(device, eager)
        if task.device == "auto" and "cpu" in self.record.get("device", "").lower():
            task = dataclasses.replace(task, device="cpu")
        if workers:  # They need not see the folder, and a resumed run's config is in there.
            with workers.ordering("config", config_text(self.plan, []) if self.restored else None):
                pass
        create_seeded_graph(self.graph, task, workers)
        self.machine = {
            "device": self.graph.device,
            "eager": task.eager,
            "threads": self.threads,
            "workers": self.settings.workers,
            "processor": process.processor(),
            "versions": process.library_versions(),
        }
        if self.restored:
            self._restore(self.restored)

    def _restore(self, checkpoint: Checkpoint) -> None:
        try:
            self.restored, notes = restore(self.graph, checkpoint)
        except UsageError as error:
            if type(error) is not UsageError:  # Such as the environment's, while it is replayed.
                raise
            raise UsageError(
                f"The checkpoint in {self.folder.root} does not fit the code that it is run with. "
                f"{error} Undo the change to that code, or give another --root_dir."
            ) from None
        self.notes += notes

    def write_start(self) -> None:
        for line in self._opening_lines():
            print(line, flush=True)
        bounds = bounds_as_bindings(self.graph, self.builder, self.plan.registry)
        self.record |= {
            "seed": self.settings.seed,
            **self.machine,
            **self.origins,
            "estimated": self.record.get("estimated", [binding.target for binding in bounds]),
            "budget": self.budget(),
            "finished": False,
        }
        if not self.folder.record.exists():  # It is what marks the folder as a run.
            self.folder.write_record(self.record)
        if not self.restored:
            shutil.rmtree(self.folder.checkpoints, ignore_errors=True)
        keep_copies(self.plan, self.folder)
        filters = implicit_filters(self.graph, self.builder, self.plan.registry)
        write_stored(self.folder, self.plan, [*bounds, *filters])
        # Only now, when the config spells out an older run's behaviour, may its version rise.
        self.folder.write_record(self.record)
        for path in self.damaged:
            path.replace(path.with_suffix(".damaged"))

    def _opening_lines(self) -> list[str]:
        lines = [
            f"Training in {self.folder.root} (device {self.graph.device}, threads "
            f"{self.threads or 'one per core'}, seed {self.settings.seed})."
        ]
        if self.settings.workers > 1:
            lines.append(f"{self.settings.workers} workers take part, and steps count over all.")
        lines += [f"The checkpoint {path} is damaged, and is set aside." for path in self.damaged]
        if self.starts_again:
            lines.append(
                "The last run here stopped before its first checkpoint. Starting from step 0."
            )
        if self.restored:
            lines.append(
                f"Resuming from the checkpoint at step {self.restored.env_steps:,}: restored the "
                "weights, optimisers, replay, filters, random state and running episodes."
            )
            lines += [
                f"The result cannot be bit-identical to an unbroken run's: {name} was "
                f"{self.record.get(name)} and is now {self.machine[name]}."
                for name in _SAME_BITS_NEED
                if self.record.get(name) != self.machine[name]
            ]
        if self.format < FORMAT_VERSION:
            lines.append(
                f"The config is that of a run in format {self.format}, so it keeps the behaviour "
                "of that version. The new config.gin says which settings do that."
            )
        for level, (low, high) in self.graph.estimated_bounds.items():
            low, high = (", ".join(f"{value:.4g}" for value in side) for side in (low, high))
            lines.append(f"Estimated the goal bounds of {level}: [{low}] to [{high}].")
        return [*lines, *summarize(self.graph.collector), *self.notes, *self.graph.notes]

    def improve(self, callbacks: Sequence[Callback], started: float) -> RunOutcome:
        graph, planned_steps = self.graph, self.planned_steps()
        with stopping_on_signals(graph.stop) as signals:
            recorder = RunRecorder(self.folder, graph, self.restored, planned_steps, started)
            with contextlib.closing(Progress(graph.env_steps, planned_steps)) as progress:
                finished = graph.improve([recorder, progress, *callbacks], self.settings.max_steps)
            if finished:
                outcome = RunOutcome(policy=self._export(recorder))
            else:
                recorder.on_stop()
                print(
                    f"Stopped, with a checkpoint at step {graph.env_steps:,}. The same command "
                    "resumes the run, and `export` makes a policy of it as it is."
                )
                outcome = RunOutcome(signal=signals[0] if signals else None)
            self.record |= {
                "finished": finished,
                "env_steps": graph.env_steps,
                "wall_seconds": recorder.wall_seconds,
                "seconds": recorder.seconds,
            }
            self.folder.write_record(self.record)
        return outcome

    def _export(self, recorder: RunRecorder) -> Path:
        with recorder.timing("export"):
            recorder.save_final_weights()
            weights, env_steps = Checkpoints(self.folder.checkpoints).weights(self.settings.export)
            self.graph.set_weights(weights)
            path = export_policy(self.graph.policy, self.folder.policy)
        self.record["exported"] = {"version": int(path.name), "env_steps": env_steps}
        which = "the last weights"
        if self.settings.export == "best" and recorder.best_line:
            metrics = describe_evaluation(recorder.best_line)
            which = f"the best evaluation (step {env_steps:,}: {metrics})"
        print(f"Finished {self.graph.env_steps:,} steps in {recorder.wall_seconds:.0f} s.")
        print(f"Exported {which} to {path}", *self.graph.policy.notes, sep="\n")
        return path


def create_seeded_graph(graph: GraphManager, task: TaskParameters, workers: Workers | None) -> None:
    """Also seeds `random` and NumPy, which environments may draw from, as a command should."""
    graph.create_graph(task, workers)
    keras.utils.set_random_seed(task.seed % 2**32)


def _prepare_devices_early(wanted: Any) -> None:
    """Before the user's modules are imported, since one that makes a tensor starts TensorFlow."""
    with contextlib.suppress(UsageError):  # Building the graph refuses it, and says where it is.
        prepare_devices(wanted if isinstance(wanted, str) else "auto")


def _last_whole_checkpoint(folder: RunFolder) -> tuple[Checkpoint | None, list[Path]]:
    checkpoint, damaged = Checkpoints(folder.checkpoints).last_whole()
    if checkpoint is None and (damaged or latest_version(folder.policy)):
        problem = "damaged" if damaged else "gone"
        raise UsageError(
            f"The checkpoints in {folder.checkpoints} are all {problem}, so the run cannot go on. "
            f"To start afresh, choose another --root_dir or delete {folder.root}."
        )
    if checkpoint and checkpoint.env_steps == 0 and not damaged:
        return None, []
    return checkpoint, damaged


def threads_for(config: Config, record: dict[str, Any]) -> int:
    """Read before the config is checked, because importing a user's module may start TensorFlow."""
    threads = config.value("train.threads", record.get("threads", process.DEFAULT_THREADS))
    return int(threads) if isinstance(threads, int | float) and 0 <= threads < 2**16 else 1
