"""The callback that writes a run's history into its folder: metrics and checkpoints."""

import json
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from tf_hrl.graph import Callback
from tf_hrl.runs.checkpoints import Checkpoint, Checkpoints
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.history import History
from tf_hrl.runs.metrics import Line, MetricsLog
from tf_hrl.runs.tensorboard import TensorBoardLog

_SHARE_OF_RUN = 0.02
_LONGEST_GAP_SECONDS = 600
_SHARE_OF_TIME = 0.02


def checkpoint_is_due(share_of_run: float, seconds: float, last_cost: float) -> bool:
    """Given the share of the run and the seconds since the last checkpoint, and what that took."""
    worth_saving = share_of_run >= _SHARE_OF_RUN or seconds >= _LONGEST_GAP_SECONDS
    return worth_saving and last_cost <= _SHARE_OF_TIME * seconds


class RunRecorder(Callback):
    """Writes a run's files as it trains, and tells `listeners` of each checkpoint.

    It feeds `history`. Without one it makes its own, from `restored` and `started`.
    """

    def __init__(
        self,
        folder: RunFolder,
        graph: Any,
        restored: Checkpoint | None = None,
        planned_steps: int | None = None,
        started: float = 0.0,
        *,
        history: History | None = None,
        listeners: Sequence[Callback] = (),
    ):
        self._graph, self._listeners = graph, listeners
        self._history = history or History(graph, restored, started)
        self._checkpoints = Checkpoints(folder.checkpoints)
        self._planned_steps = planned_steps
        self._metrics = MetricsLog(folder.metrics, self._history.lines)
        self._tensorboard = None
        if graph.vis_params.tensorboard:
            lines = map(json.loads, self._history.lines)
            started_at = time.time() - self.wall_seconds
            self._tensorboard = TensorBoardLog(folder.tensorboard, lines, started_at)
        self._saved_steps, self._saved_at, self._last_cost = graph.env_steps, time.monotonic(), 0.0

    @property
    def best_line(self) -> Line | None:
        return self._history.best_line

    @property
    def wall_seconds(self) -> float:
        return self._history.wall_seconds

    @property
    def seconds(self) -> dict[str, float]:
        return self._history.seconds

    def timing(self, activity: str) -> AbstractContextManager[None]:
        return self._history.timing(activity)

    def on_metrics(self, graph: Any, line: Line) -> None:
        line = self._history.add(line)
        self._metrics.append(line)
        if self._tensorboard:
            self._tensorboard.append(line)

    def on_progress(self, graph: Any) -> None:
        steps = graph.env_steps - self._saved_steps
        share = steps / max(self._planned_steps or 1, graph.env_steps)
        if steps and checkpoint_is_due(share, time.monotonic() - self._saved_at, self._last_cost):
            self.save_checkpoint()

    def on_finish(self, graph: Any) -> None:
        self._history.on_finish(graph)
        self.save_checkpoint()

    def on_stop(self) -> None:
        """Saves a stopped run, unless it was closing and so has been saved."""
        if not self._history.finished:
            self.save_checkpoint()

    def save_checkpoint(self) -> None:
        start = time.monotonic()
        with self.timing("checkpoint"):
            path = self._checkpoints.save(self._history.checkpoint())
        self._saved_steps, self._saved_at = self._graph.env_steps, time.monotonic()
        self._last_cost = self._saved_at - start
        for listener in self._listeners:
            listener.on_checkpoint(self._graph, path)

    def save_final_weights(self) -> None:
        """Counts in the closing evaluation, which comes after the last checkpoint."""
        self._checkpoints.save_weights(self._history.final_weights())
