"""The metric lines again, as a TensorBoard event file. TensorBoard itself is not imported."""

import errno
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_hrl.runs.metrics import Line

_AXES = ("env_steps", "wall_seconds")


class TensorBoardLog:
    """Replaces a folder's events by those of the lines so far, then takes further lines."""

    def __init__(self, folder: Path, lines: Iterable[Line], started: float):
        """`started` is the time of day at which `wall_seconds` would have been 0."""
        self._folder = folder
        self._started = started
        folder.mkdir(exist_ok=True)
        for path in folder.glob("events.out.tfevents.*.tf_hrl"):
            path.unlink()
        path = folder / f"events.out.tfevents.{time.time():.6f}.tf_hrl"
        self._writer = tf.io.TFRecordWriter(os.fsencode(path))
        self._write(file_version="brain.Event:2", wall_time=started)
        # This makes a TensorBoard that is already watching forget the replaced events.
        self._write(session_log={"status": "START"}, step=0, wall_time=started)
        for line in lines:
            self.append(line)

    def append(self, line: Line) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in _scalars(line)]
        wall_time = self._started + line["wall_seconds"]
        self._write(summary={"value": values}, step=line["env_steps"], wall_time=wall_time)

    def _write(self, **event: Any) -> None:
        try:
            self._writer.write(tf.compat.v1.Event(**event).SerializeToString())
            self._writer.flush()
        except tf.errors.OpError as error:
            raise OSError(errno.EIO, error.message, str(self._folder)) from None


def _scalars(line: Line) -> Iterator[tuple[str, float]]:
    groups = {line["phase"]: line}
    groups |= {f"{line['phase']}_{level['name']}": level for level in line.get("levels", [])}
    for group, metrics in groups.items():
        for name, value in metrics.items():
            if isinstance(value, int | float) and name not in _AXES:
                yield f"{group}/{name}", value
