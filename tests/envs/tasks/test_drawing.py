import numpy as np
import pytest

from tf_hrl.envs.tasks import drawing
from tf_hrl.envs.tasks.layouts import LAYOUTS, Layout

FALL = Layout(LAYOUTS["fall"], 8)


def colour_at(image, layout, x, y):
    (left, _), (right, top) = layout.outline
    scale = image.shape[1] / (right - left)
    return tuple(image[int((top - y) * scale), int((x - left) * scale)])


def test_everything_is_drawn_where_it_is():
    image = drawing.draw_maze(
        FALL, (1, 2), (0, 27, 4.5), [(8, 24), (0, 8)], heading=np.pi / 2, size=960
    )
    assert (image.shape, image.dtype) == ((960, 640, 3), np.uint8)
    expected = {
        (-8, 0): drawing.WALL_COLOUR,
        (8, 0): drawing.FLOOR_COLOUR,
        (0, 16): drawing.CHASM_COLOUR,
        (8, 8): drawing.BLOCK_COLOUR,
        (1, 2): drawing.ROBOT_COLOUR,
        (1, 3): drawing.ROBOT_COLOUR,
        (2, 2): drawing.FLOOR_COLOUR,
        (0, 27): drawing.TARGET_COLOUR,
        (8.6, 24): drawing.SUBGOAL_COLOURS[0],
        (0.6, 8): drawing.SUBGOAL_COLOURS[1],
    }
    assert {point: colour_at(image, FALL, *point) for point in expected} == expected


@pytest.mark.parametrize("rows", [["R"], ["R" + "." * 6] + ["." * 7] * 2, ["R" + "." * 400]])
def test_any_layout_gives_even_sides_even_with_points_outside_it(rows):
    image = drawing.draw_maze(Layout(rows, 1), (-50, 0), (0, 900), [(1e4, 1e4)], target_radius=2)
    assert min(image.shape[:2]) > 0
    assert image.shape[0] % 2 == image.shape[1] % 2 == 0
