"""`metrics.jsonl`: one JSON object a line, each written whole or not at all."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tf_hrl.runs.files import write_text

Line = dict[str, Any]


class MetricsLog:
    """Starts the file again from a checkpoint's lines, so that none is torn or comes twice."""

    def __init__(self, path: Path, lines: Iterable[str]):
        self._path = path
        write_text(path, "".join(f"{line}\n" for line in lines))

    def append(self, line: Line) -> None:
        text = json.dumps(line, allow_nan=False)
        size = self._path.stat().st_size
        try:
            with self._path.open("ab") as file:
                file.write(f"{text}\n".encode())
        except OSError as error:
            os.truncate(self._path, size)
            raise OSError(error.errno, error.strerror, str(self._path)) from None


def read_metrics(path: Path) -> list[Line]:
    """The whole lines of a metrics file, which may be growing."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def to_json(value: Any) -> Any:
    """Plain Python values, with null for a metric that is not a finite number."""
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_json, value))
    if hasattr(value, "tolist"):
        return to_json(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def all_steps(record: Mapping[str, Any], point: Mapping[str, Any] | None = None) -> int:
    """Returns a run's steps at a point or its end, with those of others in `auto`'s race."""
    return (point or record)["env_steps"] + record.get("race_steps", 0)


def after_race(lines: Iterable[Line], record: Mapping[str, Any]) -> list[Line]:
    return [line | {"env_steps": all_steps(record, line)} for line in lines]
