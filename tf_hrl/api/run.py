"""The steps of a run, which the train command and `Model` share. Nothing here prints."""

import contextlib
import dataclasses
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras

from tf_hrl.config.building import Builder
from tf_hrl.config.resolving import Plan
from tf_hrl.config.statements import Binding, Config, Location
from tf_hrl.core import process
from tf_hrl.core.errors import UsageError
from tf_hrl.graph import Callback, TaskParameters
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.parallel.workers import Workers
from tf_hrl.runs.checkpoints import (
    Checkpoint,
    Checkpoints,
    DamagedCheckpointError,
    read_checkpoint,
)
from tf_hrl.runs.defaults import implicit_filters
from tf_hrl.runs.folder import FORMAT_VERSION, RunFolder
from tf_hrl.runs.history import History
from tf_hrl.runs.loading import migrated_weights, restore
from tf_hrl.runs.metrics import read_metrics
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
from tf_hrl.training.snapshot import holding_weights

_SAME_BITS_NEED = ("device", "eager", "threads", "workers", "processor", "versions")


class Stored(NamedTuple):
    """What a folder holds to go on from."""

    folder: RunFolder
    record: dict[str, Any]
    checkpoint: Checkpoint
    damaged: list[Path]  # newer checkpoints that cannot be read


def find_stored(folder: RunFolder, record: dict[str, Any]) -> Stored | None:
    """The folder's last whole checkpoint, or None if it never had one."""
    checkpoint, damaged = Checkpoints(folder.checkpoints).last_whole()
    if checkpoint is None and (damaged or latest_version(folder.policy)):
        problem = "damaged" if damaged else "gone"
        raise UsageError(
            f"The checkpoints in {folder.checkpoints} are all {problem}, so the run cannot go on. "
            f"To start afresh, choose another --root_dir or delete {folder.root}."
        )
    return Stored(folder, record, checkpoint, damaged) if checkpoint else None


class Run:
    """A config's graph and its history. Only the methods that take a folder write anything.

    Attributes:
        max_steps: Where `improve` ends, or None for the end of the schedule.
        notes: What the user should be told, besides the graph's own notes.
    """

    history: History

    def __init__(self, config: Config, stored: Stored | None = None):
        self.stored, self.record = stored, dict(stored.record) if stored else {}
        self.plan: Plan = with_absolute_sources(plan_run(config))
        self.notes: list[str] = []
        if (version := self.record.get("format_version", format_of(config))) < FORMAT_VERSION:
            self.notes.append(
                f"The config is that of a run in format {version}, so it keeps the behaviour "
                "of that version. The new config.gin says which settings do that."
            )
        if stored:
            own = with_absolute_sources(plan_stored(stored.folder, beside=self.plan))
            resumption = Resumption(own, self.plan, self.record, preset_names(config))
            self.notes += resumption.check(stored.folder)
            self.plan, self._origins = resumption.plan(), resumption.origins()
        else:
            self._origins = origins(config, self.plan)
        prefer_copies(self.plan, stored.folder if stored else None)
        self.builder = Builder(self.plan)
        self.settings: TrainSettings = self.builder.build(self.plan.root)
        self.graph, self.max_steps = self.settings.graph_manager, self.settings.max_steps

    def budget(self) -> dict[str, Any]:
        """What decides where the run ends."""
        steps = self.max_steps or self.graph.schedule_params.improve_steps
        stops_early = self.settings.task_parameters.apply_stop_condition
        return {"length": repr(steps), "stops_at_mark": stops_early}

    def planned_steps(self) -> int | None:
        return self.graph.planned_steps(self.max_steps)

    def was_finished(self) -> bool:
        """Whether the stored run got to its end, and has not moved since."""
        if not (self.stored and self.stored.checkpoint.finished and self.record.get("finished")):
            return False
        return self.record["env_steps"] == self.stored.checkpoint.env_steps

    def create_graph(
        self,
        started: float,
        device: str | None = None,
        eager: bool = False,
        workers: Workers | None = None,
        hide_gpus: bool = True,
    ) -> None:
        """Builds and restores. `started` is the `time.monotonic()` from which wall time counts."""
        if self.settings.workers != (workers.count if workers else 1):
            raise UsageError(
                f"train.workers is {self.settings.workers}, and only the train command starts "
                "workers. Use it, or leave the setting out. To use such a run's weights from "
                "Python, call tf_hrl.runs.load_run or tf_hrl.serving.load_policy."
            )
        task = self.settings.task(device, eager)
        if task.device == "auto" and "cpu" in self.record.get("device", "").lower():
            task = dataclasses.replace(task, device="cpu")
        if workers:  # They need not see the folder, and a resumed run's config is in there.
            with workers.ordering("config", config_text(self.plan, []) if self.stored else None):
                pass
        create_seeded_graph(self.graph, task, workers, hide_gpus)
        self.machine = {
            "device": self.graph.device,
            "eager": task.eager,
            "threads": process.threads_in_force(),
            "workers": self.settings.workers,
            "processor": process.processor(),
            "versions": process.library_versions(),
        }
        restored = self._restore(self.stored) if self.stored else None
        self.history = History(self.graph, restored, started, self.settings.confirm_best)

    def recover_closing_lines(self) -> None:
        """Adds to the history what a finished run wrote after its last checkpoint."""
        if not (self.stored and self.was_finished()):
            return
        folder, history = self.stored.folder, self.history
        history.on_finish(self.graph)
        # The checkpoint is enough to go on from, so the loss of these files must not stop that.
        with contextlib.suppress(DamagedCheckpointError, OSError, ValueError):
            final = read_checkpoint(Checkpoints(folder.checkpoints).weights_path, with_state=False)
            history.lines += map(json.dumps, read_metrics(folder.metrics)[len(history.lines) :])
            history.best_weights = migrated_weights(self.graph, final.best_weights)
            history.best_line = final.best_line

    def start_writing(self, folder: RunFolder, listeners: Sequence[Callback] = ()) -> RunRecorder:
        """Writes the record, the config and the metrics so far into a claimed folder."""
        registry = self.plan.registry
        bounds = bounds_as_bindings(self.graph, self.builder, registry)
        self.record |= {
            "seed": self.settings.seed,
            **self.machine,
            **self._origins,
            "estimated": self.record.get("estimated", [binding.target for binding in bounds]),
            "auto": self.graph.auto_settings(),
            "budget": self.budget(),
            "finished": False,
        }
        if not folder.record.exists():  # It is what marks the folder as a run.
            folder.write_record(self.record)
        if not self.graph.env_steps:
            shutil.rmtree(folder.checkpoints, ignore_errors=True)
        keep_copies(self.plan, folder)
        added = [*bounds, *implicit_filters(self.graph, self.builder, registry)]
        if self.max_steps != self.settings.max_steps:
            added.append(Binding("", "train", "max_steps", self.max_steps, Location("Model.train")))
        write_stored(folder, self.plan, added)
        # Only now, when the config spells out an older run's behaviour, may its version rise.
        folder.write_record(self.record)
        if self.stored and self.stored.folder.root.resolve() == folder.root.resolve():
            for path in filter(Path.exists, self.stored.damaged):
                path.replace(path.with_suffix(".damaged"))
            self.stored.damaged.clear()
        planned = self.planned_steps()
        return RunRecorder(
            folder, self.graph, planned_steps=planned, history=self.history, listeners=listeners
        )

    def export(self, folder: RunFolder, recorder: RunRecorder) -> dict[str, int]:
        """Exports the weights that `train.export` names. Returns the version and their step."""
        with self.history.timing("export"):
            recorder.save_final_weights()
            weights, env_steps = Checkpoints(folder.checkpoints).weights(self.settings.export)
            with holding_weights(self.graph.collector.stack, weights):
                path = export_policy(self.graph.policy, folder.policy)
        return {"version": int(path.name), "env_steps": env_steps}

    def finish_writing(self, folder: RunFolder, finished: bool, **more: Any) -> None:
        """Says in the record how far the run got."""
        history = self.history
        times = {"wall_seconds": history.wall_seconds, "seconds": history.seconds}
        end = {"finished": finished, "env_steps": self.graph.env_steps}
        folder.write_record(self.record | more | end | times)

    def _restore(self, stored: Stored) -> Checkpoint:
        try:
            restored, notes = restore(self.graph, stored.checkpoint)
        except UsageError as error:
            if type(error) is not UsageError:  # Such as the environment's, while it is replayed.
                raise
            raise UsageError(
                f"The checkpoint in {stored.folder.root} does not fit the code that it is run "
                f"with. {error} Undo the change to that code, or give another --root_dir."
            ) from None
        self.stored = stored._replace(checkpoint=restored)  # which frees the copy of the replay
        self.notes += [
            f"The result cannot be bit-identical to an unbroken run's: {name} was "
            f"{self.record.get(name)} and is now {self.machine[name]}."
            for name in _SAME_BITS_NEED
            if self.record.get(name) != self.machine[name]
        ]
        self.notes += notes
        return restored


def create_seeded_graph(
    graph: GraphManager, task: TaskParameters, workers: Workers | None, hide_gpus: bool = True
) -> None:
    """Also seeds `random` and NumPy, which environments may draw from."""
    graph.create_graph(task, workers, hide_gpus=hide_gpus)
    keras.utils.set_random_seed(task.seed % 2**32)
