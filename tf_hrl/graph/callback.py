"""How the outside world follows training."""

from pathlib import Path
from typing import Any


class Callback:
    """Override what you need.

    Each hook first gets what is training: the `Model` under `Model.train`, and the graph under
    `improve`. Any hook may call its `stop()`, or save its state.
    """

    def on_progress(self, graph: Any) -> None:
        """Called about once a second, and after each line of metrics."""

    def on_metrics(self, graph: Any, line: dict[str, Any]) -> None:
        """Called with each line of training or evaluation metrics."""

    def on_evaluation(self, graph: Any, line: dict[str, Any]) -> None:
        """Called with each line of evaluation metrics, after `on_metrics`."""

    def on_checkpoint(self, graph: Any, path: Path) -> None:
        """Called after each checkpoint, if training has a run folder."""

    def on_finish(self, graph: Any) -> None:
        """Called when training is over.

        If `max_steps` cut a period short, closing lines of metrics follow. They leave no trace in
        the graph's state, so a run that is extended is the same as one that never stopped.
        """
