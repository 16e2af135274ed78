import numpy as np
import pytest

from tf_hrl.core.errors import UsageError
from tf_hrl.envs.tasks.layouts import LAYOUTS, Layout


def test_columns_run_along_x_and_rows_along_y_from_the_start():
    push = Layout(LAYOUTS["push"], 8)
    assert push.cells("R").tolist() == [[0, 0]]
    assert push.cells("M").tolist() == [[0, 8]]
    assert push.cells(".").tolist() == [[-8, 0], [-8, 8], [8, 8], [0, 16]]
    assert push.cells("_").shape == (0, 2)


def test_bounds_leave_out_the_outer_walls_and_the_outline_does_not():
    fall = Layout(LAYOUTS["fall"], 8)
    np.testing.assert_array_equal(fall.bounds, [[-4, -4], [12, 28]])
    np.testing.assert_array_equal(fall.outline, [[-12, -12], [20, 36]])


def test_a_list_of_rows_makes_the_same_hashable_layout_as_a_tuple():
    assert {Layout(["R."], 2)} == {Layout(("R.",), 2.0)}


@pytest.mark.parametrize(
    ("rows", "cell_size", "message"),
    [
        ("#R#", 1, "list of strings"),
        ([["R"]], 1, "list of strings"),
        (["#R#", "##"], 1, "line 2, column 3: This row has 2 cells, not 3"),
        (["Rx"], 1, "line 1, column 2: 'x' is not a cell"),
        ([], 1, "has no start"),
        (["RR"], 1, "line 1, column 2: This is a second start"),
        (["R"], 0, "cell_size"),
    ],
)
def test_bad_layouts_are_explained(rows, cell_size, message):
    with pytest.raises(UsageError, match=message):
        Layout(rows, cell_size)
