"""How the outside world follows `improve`."""

from typing import Any


class Callback:
    """Override what you need. Any hook may call `graph.stop()` or `graph.get_state()`."""

    def on_progress(self, graph: Any) -> None:
        """Called about once a second, and after each line of metrics."""

    def on_metrics(self, graph: Any, line: dict[str, Any]) -> None:
        """Called with each line of training or evaluation metrics."""

    def on_finish(self, graph: Any) -> None:
        """Called when training is over.

        If `max_steps` cut a period short, closing lines of metrics follow. They leave no trace in
        the graph's state, so a run that is extended is the same as one that never stopped.
        """
