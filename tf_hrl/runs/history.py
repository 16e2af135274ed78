"""What a run has to show so far: its lines of metrics, its best weights and its time."""

import contextlib
import json
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from tf_hrl.graph import Callback, PresetValidationParameters
from tf_hrl.runs.checkpoints import Arrays, Checkpoint
from tf_hrl.runs.metrics import Line, to_json
from tf_hrl.training.results import standard_error

_STANDARD_ERRORS = 3
_FEWEST_EPISODES = 5  # from which a spread is trusted


class _Results(NamedTuple):
    lines: list[str]
    best_line: Line | None
    best_weights: Arrays


class History(Callback):
    """Follows a graph in memory, going on from `restored` if there is one.

    `started` is `time.monotonic()` at the start of this process's share of the run. With
    `confirm_best`, new weights must match the best ones on the same episodes to replace them.
    """

    def __init__(
        self, graph: Any, restored: Checkpoint | None, started: float, confirm_best: bool = False
    ):
        self._graph, self._confirms = graph, confirm_best
        self._origin = started - (restored.wall_seconds if restored else 0)
        self._paused_at: float | None = None
        self._seconds = dict(restored.seconds) if restored else {}
        self.lines = list(restored.metrics) if restored else []
        self.best_line = restored.best_line if restored else None
        self.best_weights = restored.best_weights if restored else {}
        self._before_closing: _Results | None = None
        self._may_be_unranked = bool(restored) and confirm_best

    @property
    def finished(self) -> bool:
        """Whether training got to its end, so that any further lines are closing ones."""
        return self._before_closing is not None

    @property
    def wall_seconds(self) -> float:
        return round((self._paused_at or time.monotonic()) - self._origin, 3)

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

    def pause(self) -> None:
        """Stops the wall clock until `reopen`."""
        self._paused_at = self._paused_at or time.monotonic()

    def reopen(self) -> None:
        """Prepares for more training, which takes the closing lines back."""
        if self._paused_at:
            self._origin, self._paused_at = self._origin + time.monotonic() - self._paused_at, None
        if self._before_closing:
            self.lines, self.best_line, self.best_weights = self._before_closing
            self._before_closing = None
        if self._may_be_unranked and self.lines:
            last = json.loads(self.lines[-1])
            if last["env_steps"] == self._graph.env_steps and last != self.best_line:
                self._rank(last)
        self._may_be_unranked = False

    def add(self, line: Line) -> Line:
        """Takes a line from the graph, and returns it as it is stored."""
        line = to_json(line) | {"wall_seconds": self.wall_seconds}
        self.lines.append(json.dumps(line, allow_nan=False))
        self._rank(line)
        return line

    def on_metrics(self, graph: Any, line: Line) -> None:
        self.add(line)

    def on_finish(self, graph: Any) -> None:
        self._before_closing = _Results(list(self.lines), self.best_line, self.best_weights)

    def checkpoint(self) -> Checkpoint:
        """All that the run goes on from. Closing lines belong in no checkpoint."""
        now = _Results(self.lines, self.best_line, self.best_weights)
        return self._snapshot(self._graph.get_state(), self._before_closing or now)

    def final_weights(self) -> Checkpoint:
        """The last and the best weights, with the closing evaluation counted in."""
        return self._snapshot({}, _Results(self.lines, self.best_line, self.best_weights))

    def _snapshot(self, state: Arrays, results: _Results) -> Checkpoint:
        return Checkpoint(
            env_steps=self._graph.env_steps,
            state=state,
            weights=self._graph.get_weights(),
            best_weights=results.best_weights,
            best_line=results.best_line,
            metrics=results.lines,
            wall_seconds=self.wall_seconds,
            seconds=self.seconds,
            finished=self.finished,
        )

    def _rank(self, line: Line) -> None:
        """Makes the present weights the best, if their evaluation `line` is at least as good."""
        if line["phase"] != "eval":
            return
        graph, rival = self._graph, self.best_line
        mark = graph.preset_validation_params
        if rival and self._confirms and not _is_beyond_luck(line, rival, mark):
            played = graph.play(graph.schedule_params.evaluation_steps, weights=self.best_weights)
            if played is None:  # Stopped. The weights stay as they are until `reopen` ranks them.
                self._may_be_unranked = True
                return
            rival = to_json(played.metrics)
        if not rival or mark.score(line) >= mark.score(rival):
            self.best_line, self.best_weights = line, graph.get_weights()


def _is_beyond_luck(line: Line, other: Line, mark: PresetValidationParameters) -> bool:
    """Whether the return decides between two evaluations, by more than their episodes explain."""
    errors = [standard_error(each) for each in (line, other)]
    if None in errors or line["episodes"] < _FEWEST_EPISODES:
        return False
    if mark.metric != "return_mean" and mark.value(line) != mark.value(other):
        return False
    gap = abs(line["return_mean"] - other["return_mean"])
    return gap >= _STANDARD_ERRORS * math.hypot(*filter(None, errors))
