"""The callback that keeps a run: its metrics, its best weights and its checkpoints."""

import contextlib
import json
import time
from collections.abc import Iterator
from typing import Any

from tf_hrl.graph import Callback
from tf_hrl.runs.checkpoints import Arrays, Checkpoint, Checkpoints
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.metrics import Line, MetricsLog, to_json
from tf_hrl.runs.tensorboard import TensorBoardLog

_SHARE_OF_RUN = 0.02
_LONGEST_GAP_SECONDS = 600
_SHARE_OF_TIME = 0.04


def checkpoint_is_due(share_of_run: float, seconds: float, last_cost: float) -> bool:
    """Given the share of the run and the seconds since the last checkpoint, and what that took."""
    worth_saving = share_of_run >= _SHARE_OF_RUN or seconds >= _LONGEST_GAP_SECONDS
    return worth_saving and last_cost <= _SHARE_OF_TIME * seconds


class RunRecorder(Callback):
    """Writes a run's files as it trains, going on from `restored` if there is one."""

    def __init__(
        self,
        folder: RunFolder,
        graph: Any,
        restored: Checkpoint | None,
        planned_steps: int | None,
        started: float,
    ):
        """`started` is `time.monotonic()` at the start of this process's share of the run."""
        self._graph = graph
        self._checkpoints = Checkpoints(folder.checkpoints)
        self._planned_steps = planned_steps
        self._origin = started - (restored.wall_seconds if restored else 0)
        self._seconds = dict(restored.seconds) if restored else {}
        self._best_weights = restored.best_weights if restored else {}
        self.best_line = restored.best_line if restored else None
        self._metrics = MetricsLog(folder.metrics, restored.metrics if restored else [])
        self._finished = False
        self._tensorboard = None
        if graph.vis_params.tensorboard:
            lines = map(json.loads, self._metrics.lines)
            started_at = time.time() - self.wall_seconds
            self._tensorboard = TensorBoardLog(folder.tensorboard, lines, started_at)
        self._saved_steps, self._saved_at, self._last_cost = graph.env_steps, time.monotonic(), 0.0

    @property
    def wall_seconds(self) -> float:
        return round(time.monotonic() - self._origin, 3)

    @property
    def seconds(self) -> dict[str, float]:
        """Where the time went, over every process that took part in the run."""
        spent = self._seconds, self._graph.seconds
        return {
            key: round(sum(part.get(key, 0) for part in spent), 3) for key in spent[0] | spent[1]
        }

    @contextlib.contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._seconds[activity] = self._seconds.get(activity, 0) + time.monotonic() - start

    def on_metrics(self, graph: Any, line: Line) -> None:
        line = to_json(line) | {"wall_seconds": self.wall_seconds}
        self._metrics.append(line)
        if self._tensorboard:
            self._tensorboard.append(line)
        score = graph.preset_validation_params.score
        if line["phase"] == "eval" and (not self.best_line or score(line) >= score(self.best_line)):
            self.best_line, self._best_weights = line, graph.get_weights()

    def on_progress(self, graph: Any) -> None:
        steps = graph.env_steps - self._saved_steps
        share = steps / max(self._planned_steps or 1, graph.env_steps)
        if steps and checkpoint_is_due(share, time.monotonic() - self._saved_at, self._last_cost):
            self._save_checkpoint()

    def on_finish(self, graph: Any) -> None:
        self._finished = True
        self._save_checkpoint()

    def on_stop(self) -> None:
        """Saves a stopped run, unless it was closing: those lines belong in no checkpoint."""
        if not self._finished:
            self._save_checkpoint()

    def _save_checkpoint(self) -> None:
        start = time.monotonic()
        with self.timing("checkpoint"):
            self._checkpoints.save(self._snapshot(self._graph.get_state()))
        self._saved_steps, self._saved_at = self._graph.env_steps, time.monotonic()
        self._last_cost = self._saved_at - start

    def save_final_weights(self) -> None:
        """Counts in the closing evaluation, which comes after the last checkpoint."""
        self._checkpoints.save_weights(self._snapshot({}))

    def _snapshot(self, state: Arrays) -> Checkpoint:
        return Checkpoint(
            env_steps=self._graph.env_steps,
            state=state,
            weights=self._graph.get_weights(),
            best_weights=self._best_weights,
            best_line=self.best_line,
            metrics=self._metrics.lines,
            wall_seconds=self.wall_seconds,
            seconds=self.seconds,
            finished=self._finished,
        )
