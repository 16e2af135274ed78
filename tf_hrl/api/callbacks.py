"""Hands the graph's events to the callbacks of `Model.train`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tf_hrl.core.errors import UsageError
from tf_hrl.graph import Callback
from tf_hrl.runs.history import History
from tf_hrl.runs.metrics import Line


class ModelCallbacks(Callback):
    """Calls each hook with the model, and with lines as the history has them.

    Attributes:
        stop_wished: Set it to stop training once every callback has had its turn.
    """

    def __init__(self, model: Any, history: History, callbacks: Iterable[Callback] | Callback):
        self._model, self._history, self.stop_wished = model, history, False
        self._callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        for each in self._callbacks:
            if not isinstance(each, Callback):
                raise UsageError(
                    f"Each callback must be an instance of a subclass of tf_hrl.Callback, not "
                    f"{each!r:.100}."
                )

    def on_progress(self, graph: Any) -> None:
        for callback in self._callbacks:
            callback.on_progress(self._model)
        if self.stop_wished:
            graph.stop()

    def on_metrics(self, graph: Any, line: Line) -> None:
        for callback in self._callbacks:
            callback.on_metrics(self._model, json.loads(self._history.lines[-1]))

    def on_evaluation(self, graph: Any, line: Line) -> None:
        for callback in self._callbacks:
            callback.on_evaluation(self._model, json.loads(self._history.lines[-1]))

    def on_checkpoint(self, graph: Any, path: Path) -> None:
        for callback in self._callbacks:
            callback.on_checkpoint(self._model, path)

    def on_finish(self, graph: Any) -> None:
        for callback in self._callbacks:
            callback.on_finish(self._model)
