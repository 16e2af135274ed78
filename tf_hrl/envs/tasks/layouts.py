"""The floor plans that the mazes and the grids share.

Columns run along +x and rows along +y, and the centre of the start cell is the origin.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tf_hrl.core.checks import check_positive
from tf_hrl.core.errors import UsageError

WALL, FREE, START, BLOCK, CHASM = "#", ".", "R", "M", "_"
TARGET, KEY, DOOR = "G", "K", "D"
MEANINGS = {
    WALL: "wall",
    FREE: "free",
    START: "start",
    TARGET: "target",
    KEY: "key",
    DOOR: "door",
    BLOCK: "movable block",
    CHASM: "chasm",
}
KINDS = "".join(MEANINGS)
FLOOR = FREE + START + TARGET + KEY  # the cells that can always be walked on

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
    "room": ("#######", *["#.....#"] * 2, "#..R..#", *["#.....#"] * 2, "#######"),
    "u": (
        "#####",
        "#R..#",
        "###.#",
        "#G..#",
        "#####",
    ),
    "complex": (
        "#########",
        "#R..#...#",
        "###.#.G.#",
        "#...##.##",
        "#.###..##",
        "#.#G#.###",
        "#.....#.#",
        "#.#G#.G.#",
        "#########",
    ),
}


class Origin(NamedTuple):
    """Where a layout's rows came from: a name, and the line and column of its first cell."""

    name: str = "The layout"
    line: int = 1
    column: int = 1

    def error(self, row: int, column: int, problem: str) -> UsageError:
        """The refusal of one cell."""
        place = f"line {self.line + row}, column {self.column + column}"
        return UsageError(f"{self.name}, {place}: {problem}")


_LISTED = Origin()


@dataclass(frozen=True)
class Layout:
    """A grid of square cells, each `cell_size` wide. `rows` holds one string per row.

    `barriers` are further walls that do not follow the grid, each (low x, low y, high x, high y).
    """

    rows: Sequence[str]
    cell_size: float
    barriers: tuple[tuple[float, float, float, float], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "rows", check_rows(self.rows))
        object.__setattr__(self, "cell_size", check_positive("cell_size", self.cell_size))

    def mask(self, kinds: str) -> np.ndarray:
        """Which cells are of one of `kinds`, as bool [rows, columns]."""
        return np.array([[cell in kinds for cell in row] for row in self.rows])

    def cells(self, kinds: str) -> np.ndarray:
        """The (x, y) centres of the cells of one of `kinds`, row by row, as float [n, 2]."""
        offsets = np.argwhere(self.mask(kinds)) - np.argwhere(self.mask(START))
        return offsets[:, ::-1] * self.cell_size

    def reachable(self, kinds: str = FLOOR) -> np.ndarray:
        """The centres of the cells to which a way over `kinds` leads, by its length: [n, 2]."""
        return np.array(list(self.distances(kinds)), float) * self.cell_size

    def distances(self, kinds: str = FLOOR) -> dict[tuple[int, int], int]:
        """The moves from the start to each of those cells, by its (x, y) in cells."""
        cells = np.round(self.cells(kinds) / self.cell_size).astype(int).tolist()
        unseen, found, queue = set(map(tuple, cells)) - {(0, 0)}, {(0, 0): 0}, [(0, 0)]
        for x, y in queue:
            for cell in sorted(unseen & {(x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)}):
                unseen.remove(cell)
                found[cell] = found[x, y] + 1
                queue.append(cell)
        return found

    @property
    def targets(self) -> np.ndarray:
        """The centres of the cells marked as targets or, if none is, of the farthest: [n, 2]."""
        marked = self.cells(TARGET)
        return marked if len(marked) else self.reachable()[-1:]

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


def check_rows(
    rows: Sequence[str], kinds: str = KINDS, origin: Origin = _LISTED
) -> tuple[str, ...]:
    """Returns `rows`, which must be a rectangle of `kinds` with one start."""
    is_list = isinstance(rows, Sequence) and not isinstance(rows, str)
    if not (is_list and all(isinstance(row, str) for row in rows)):
        raise UsageError(
            f"A layout is a list of strings such as ['####', '#R.#', '####'], not {rows!r}."
        )
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            if cell not in kinds:
                *others, last = (f"{kind!r} ({MEANINGS[kind]})" for kind in kinds)
                problem = f"{cell!r} is not a cell. Use {', '.join(others)} or {last}."
                raise origin.error(row, column, problem)
    usual = statistics.mode([len(cells) for cells in rows if cells] or [0])
    for row, cells in enumerate(rows):
        if len(cells) != usual:
            problem = f"This row has {len(cells)} cells, not {usual}. Make all rows equally long."
            raise origin.error(row, min(len(cells), usual), problem)
    check_single(rows, START, origin)
    return tuple(rows)


def check_single(rows: Sequence[str], kind: str, origin: Origin) -> None:
    """Refuses rows that lack a cell of `kind`, or have several."""
    found = [(y, x) for y, cells in enumerate(rows) for x, cell in enumerate(cells) if cell == kind]
    if not found:
        raise UsageError(f"{origin.name} has no {MEANINGS[kind]}. Mark one cell {kind!r}.")
    if len(found) > 1:
        raise origin.error(*found[1], f"This is a second {MEANINGS[kind]}. Keep one {kind!r}.")
