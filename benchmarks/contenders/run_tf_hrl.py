"""The `train` command itself, with a stopwatch among its callbacks."""

import sys
from functools import partial

from stopwatch import Stopwatch, settings

from tf_hrl.cli.main import main
from tf_hrl.core.process import import_tensorflow, quiet_tensorflow

quiet_tensorflow()
import_tensorflow()

from tf_hrl.api import training  # noqa: E402
from tf_hrl.graph import Callback  # noqa: E402


def row_bytes(memory) -> int:
    """One stored action: its vectors, and one frame of each image."""
    rings = [memory.ring, *(store.frames for store in memory.images.values())]
    return sum(ring.items.shape[1] * ring.items.dtype.size for ring in rings)


class Timing(Callback):
    """Starts the stopwatch after the first update, or after heatup if `learns` is false."""

    def __init__(self, learns: bool) -> None:
        self._stopwatch, self._learns, self._state = Stopwatch(), learns, "heatup"

    def on_progress(self, model) -> None:
        graph = model.graph
        collector, heatup = graph.collector, graph.schedule_params.heatup_steps
        if self._state == "heatup" and collector.count(type(heatup), True) >= heatup.num_steps:
            self._state = "starting"
            while self._learns and not any(x.updates.numpy() for x in collector.trainers.values()):
                graph.train_and_act(1)
            self._state = "timing"
            self._stopwatch.notes["row_bytes"] = [
                row_bytes(trainer.memory) for trainer in collector.trainers.values()
            ]
        if self._state == "timing":
            self._stopwatch.tick(graph.env_steps)


if __name__ == "__main__":
    training.train = partial(training.train, callbacks=[Timing(settings()["learns"])])
    sys.exit(main(["train", *settings()["arguments"]]))
