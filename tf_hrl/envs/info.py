"""Reads the numbers in a step's info: those that are logged, and those that rewards depend on."""

import difflib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import Path, entry_name

SUCCESS_UNKNOWN = -1.0

_ABSENT = np.finfo(np.float32).min
_SPARE_COLUMNS = 16  # for entries that the first step does not have, such as a crash's flag
_FORMS: dict[str, Callable[[np.ndarray], Any]] = {
    "dict": lambda _: {},
    "list": np.ndarray.tolist,
    "tuple": lambda array: tuple(array.tolist()),
    "array": lambda array: array,
    "numpy scalar": lambda array: array[()],
    "scalar": np.ndarray.item,
}


class InfoEntry(NamedTuple):
    """A number, an array or a nested dict in an info, and the Python form that it has there."""

    path: Path
    form: str
    array: np.ndarray


def success_in(info: Mapping[str, Any]) -> Any:
    """What a step's info says of success, or SUCCESS_UNKNOWN."""
    return info.get("is_success", info.get("success", SUCCESS_UNKNOWN))


def logged_number(info: Mapping[str, Any], key: str) -> float:
    """The number at `key`, which is 'a/b' when nested, or NaN if this step lacks it."""
    value = _entry(info, key)[0]
    if value is None:
        return math.nan
    if (array := _as_numbers(value)) is None or array.size != 1:
        raise UsageError(
            f"EnvironmentParameters.log_info names {key!r}, which in the step's info is "
            f"{value!r:.100}. Only single numbers and flags can be logged; 'a/b' is a nested one."
        )
    return float(array.item())


def column_of(infos: Mapping[str, Any], key: str, rows: int) -> np.ndarray:
    """`logged_number` for each row of a vector environment's info."""
    values, is_there = _entry(infos, key)
    if values is None:
        return np.full(rows, math.nan)
    if (array := _as_numbers(values)) is None or array.size != rows:
        return np.array([logged_number(row_of(infos, row), key) for row in range(rows)])
    return np.where(True if is_there is None else is_there, array.ravel(), math.nan)


def row_of(infos: Mapping[str, Any], row: int) -> dict[str, Any]:
    """One row of a vector environment's info, in which `_key` says which rows have `key`."""
    return {
        key: row_of(x, row) if isinstance(x, Mapping) else x[row] if hasattr(x, "__len__") else x
        for key, x in infos.items()
        if not (str(key).startswith("_") and key[1:] in infos)
        if f"_{key}" not in infos or infos[f"_{key}"][row]
    }


def _entry(info: Mapping[str, Any], key: str) -> tuple[Any, Any]:
    """The value at a key, and in a vector environment's info which rows have it."""
    *outer, last = [key] if key in info else key.split("/")
    for part in outer:
        info = info[part] if isinstance(info.get(part), Mapping) else {}
    return info.get(last), info.get(f"_{last}")


def describe_missing(key: str, known: Sequence[str], where: str) -> str:
    """Says that a key of `log_info` is not among the `known` ones."""
    close = difflib.get_close_matches(key, known, n=1)
    return f"EnvironmentParameters.log_info names {key!r}, which is not in {where}. " + (
        f"Did you mean {close[0]!r}?" if close else f"The numbers there are {list(known)}."
    )


def loggable_keys(info: Mapping[str, Any]) -> list[str]:
    """The keys that `logged_number` would find."""
    return [entry_name(x.path) for x in entries_of(info, largest=1) if x.form != "dict"]


def entries_of(info: Mapping[Any, Any], largest: float, path: Path = ()) -> Iterator[InfoEntry]:
    """Copies of the numbers in an info, but for arrays of more than `largest`."""
    for key, value in info.items():
        if not isinstance(key, str | int):
            continue
        if isinstance(value, Mapping):
            yield InfoEntry((*path, key), "dict", np.zeros(0))
            yield from entries_of(value, largest, (*path, key))
        elif (array := _as_numbers(value)) is not None and array.size <= largest:
            yield InfoEntry((*path, key), _form_of(value), array.copy())


class _Columns(NamedTuple):
    form: str
    dtype: str
    start: int


class InfoTable:
    """Lays the numbers of infos out as float32 rows of one width, and rebuilds infos from those.

    An entry gets its columns when it is first seen, for as long as there are columns left.
    """

    def __init__(self, example: Sequence[InfoEntry]) -> None:
        self.width = sum(_width(entry.array.shape) for entry in example) + _SPARE_COLUMNS
        self._entries: dict[tuple[Path, tuple[int, ...]], _Columns] = {}
        self.example = self.encode(example)

    def encode(self, entries: Iterable[InfoEntry]) -> np.ndarray:
        """One info as a row."""
        row = np.full(self.width, _ABSENT, np.float32)
        for entry in entries:
            if (start := self._start_of(entry)) is not None:
                row[start] = 0  # which shows that an empty entry is there
                row[start : start + entry.array.size] = entry.array.ravel()
        return row

    def decode(self, rows: np.ndarray) -> list[dict[Any, Any]]:
        """An info for each row."""
        infos: list[dict[Any, Any]] = [{} for _ in rows]
        for (path, shape), (form, dtype, start) in list(self._entries.items()):
            present = np.flatnonzero(rows[:, start] != _ABSENT)
            values = rows[present, start : start + math.prod(shape)].astype(dtype)
            values = values.reshape(len(present), *shape)
            for index, row in enumerate(present):
                parent = infos[row]
                for key in path[:-1]:
                    parent = parent.setdefault(key, {})
                parent.setdefault(path[-1], _FORMS[form](values[index, ...]))
        return infos

    def get_record(self) -> np.ndarray:
        """What the columns mean, without which stored rows could not be read."""
        return np.frombuffer(json.dumps(list(self._entries.items())).encode(), np.uint8)

    def restore(self, record: np.ndarray) -> None:
        """The inverse of `get_record`."""
        self._entries = {
            (tuple(path), tuple(shape)): _Columns(*columns)
            for (path, shape), columns in json.loads(record.tobytes())
        }

    def _start_of(self, entry: InfoEntry) -> int | None:
        key, dtype = (entry.path, entry.array.shape), entry.array.dtype
        if (columns := self._entries.get(key)) is None:
            used = sum(_width(shape) for _, shape in self._entries)
            if used + _width(entry.array.shape) > self.width:
                return None
            columns = self._entries[key] = _Columns(entry.form, dtype.name, used)
        elif dtype != columns.dtype:  # as with a cost that is 0 until it is 0.5
            self._entries[key] = columns._replace(dtype=np.result_type(dtype, columns.dtype).name)
        return columns.start


def _as_numbers(value: Any) -> np.ndarray | None:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):  # ragged, or another library's own object
        return None
    return array if array.dtype.kind in "biuf" else None


def _form_of(value: Any) -> str:
    if isinstance(value, np.generic):
        return "numpy scalar"
    if isinstance(value, int | float):
        return "scalar"
    return "list" if isinstance(value, list) else "tuple" if isinstance(value, tuple) else "array"


def _width(shape: tuple[int, ...]) -> int:
    return max(math.prod(shape), 1)


def position_in(info: Mapping[str, Any]) -> Any:
    """The (x, y) that OGBench and gymnasium's MuJoCo tasks give in their info, or None."""
    if "x_position" in info and "y_position" in info:
        return info["x_position"], info["y_position"]
    return info.get("xy")
