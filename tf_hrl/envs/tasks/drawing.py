"""Top-down pictures of the mazes. They need no screen and no OpenGL."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tf_hrl.envs.tasks.layouts import BLOCK, CHASM, DOOR, KEY, WALL, Layout

FLOOR_COLOUR = (244, 241, 234)
WALL_COLOUR = (70, 78, 92)
CHASM_COLOUR = (22, 24, 30)
BLOCK_COLOUR = (204, 121, 167)
KEY_COLOUR = (240, 200, 40)
DOOR_COLOUR = (150, 100, 50)
TARGET_COLOUR = (0, 158, 115)
ROBOT_COLOUR = (213, 94, 0)
SUBGOAL_COLOURS = ((0, 114, 178), (230, 159, 0), (86, 180, 233))

_OVERSAMPLING = 2  # Pillow does not smooth edges, so draw larger and shrink.


def draw_maze(
    layout: Layout,
    position: Any,
    target: Any,
    subgoals: Iterable[Any] = (),
    *,
    heading: float | None = None,
    target_radius: float | None = None,
    blocks: Iterable[Any] | None = None,
    disc: tuple[Any, float] | None = None,
    limbs: Iterable[Any] = (),
    size: int = 320,
) -> np.ndarray:
    """Draws a maze from above, x to the right and y up, as uint8 [height, width, 3].

    Only the first two coordinates of each point are used.

    Args:
        layout: The floor plan.
        position: The robot's centre.
        target: The task's target.
        subgoals: The lower levels' targets, each drawn as a ring in a colour of its own.
        heading: The direction in which the robot faces, in radians.
        target_radius: The distance from the target that counts as a success.
        blocks: The centres of the movable blocks; by default, where the layout has them.
        disc: The centre and the radius of a round block.
        limbs: Pairs of points to join as the robot's legs.
        size: The longer side in pixels, at most. Both sides are even, as video encoders require.
    """
    canvas = _Canvas(layout, size)
    for centres, colour in (
        (layout.cells(CHASM), CHASM_COLOUR),
        (layout.cells(WALL), WALL_COLOUR),
        (layout.cells(KEY), KEY_COLOUR),
        (layout.cells(DOOR), DOOR_COLOUR),
        (layout.cells(BLOCK) if blocks is None else blocks, BLOCK_COLOUR),
    ):
        for centre in centres:
            canvas.cell(centre, colour)
    for barrier in layout.barriers:
        canvas.box(*barrier, WALL_COLOUR)
    low, high = layout.outline
    unit = float(np.max(high - low)) / 80  # Marks keep their size however fine the grid is.
    if target_radius is not None:
        canvas.ring(target, target_radius, TARGET_COLOUR, unit / 4)
    canvas.disc(target, 1.2 * unit, TARGET_COLOUR)
    if disc is not None:
        canvas.disc(*disc, BLOCK_COLOUR)
    for level, subgoal in enumerate(subgoals):
        canvas.ring(subgoal, 1.5 * unit, SUBGOAL_COLOURS[level % len(SUBGOAL_COLOURS)], unit / 2)
    for start, end in limbs:
        canvas.line(start, end, ROBOT_COLOUR, unit / 2)
    if heading is not None:
        nose = np.ravel(position)[:2] + 2.5 * unit * np.array([np.cos(heading), np.sin(heading)])
        canvas.line(position, nose, ROBOT_COLOUR, unit / 2)
    canvas.disc(position, unit, ROBOT_COLOUR)
    return np.array(canvas.image.reduce(_OVERSAMPLING))


class _Canvas:
    """An image of a layout's floor, drawn on in the layout's own coordinates."""

    def __init__(self, layout: Layout, size: int) -> None:
        rows, columns = len(layout.rows), len(layout.rows[0])
        self._cell_pixels = max(size // max(rows, columns) // 2, 1) * 2 * _OVERSAMPLING
        self._scale = self._cell_pixels / layout.cell_size
        low, high = layout.outline
        self._top_left = np.array([low[0], high[1]])
        self.image = Image.new(
            "RGB", (columns * self._cell_pixels, rows * self._cell_pixels), FLOOR_COLOUR
        )
        self._draw = ImageDraw.Draw(self.image)

    def cell(self, centre: Any, colour: tuple[int, ...]) -> None:
        self._draw.rectangle(self._square(centre, self._cell_pixels / 2), fill=colour)

    def box(
        self, left: float, bottom: float, right: float, top: float, colour: tuple[int, ...]
    ) -> None:
        self._draw.rectangle([self._pixel((left, top)), self._pixel((right, bottom))], fill=colour)

    def disc(self, centre: Any, radius: float, colour: tuple[int, ...]) -> None:
        self._draw.ellipse(self._square(centre, self._length(radius)), fill=colour)

    def ring(self, centre: Any, radius: float, colour: tuple[int, ...], width: float) -> None:
        square = self._square(centre, self._length(radius))
        self._draw.ellipse(square, outline=colour, width=self._length(width))

    def line(self, start: Any, end: Any, colour: tuple[int, ...], width: float) -> None:
        ends = [self._pixel(start), self._pixel(end)]
        self._draw.line(ends, fill=colour, width=self._length(width))

    def _length(self, length: float) -> int:
        return max(round(length * self._scale), 1)

    def _pixel(self, point: Any) -> tuple[int, int]:
        x, y = (np.ravel(point)[:2] - self._top_left) * self._scale
        return round(x), round(-y)

    def _square(self, centre: Any, half: float) -> tuple[float, float, float, float]:
        x, y = self._pixel(centre)
        return x - half, y - half, x + half - 1, y + half - 1
