import numpy as np
import pytest
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import bounds, find_leaf, join, leaves, split

NESTED = spaces.Dict(
    {
        "Left Eye": spaces.Box(0, 255, (4, 4), np.uint8),
        "arm": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,), np.float64)]),
    }
)


def test_leaves_have_the_names_and_types_of_the_exported_inputs():
    assert [(name, leaf.dtype) for name, leaf in leaves(NESTED).items()] == [
        ("observation_arm_0", "int64"),
        ("observation_arm_1", "float32"),
        ("observation_left_eye", "uint8"),
    ]


def test_join_undoes_split():
    value = {"Left Eye": "picture", "arm": ("index", "angles")}
    assert join(NESTED, split(NESTED, value)) == value


def test_names_that_clash_are_refused():
    with pytest.raises(UsageError, match="'observation_a_b'. Rename"):
        leaves(spaces.Dict({"a b": spaces.Discrete(2), "A-B": spaces.Discrete(2)}))


def test_an_unknown_key_lists_the_known_ones():
    assert find_leaf(NESTED, "arm/1", "X.key") == "observation_arm_1"
    with pytest.raises(UsageError, match="X.key is 'leg'.*'arm/0', 'arm/1', 'Left Eye'"):
        find_leaf(NESTED, "leg", "X.key")


@pytest.mark.parametrize(
    ("space", "wanted"),
    [
        (spaces.Discrete(3, start=-1), [-1, 1]),
        (spaces.MultiDiscrete([2, 4], start=[5, 0]), [[5, 0], [6, 3]]),
        (spaces.MultiBinary(1), [[0], [1]]),
        (spaces.Box(0, np.finfo(np.float32).max, (1,)), [[0], [np.inf]]),
    ],
)
def test_bounds(space, wanted):
    assert [bound.tolist() for bound in bounds(space)] == wanted
