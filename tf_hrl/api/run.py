"""A run: its graph, what it has to show so far, and the writing of that into a folder."""

import contextlib
import dataclasses
import json
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import keras

from tf_hrl.api.distributed import start_processes
from tf_hrl.core import process
from tf_hrl.core.errors import UsageError
from tf_hrl.graph import Callback, PresetValidationParameters
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.runs.checkpoints import (
    Arrays,
    Checkpoint,
    Checkpoints,
    DamagedCheckpointError,
    read_checkpoint,
)
from tf_hrl.runs.configured import RunConfig
from tf_hrl.runs.contents import Stored
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.loading import migrated_weights, restore_checkpoint
from tf_hrl.runs.metrics import Line, MetricsLog, read_metrics, to_json
from tf_hrl.runs.tensorboard import TensorBoardLog
from tf_hrl.serving.export import export_policy
from tf_hrl.training.evaluation import differ_beyond_luck, fresh_seed
from tf_hrl.training.snapshot import holding_weights

_LOG = logging.getLogger(__name__)
_SAME_BITS_NEED = ("device", "eager", "threads", "workers", "processor", "versions")
_SHARE_OF_RUN = 0.02
_LONGEST_GAP_SECONDS = 600
_SHARE_OF_TIME = 0.02


class Results(NamedTuple):
    """The lines of metrics as JSON, and the best evaluation among them with its weights."""

    lines: list[str]
    best_line: Line | None
    best_weights: Arrays


class Run(Callback):
    """Follows a graph as it trains. Only the methods that take a folder write anything.

    Args:
        started: The `time.monotonic()` from which this process's wall time counts.

    Attributes:
        max_steps: Where training ends, or None for the end of the schedule.
        is_finished: Whether training has got there, closing lines included.
    """

    def __init__(self, config: RunConfig, started: float):
        self.config, self.settings = config, config.settings
        self.graph = self.settings.graph_manager
        is_continued = self.settings.init_from  # Any race was that of the run that it starts from.
        self.plan_end(self.settings.max_steps, 0 if is_continued else self.settings.race_steps)
        if self.race_steps and self.max_steps is not None and self.max_steps < 1:
            raise UsageError(
                f"The race that chose this config took {self.race_steps:,} steps, which leaves it "
                "none. Give it more steps, or delete train.race_steps from a copy of the config."
            )
        self.record: dict[str, Any] = {}
        self.results, self.is_finished = Results([], None, {}), False
        # Closing lines belong in no checkpoint, since further training takes them back.
        self._before_closing: Results | None = None
        self._may_be_unranked = False
        self._origin, self._paused_at = started, 0.0
        self._seconds: dict[str, float] = {}
        self._logs: list[MetricsLog | TensorBoardLog] = []
        self._save: Callable[[], object] | None = None
        self._saved_steps, self._saved_at, self._last_cost = 0, 0.0, 0.0

    def build(
        self, stored: Stored | None, device: str | None, eager: bool, ray: str | None
    ) -> None:
        """Builds the graph, and restores what is `stored`. `ray` is where other processes run."""
        task = self.settings.task(device, eager)
        if task.device == "auto" and stored and "cpu" in stored.record.get("device", "").lower():
            task = dataclasses.replace(task, device="cpu")
        is_parallel = self.settings.workers > 1
        if ray and not is_parallel:
            raise UsageError(
                "Ray runs the other processes of a run, so set train.workers to 2 or more."
            )
        self.graph.create_graph(
            task, start_processes(self.config, task, ray) if is_parallel else None
        )
        self.config.check_built()
        keras.utils.set_random_seed(task.seed % 2**32)  # Environments may draw from NumPy's.
        self.record = {
            "seed": self.settings.seed,
            "export": self.settings.export,
            "device": self.graph.device,
            "eager": task.eager,
            "threads": process.threads_in_force(),
            "rows": self.graph.collector.total_rows,
            "workers": self.settings.workers,
            "processor": process.processor(),
            "versions": process.library_versions(),
        }
        if stored:
            self._restore(stored)
        self._paused_at = time.monotonic()

    def go_on_from(self, checkpoint: Checkpoint) -> None:
        """Takes over a checkpoint's results and times."""
        lines = list(checkpoint.metrics)
        self.results = Results(lines, checkpoint.best_line, checkpoint.best_weights)
        self._origin -= checkpoint.wall_seconds
        self._seconds, self._may_be_unranked = dict(checkpoint.seconds), True

    def budget(self) -> dict[str, Any]:
        """What decides where the run ends."""
        steps = self.max_steps or self.graph.schedule_params.improve_steps
        stops_early = self.settings.task_parameters.apply_stop_condition
        return {"length": repr(steps), "stops_at_mark": stops_early}

    def planned_steps(self) -> int | None:
        return self.graph.planned_steps(self.max_steps)

    def plan_end(self, max_steps: int | None, race_steps: int) -> None:
        """`max_steps` includes the steps that other presets took in `auto`'s race."""
        self.max_steps, self.race_steps = max_steps, race_steps
        if race_steps and (planned := self.planned_steps()):
            self.max_steps = planned - race_steps

    @property
    def wall_seconds(self) -> float:
        return round((self._paused_at or time.monotonic()) - self._origin, 3)

    @wall_seconds.setter
    def wall_seconds(self, seconds: float) -> None:
        self._origin += self.wall_seconds - seconds

    @property
    def seconds(self) -> dict[str, float]:
        """Where the time went, over every process that took part in the run."""
        spent = self._seconds, self.graph.seconds
        return {
            key: round(sum(part.get(key, 0) for part in spent), 3) for key in spent[0] | spent[1]
        }

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        """Runs the wall clock, and takes the closing lines back to make way for more training."""
        if self._paused_at:
            self._origin, self._paused_at = self._origin + time.monotonic() - self._paused_at, 0.0
        self.results = self._before_closing or self.results
        self._before_closing, self.is_finished = None, False
        try:
            if self._may_be_unranked and self.results.lines:
                last, self._may_be_unranked = json.loads(self.results.lines[-1]), False
                if last["env_steps"] == self.graph.env_steps and last != self.results.best_line:
                    self._rank(last)
            yield
        finally:
            self._paused_at = time.monotonic()

    @contextlib.contextmanager
    def recording(self, folder: RunFolder, on_saved: Callable[[Path], object]) -> Iterator[None]:
        """Writes metrics and checkpoints meanwhile, and at the end the export if there is one."""
        self._logs = self._start_writing(folder)
        self._save = lambda: on_saved(self._save_checkpoint(folder))
        self._saved_steps, self._saved_at = self.graph.env_steps, time.monotonic()
        try:
            yield
            if self.graph.env_steps and not self._before_closing:  # It was stopped.
                self._save()
        finally:
            self._logs, self._save = [], None
        self._finish_writing(folder, self._export_final(folder) if self.is_finished else {})
        if self.is_finished:
            self.score_export(folder)

    def save(self, folder: RunFolder) -> None:
        """Writes the whole run into a claimed folder, with an export."""
        self._start_writing(folder)
        self._save_checkpoint(folder)
        self._finish_writing(folder, self._export_final(folder))

    def export(self, policy_dir: Path, weights: Arrays | None, tflite: bool = False) -> Path:
        """Exports these weights, or the present ones, as the next version in `policy_dir`."""
        for note in self.graph.policy.notes:
            _LOG.warning(note)
        with holding_weights(self.graph.collector.stack, weights):
            return export_policy(self.graph.policy, policy_dir, tflite)

    def score_export(self, folder: RunFolder) -> None:
        """Records what the best weights score afresh. The evaluation that chose them flatters."""
        if self.settings.export == "best" and self.results.best_line:
            length = self.graph.schedule_params.evaluation_steps
            if played := self.graph.play(length, fresh_seed(), self.results.best_weights):
                fresh = {"fresh_evaluation": to_json(played.metrics)}
                self._finish_writing(folder, folder.read_record() | fresh)

    def on_metrics(self, graph: GraphManager, line: Line) -> None:
        line = to_json(line) | {"wall_seconds": self.wall_seconds}
        self.results.lines.append(json.dumps(line, allow_nan=False))
        self._rank(line)
        for log in self._logs:
            log.append(line)

    def on_progress(self, graph: GraphManager) -> None:
        if self._save and (steps := graph.env_steps - self._saved_steps):
            share = steps / max(self.planned_steps() or 1, graph.env_steps)
            start = time.monotonic()
            if checkpoint_is_due(share, start - self._saved_at, self._last_cost):
                self._save()
                self._saved_steps, self._saved_at = graph.env_steps, time.monotonic()
                self._last_cost = self._saved_at - start

    def on_finish(self, graph: GraphManager) -> None:
        self._before_closing = self.results._replace(lines=list(self.results.lines))
        if self._save:
            self._save()

    def checkpoint(self, with_state: bool = True) -> Checkpoint:
        """All that the run goes on from, or else its weights with the closing evaluation."""
        results = (with_state and self._before_closing) or self.results
        return Checkpoint(
            env_steps=self.graph.env_steps,
            state=self.graph.get_state() if with_state else {},
            weights=self.graph.get_weights(),
            best_weights=results.best_weights,
            best_line=results.best_line,
            metrics=results.lines,
            wall_seconds=self.wall_seconds,
            seconds=self.seconds,
            finished=self._before_closing is not None,
        )

    def _restore(self, stored: Stored) -> None:
        try:
            restored = restore_checkpoint(self.graph, stored.checkpoint)
        except UsageError as error:
            if type(error) is not UsageError:  # Such as the environment's, while it is replayed.
                raise
            raise UsageError(
                f"The checkpoint in {stored.folder.root} does not fit the code that it is run "
                f"with. {error} Undo the change to that code, or give another root_dir."
            ) from None
        for name in _SAME_BITS_NEED:
            if (then := stored.record.get(name)) != (now := self.record[name]):
                _LOG.warning(
                    f"The result cannot be bit-identical to an unbroken run's: {name} was {then} "
                    f"and is now {now}."
                )
        of_one_folder = ("exported", "fresh_evaluation")
        self.record = {
            k: x for k, x in stored.record.items() if k not in of_one_folder
        } | self.record
        self.go_on_from(restored)
        if stored.is_finished:
            self._recover_closing_lines(stored.folder)

    def _recover_closing_lines(self, folder: RunFolder) -> None:
        """Adds what a finished run wrote after its last checkpoint."""
        self.on_finish(self.graph)
        # The checkpoint is enough to go on from, so the loss of these files must not stop that.
        with contextlib.suppress(DamagedCheckpointError, OSError, ValueError):
            final = read_checkpoint(Checkpoints(folder.checkpoints).weights_path, with_state=False)
            lines = self.results.lines
            lines += map(json.dumps, read_metrics(folder.metrics)[len(lines) :])
            best_weights = migrated_weights(self.graph, final.best_weights)
            self.results = Results(lines, final.best_line, best_weights)
            for level in self.graph.levels:  # The closing evaluation chose how they act.
                if level.samples is not None and f"{level.name}/samples" in final.weights:
                    level.samples.assign(final.weights[f"{level.name}/samples"])
        self.is_finished = True

    def _start_writing(self, folder: RunFolder) -> list[MetricsLog | TensorBoardLog]:
        """Writes the record, the config and the metrics so far."""
        self.record |= self.config.record()
        self.record |= {"auto": self.graph.auto_settings(), "budget": self.budget()}
        self.record |= {"finished": False, "race_steps": self.race_steps}
        if not folder.record.exists():  # It is what marks the folder as a run.
            folder.write_record(self.record)
        total = self.max_steps and self.max_steps + self.race_steps
        self.config.write(folder, max_steps=total, race_steps=self.race_steps)
        # Only now, when the config spells out an older run's behaviour, may its version rise.
        folder.write_record(self.record)
        Checkpoints(folder.checkpoints).set_aside_after(self.graph.env_steps)
        metrics = MetricsLog(folder.metrics, self.results.lines)
        if not self.graph.vis_params.tensorboard:
            return [metrics]
        lines = map(json.loads, self.results.lines)
        return [metrics, TensorBoardLog(folder.tensorboard, lines, time.time() - self.wall_seconds)]

    def _save_checkpoint(self, folder: RunFolder) -> Path:
        with self._timing("checkpoint"):
            return Checkpoints(folder.checkpoints).save(self.checkpoint())

    def _export_final(self, folder: RunFolder) -> dict[str, Any]:
        """Exports the weights that `train.export` names. Returns what the record says of that."""
        with self._timing("export"):
            checkpoints = Checkpoints(folder.checkpoints)
            checkpoints.save_weights(self.checkpoint(with_state=False))
            weights, env_steps = checkpoints.weights(self.settings.export)
            version = int(self.export(folder.policy, weights).name)
        return {"exported": {"version": version, "env_steps": env_steps}, "fresh_evaluation": None}

    def _finish_writing(self, folder: RunFolder, more: dict[str, Any]) -> None:
        """Says in the record how far the run got."""
        end = {"finished": self.is_finished, "env_steps": self.graph.env_steps}
        times = {"wall_seconds": self.wall_seconds, "seconds": self.seconds}
        folder.write_record(self.record | more | end | times)

    def _rank(self, line: Line) -> None:
        """Makes the present weights the best, if their evaluation `line` is at least as good.

        Where luck may decide, the best weights so far play the same episodes.
        """
        if line["phase"] != "eval":
            return
        graph, (lines, rival, best_weights) = self.graph, self.results
        threshold = graph.preset_validation_params
        if rival and not _is_beyond_luck(line, rival, threshold):
            played = graph.play(graph.schedule_params.evaluation_steps, weights=best_weights)
            if played is None:  # Stopped. The weights stay as they are until training goes on.
                self._may_be_unranked = True
                return
            rival = to_json(played.metrics)
        if not rival or threshold.score(line) >= threshold.score(rival):
            self.results = Results(lines, line, graph.get_weights())

    @contextlib.contextmanager
    def _timing(self, activity: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._seconds[activity] = self._seconds.get(activity, 0) + time.monotonic() - start


def checkpoint_is_due(share_of_run: float, seconds: float, last_cost: float) -> bool:
    """Given the share of the run and the seconds since the last checkpoint, and what that took."""
    worth_saving = share_of_run >= _SHARE_OF_RUN or seconds >= _LONGEST_GAP_SECONDS
    return worth_saving and last_cost <= _SHARE_OF_TIME * seconds


def _is_beyond_luck(line: Line, other: Line, threshold: PresetValidationParameters) -> bool:
    """Whether the return decides between two evaluations, by more than their episodes explain."""
    if threshold.metric != "return_mean" and threshold.value(line) != threshold.value(other):
        return False
    return differ_beyond_luck(line, other)
