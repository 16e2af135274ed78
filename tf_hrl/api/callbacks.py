"""What follows `Model.train`: the user's callbacks and the progress bar."""

import json
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tqdm import TqdmWarning

from tf_hrl.core.errors import UsageError
from tf_hrl.graph import Callback
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.runs.metrics import Line

# In a notebook without ipywidgets it warns, and draws the bar as text.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm

_SECONDS_BETWEEN_LOG_LINES = 10


class ModelCallbacks(Callback):
    """Calls each hook with the model, and with lines as its run has stored them.

    Attributes:
        stop_wished: Set it to stop training once every callback has been called.
    """

    def __init__(self, model: Any, callbacks: Iterable[Callback] | Callback):
        self._model, self.stop_wished = model, False
        self._callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        for each in self._callbacks:
            if not isinstance(each, Callback):
                raise UsageError(
                    f"Each callback must be an instance of a subclass of tf_hrl.Callback, not "
                    f"{each!r:.100}."
                )

    def on_progress(self, graph: GraphManager) -> None:
        for callback in self._callbacks:
            callback.on_progress(self._model)
        if self.stop_wished:
            graph.stop()

    def on_metrics(self, graph: GraphManager, line: Line) -> None:
        for callback in self._callbacks:
            callback.on_metrics(self._model, json.loads(self._model.run.results.lines[-1]))

    def on_evaluation(self, graph: GraphManager, line: Line) -> None:
        for callback in self._callbacks:
            callback.on_evaluation(self._model, json.loads(self._model.run.results.lines[-1]))

    def on_saved(self, path: Path) -> None:
        for callback in self._callbacks:
            callback.on_checkpoint(self._model, path)

    def on_finish(self, graph: GraphManager) -> None:
        for callback in self._callbacks:
            callback.on_finish(self._model)


class Progress(Callback):
    """Shows the steps, steps per second, the time left and the latest evaluation."""

    def __init__(self, env_steps: int, planned_steps: int | None, unit: str = "steps"):
        is_watched = "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())
        gap = 0 if is_watched else _SECONDS_BETWEEN_LOG_LINES
        self._bar = tqdm(
            initial=env_steps,
            total=planned_steps,
            unit=f" {unit}",
            unit_scale=True,
            dynamic_ncols=True,
            postfix="compiling",
            delay=gap,
            mininterval=gap or 0.1,
            miniters=1,
        )
        self._has_started = False

    def on_evaluation(self, graph: GraphManager, line: Line) -> None:
        self._bar.set_postfix_str(f"eval {describe_evaluation(line)}", refresh=False)

    def on_progress(self, graph: GraphManager) -> None:
        bar, steps = self._bar, graph.env_steps
        if not self._has_started:  # The clock starts here, so compiling skews no estimate.
            self._has_started = True
            bar.initial = bar.n = bar.last_print_n = steps
            bar.set_postfix_str("", refresh=False)
            bar.unpause()
        bar.total = bar.total and max(bar.total, steps)
        bar.update(steps - bar.n)

    def close(self) -> None:
        self._bar.close()


def describe_evaluation(line: Line) -> str:
    """An evaluation's return and success rate, as far as they are known."""
    names = {"return_mean": "return", "success_rate": "success"}
    known = (f"{word} {line[key]:.4g}" for key, word in names.items() if line.get(key) is not None)
    return ", ".join(known)
