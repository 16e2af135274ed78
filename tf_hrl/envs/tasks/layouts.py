"""The floor plans that the point maze and the ant tasks share.

`#` is a wall, `.` free, `R` the start, `M` a movable block and `_` a chasm. Columns run along +x
and rows along +y, and the centre of the start cell is the origin.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tf_hrl.core.checks import check_positive
from tf_hrl.core.errors import UsageError

WALL, FREE, START, BLOCK, CHASM = "#", ".", "R", "M", "_"
KINDS = WALL + FREE + START + BLOCK + CHASM

LAYOUTS: dict[str, tuple[str, ...]] = {
    "maze": (
        "#####",
        "#R..#",
        "###.#",
        "#...#",
        "#####",
    ),
    "push": (
        "#####",
        "#.R##",
        "#.M.#",
        "##.##",
        "#####",
    ),
    "fall": (
        "####",
        "#R.#",
        "#.M#",
        "#__#",
        "#..#",
        "####",
    ),
}


@dataclass(frozen=True)
class Layout:
    """A grid of square cells, each `cell_size` wide. `rows` holds one string per row."""

    rows: Sequence[str]
    cell_size: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", _check_rows(self.rows))
        object.__setattr__(self, "cell_size", check_positive("cell_size", self.cell_size))

    def mask(self, kinds: str) -> np.ndarray:
        """Which cells are of one of `kinds`, as bool [rows, columns]."""
        return np.array([[cell in kinds for cell in row] for row in self.rows])

    def cells(self, kinds: str) -> np.ndarray:
        """The (x, y) centres of the cells of one of `kinds`, row by row, as float [n, 2]."""
        offsets = np.argwhere(self.mask(kinds)) - np.argwhere(self.mask(START))
        return offsets[:, ::-1] * self.cell_size

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The low and high (x, y) corners of the box around the cells that are not walls."""
        return self._box_around(KINDS.replace(WALL, ""))

    @property
    def outline(self) -> tuple[np.ndarray, np.ndarray]:
        """The low and high (x, y) corners of the whole grid, outer walls included."""
        return self._box_around(KINDS)

    def _box_around(self, kinds: str) -> tuple[np.ndarray, np.ndarray]:
        centres, half = self.cells(kinds), self.cell_size / 2
        return centres.min(axis=0) - half, centres.max(axis=0) + half


def _check_rows(rows: Sequence[str]) -> tuple[str, ...]:
    is_list = isinstance(rows, Sequence) and not isinstance(rows, str)
    if not (is_list and all(isinstance(row, str) for row in rows)):
        raise UsageError(
            f"A layout is a list of strings such as ['####', '#R.#', '####'], not {rows!r}."
        )
    lengths = [len(row) for row in rows]
    if len(set(lengths)) > 1:
        raise UsageError(f"The rows of a layout must be equally long, but have {lengths} cells.")
    cells = "".join(rows)
    if unknown := sorted(set(cells) - set(KINDS)):
        raise UsageError(
            f"The layout has the unknown cells {unknown}. Use '#' (wall), '.' (free), 'R' (start), "
            "'M' (movable block) or '_' (chasm)."
        )
    if cells.count(START) != 1:
        raise UsageError(f"A layout needs exactly one start cell 'R', not {cells.count(START)}.")
    return tuple(rows)
