"""Reads a layout from a user's map: a list of rows, a text, or a text file."""

import json
import os
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.envs.tasks.layouts import (
    DOOR,
    FLOOR,
    FREE,
    KEY,
    MEANINGS,
    START,
    TARGET,
    WALL,
    Layout,
    Origin,
    check_rows,
    check_single,
)

Map = Sequence[str] | str | os.PathLike[str]

MAZE_KINDS = WALL + FREE + START + TARGET


def read_rows(source: Map, kinds: str) -> tuple[tuple[str, ...], Origin]:
    """A map's rows, and where they came from. A string of one line is a file's path."""
    if isinstance(source, os.PathLike) or (isinstance(source, str) and "\n" not in source):
        rows, origin = _rows_of(_read_file(Path(source)), os.fspath(source))
    elif isinstance(source, str):
        rows, origin = _rows_of(source, "The layout")
    else:
        return check_rows(source, kinds), Origin()
    return check_rows(rows, kinds, origin), origin


def read_maze(source: Map, cell_size: float, kinds: str = MAZE_KINDS, single: str = "") -> Layout:
    """A layout with walls all round, whose keys and targets can be reached.

    It has exactly one cell of each kind in `single`.
    """
    rows, origin = read_rows(source, kinds)
    for kind in single:
        check_single(rows, kind, origin)
    layout = Layout(rows, cell_size)
    _check_reachable(layout, KEY, FLOOR, origin)
    _check_reachable(layout, TARGET, FLOOR + DOOR, origin)
    if len(layout.distances(FLOOR + DOOR)) == 1:
        row, column = np.argwhere(layout.mask(START))[0]
        raise origin.error(row, column, "The start is walled in. Free a cell beside it.")
    return Layout(_enclosed(rows), cell_size)


def target_squares(layout: Layout, target: Any) -> tuple[np.ndarray, float]:
    """The squares from which a maze's targets are drawn: their centres, and half their side."""
    if isinstance(target, str) and target == "uniform":
        return layout.reachable().astype(np.float32), layout.cell_size / 2
    if isinstance(target, str) and target == "marked":
        return layout.targets.astype(np.float32), 0.0
    with suppress(TypeError, ValueError):
        point = np.array(target, np.float32).reshape(1, 2)
        if (np.abs(layout.reachable() - point) <= layout.cell_size / 2).all(axis=1).any():
            return point, 0.0
    raise UsageError(
        "The target must be 'uniform', 'marked' or a point that can be reached, such as "
        f"{tuple(layout.targets[0].tolist())}, not {target!r}."
    )


def _read_file(path: Path) -> str:
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UsageError(
            f"Cannot read the map {str(path)!r}: {error.strerror}. A layout is a text file's "
            "path, a text of several lines, or a list of rows such as ['####', '#R.#', '####']."
        ) from None
    except UnicodeDecodeError as error:
        *before, line = data[: error.start].split(b"\n")
        problem = "This is not UTF-8 text. Save the map as plain text in UTF-8."
        raise Origin(str(path)).error(len(before), len(line), problem) from None


def _rows_of(text: str, name: str) -> tuple[list[str], Origin]:
    """The lines, without blank ones at either end, trailing space and a common indent."""
    lines = [line.rstrip() for line in text.rstrip().splitlines()]
    first = next((index for index, line in enumerate(lines) if line), 0)
    rows = textwrap.dedent("\n".join(lines[first:])).splitlines()
    indent = len(lines[first]) - len(rows[0]) if rows else 0
    return rows, Origin(name, first + 1, indent + 1)


def _check_reachable(layout: Layout, kind: str, passable: str, origin: Origin) -> None:
    reachable = layout.distances(passable)
    start_row, start_column = np.argwhere(layout.mask(START))[0]
    for row, column in np.argwhere(layout.mask(kind)):
        if (column - start_column, row - start_row) not in reachable:
            problem = f"No way leads from the start to this {MEANINGS[kind]}. Open one, or move it."
            raise origin.error(row, column, problem)


def _enclosed(rows: Sequence[str]) -> Sequence[str]:
    edge = rows[0] + rows[-1] + "".join(row[0] + row[-1] for row in rows)
    if set(edge) == {WALL}:
        return rows
    wall = WALL * (len(rows[0]) + 2)
    return [wall, *(WALL + row + WALL for row in rows), wall]
