"""LeRobot's datasets, versions 2 and 3: the numbers in their Parquet files, without the videos."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.arrays import Group, Stored, explaining, in_natural_order
from tf_hrl.datasets.episodes import Episodes
from tf_hrl.datasets.layouts import read_groups
from tf_hrl.datasets.parameters import DatasetParameters

INFO = "meta/info.json"

_AGAIN = "If it was downloaded, check that all of it came, with Git LFS's files too."
_KEYS = {
    "state": "observations/state",
    "action": "actions",
    "actions": "actions",
    "next.reward": "rewards",
    "next.done": "dones",
    "next.success": "terminals",
    "next.truncated": "timeouts",
}


def read_lerobot(folder: Path, parameters: DatasetParameters) -> Episodes:
    """Reads the files below 'data'. The paths that the dataset itself names are not followed."""
    name = f"The dataset {folder}"
    try:
        from pyarrow import default_memory_pool, parquet
    except ImportError:
        raise UsageError(f"{name} is LeRobot's. Install the extra tf_hrl[lerobot].") from None
    with explaining(str(folder / INFO), _AGAIN):
        info = json.loads((folder / INFO).read_bytes())
        features, total = info["features"], int(info["total_episodes"])
        sizes = {
            column: abs(math.prod(x["shape"])) * np.dtype(x["dtype"]).itemsize
            for column, x in features.items()
            if re.fullmatch(r"bool|(u?int|float)\d+", x["dtype"])
        }
        pictures = [column for column, x in features.items() if x["dtype"] in ("video", "image")]
    files = in_natural_order(list(folder.glob("data/**/[!.]*.parquet")))
    if not files:
        raise UsageError(f"{name} has no Parquet files in its folder 'data'. {_AGAIN}")
    picked, found = set(parameters.picked(total).tolist()), set[int]()

    def read(path: Path, column: str) -> np.ndarray:
        with explaining(f"{column!r} in {path}", _AGAIN), parquet.ParquetFile(path) as file:
            if column not in file.schema_arrow.names:
                raise ValueError("it has no such column")
            return _as_array(file.read([column], use_threads=False))

    def groups() -> Iterator[tuple[str, Group]]:
        for path in files:
            column = cache(partial(read, path))
            for number, rows in _episodes_in(column):
                found.add(number)
                if parameters.episodes is None or number in picked:
                    group = {
                        key: Stored(size * len(rows), partial(_rows_of, column, own, rows))
                        for own, size in sizes.items()
                        if (key := _key_of(own))
                    }
                    yield f"episode {number}", group

    episodes, notes = read_groups(name, groups, parameters), []
    default_memory_pool().release_unused()
    if pictures:
        notes.append(f"the videos and images are left out: {', '.join(pictures)}")
    if len(found) < total:
        notes.append(f"only {len(found):,} of the {total:,} episodes that it lists are there")
    return replace(episodes, layout=f"LeRobot {info.get('codebase_version', '')}", notes=notes)


def _key_of(column: str) -> str | None:
    head, _, rest = column.partition(".")
    return f"{head}s/{rest}" if rest and head in ("observation", "action") else _KEYS.get(column)


def _rows_of(column: Callable[[str], np.ndarray], name: str, rows: np.ndarray) -> np.ndarray:
    return column(name)[rows]


def _episodes_in(column: Callable[[str], np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    """Each episode's number and rows. Where frames were taken out, one ends and another begins."""
    numbers, frames = column("episode_index").ravel(), column("frame_index").ravel()
    order = np.lexsort((frames, numbers))
    is_new = (np.diff(numbers[order]) != 0) | (np.diff(frames[order]) != 1)
    parts = np.split(order, np.flatnonzero(is_new) + 1)
    return ((int(numbers[rows[0]]), rows) for rows in parts if len(rows))


def _as_array(table: Any) -> np.ndarray:
    """The only column of a table, with an axis for each level of its lists."""
    values = table.column(0).combine_chunks()
    shape = [len(values)]
    while hasattr(values := getattr(values, "storage", values), "flatten"):
        rows, values = values, values.flatten()
        if rows.null_count or (
            hasattr(rows, "offsets") and len(np.unique(np.diff(rows.offsets))) > 1
        ):
            raise ValueError("its rows differ in length")
        shape.append(len(values) // max(len(rows), 1))
    return values.to_numpy(zero_copy_only=False).reshape(shape)
