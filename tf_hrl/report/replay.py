"""What a report takes from the replay in a run's last checkpoint."""

import zipfile
from contextlib import suppress
from typing import Any

import numpy as np

from tf_hrl.core.manifest import SavedArrays
from tf_hrl.runs.checkpoints import Checkpoints, read_state
from tf_hrl.runs.folder import RunFolder

_BINS = 60
_MOST_ACTIONS = 500_000  # the newest that are read


class Replay:
    """One level's stored actions, each environment's in order. It has none if none are saved."""

    def __init__(self, folder: RunFolder, level: str) -> None:
        items, count = (f"training/trainers/{level}/memory/ring/{x}" for x in ("items", "count"))
        saved = SavedArrays()
        for path in Checkpoints(folder.checkpoints).paths().values():
            with suppress(OSError, zipfile.BadZipFile):  # Training may have removed it meanwhile.
                saved = read_state(path, [items, count])
                break
        self.columns = {x.name: x for x in saved.columns.get(items, ())}
        if not self.columns:
            return
        self._items, counts = saved[items], saved[count]
        rows = len(counts)
        slots = len(self._items) // rows
        newest = min(slots - 1, _MOST_ACTIONS // rows)
        numbers = counts[:, None] - np.arange(newest, 0, -1)
        self.row, held = np.nonzero(numbers >= 0)
        self._slots = numbers[self.row, held] % slots * rows + self.row

    def read(self, name: str) -> np.ndarray:
        """One field of every action: [actions, numbers]."""
        return self._items[self._slots, self.columns[name].span]

    def turns(self) -> tuple[np.ndarray, np.ndarray]:
        """The index of the last action of each whole turn, and the turn's length."""
        starts = np.flatnonzero(self.read("starts_run")[:, 0])
        is_whole = self.row[starts[:-1]] == self.row[starts[1:]]
        return starts[1:][is_whole] - 1, np.diff(starts)[is_whole]


def count_visits(points: np.ndarray) -> dict[str, Any]:
    """A histogram of [n, 2] points. Whole numbers get a bin each."""
    edges = []
    for values in points.T:
        low, high = float(values.min()), float(values.max())
        is_grid = (values == np.round(values)).all() and high - low < 2 * _BINS
        cells = np.arange(low - 0.5, high + 1)
        edges.append(cells if is_grid else np.histogram_bin_edges(values, _BINS))
    counts, x, y = np.histogram2d(points[:, 0], points[:, 1], edges)
    return {"counts": counts.T.astype(int).tolist(), "x": x.tolist(), "y": y.tolist()}
