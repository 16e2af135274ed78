"""What the columns of a packed array mean, so that saved values are matched by name.

A packed array holds several fields side by side along its last axis: a row's state, a replay's
items, or a network's weights.
"""

import copy
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tf_hrl.core.errors import UsageError

_COLUMNS = ":columns"


class Column(NamedTuple):
    """One field of a packed array. `dtype` is the field's own, whatever the array's is."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    offset: int

    @property
    def span(self) -> slice:
        """Where it lies on the last axis."""
        return slice(self.offset, self.offset + math.prod(self.shape))


Columns = Sequence[Column]


class SavedArrays(dict[str, np.ndarray]):
    """Arrays by name, which also know the `columns` of those that are packed."""

    def __init__(self, arrays: Any = (), columns: Mapping[str, Columns] | None = None) -> None:
        super().__init__(arrays)
        self.columns = dict(columns or {})

    def upgraded(self, variables: Mapping[str, Any]) -> "SavedArrays":
        """Returns the arrays in today's format, for the variables that are to take them."""
        return self

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Only the arrays in `names`, each under the name that it maps to."""
        chosen = copy.copy(self)
        chosen.clear()
        chosen.update({new: self[old] for old, new in names.items()})
        chosen.columns = {names[old]: x for old, x in self.columns.items() if old in names}
        return chosen

    def to_flat(self) -> dict[str, np.ndarray]:
        """A plain dict for `np.savez`, with each packed array's columns as JSON bytes beside it."""
        return dict(self) | {
            name + _COLUMNS: np.frombuffer(json.dumps(to_json(columns)).encode(), np.uint8)
            for name, columns in self.columns.items()
        }

    @staticmethod
    def of(values: Mapping[str, Any]) -> "SavedArrays":
        """`values` themselves if they know their columns, else the inverse of `to_flat`."""
        if isinstance(values, SavedArrays):
            return values
        columns = {
            name.removesuffix(_COLUMNS): from_json(json.loads(values[name].tobytes()))
            for name in values
            if name.endswith(_COLUMNS)
        }
        arrays = {name: values[name] for name in values if not name.endswith(_COLUMNS)}
        return SavedArrays(arrays, columns)


def lay_out(fields: Iterable[tuple[str, Iterable[int], str]]) -> list[Column]:
    """The columns of `(name, shape, dtype)` fields that follow each other. Empty ones have none."""
    columns: list[Column] = []
    for name, shape, dtype in fields:
        column = Column(name, tuple(map(int, shape)), dtype, width_of(columns))
        if 0 not in column.shape:
            columns.append(column)
    return columns


def width_of(columns: Columns) -> int:
    """The length of the axis that they fill."""
    return max((column.span.stop for column in columns), default=0)


def declare_columns(variable: Any, columns: Columns) -> None:
    """Marks a variable as packed. Checkpoints then store its columns, and load them by name."""
    variable.packed_columns = tuple(columns)


def columns_of(variable: Any) -> Columns | None:
    """What `declare_columns` said, if anything."""
    return getattr(variable, "packed_columns", None)


def column_order(name: str, saved: Columns | None, wanted: Columns | None) -> slice | np.ndarray:
    """The index into a saved array's last axis that gives the `wanted` layout.

    Refuses a column that is missing, unclaimed, or of another shape or type.
    """
    if saved is None or wanted is None or list(saved) == list(wanted):
        return slice(None)
    found = {column.name: column for column in saved}
    places = []
    for column in wanted:
        if (old := found.pop(column.name, None)) is None:
            raise UsageError(f"The saved {name!r} has no column {column.name!r}.")
        if (old.shape, old.dtype) != (column.shape, column.dtype):
            raise UsageError(
                f"The column {column.name!r} of the saved {name!r} is {old.dtype} of shape "
                f"{old.shape}, but {column.dtype} of shape {column.shape} is needed."
            )
        places.append(np.arange(old.span.start, old.span.stop))
    if found:
        raise UsageError(f"Nothing claims the column {next(iter(found))!r} of the saved {name!r}.")
    return np.concatenate(places)


def to_json(columns: Columns) -> list[dict[str, Any]]:
    """Columns as a checkpoint's header has them."""
    return [column._asdict() for column in columns]


def from_json(columns: Iterable[Mapping[str, Any]]) -> list[Column]:
    """The inverse of `to_json`."""
    return [Column(x["name"], tuple(x["shape"]), x["dtype"], x["offset"]) for x in columns]
