import pytest

from tf_hrl.core.errors import UsageError
from tf_hrl.envs.tasks.layouts import KINDS, LAYOUTS, Layout
from tf_hrl.envs.tasks.maps import read_maze, target_squares

U = LAYOUTS["u"]
TEXT = "\n".join(U)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        ("\n \n" + "".join(f"\t{row} \u00a0\n" for row in U) + "\n\n").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "u.txt").write_bytes(saved)
    assert read_maze(path, 2) == read_maze(str(path), 2) == Layout(U, 2)


def test_a_map_without_an_outer_wall_gets_one():
    assert read_maze("R..\n##.\nG..", 1).rows == U


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"\n\n  ####\n  #R #\n  ####", r"u.txt, line 4, column 5: ' ' is not a cell. Use '#' \("),
        (b"###\n#R.#\n####", "line 1, column 4: This row has 3 cells, not 4"),
        (b"R.\n\n..", "line 2, column 1: This row has 0 cells, not 2"),
        (b"R.#\n##G", "line 2, column 3: No way leads from the start to this target"),
        (b"RDK", "line 1, column 3: No way leads from the start to this key"),
        (b"#R#", "line 1, column 2: The start is walled in"),
        (b"R.\n.\xb7", "line 2, column 2: This is not UTF-8"),
        (b"", "u.txt has no start"),
        (None, "Cannot read the map .*u.txt'"),
    ],
)
def test_a_bad_map_is_refused_with_the_place(tmp_path, saved, message):
    if saved is not None:
        (tmp_path / "u.txt").write_bytes(saved)
    with pytest.raises(UsageError, match=message):
        read_maze(tmp_path / "u.txt", 1, KINDS)


def test_targets_lie_only_where_a_way_leads():
    maze = read_maze([".R..#."], 2)
    centres, half = target_squares(maze, "uniform")
    assert (centres.tolist(), half) == ([[0, 0], [-2, 0], [2, 0], [4, 0]], 1)
    assert target_squares(maze, "marked")[0].tolist() == [[4, 0]]
    assert target_squares(maze, (4.9, 0.5))[1] == 0
    for target in (6, 0), (8, 0), "far", None, (1, 2, 3):
        with pytest.raises(UsageError, match=r"can be reached, such as \(4.0, 0.0\)"):
            target_squares(maze, target)
