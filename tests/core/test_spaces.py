import re

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import bounds, find_leaf, goal_leaves, join, leaves, left_out, split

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


def with_keys(*keys):
    return spaces.Dict([(key, spaces.Discrete(2)) for key in keys])


def names_by_key(space):
    return {leaf.path[-1]: name for name, leaf in leaves(space).items()}


def test_only_names_that_clash_get_a_suffix_and_it_depends_on_the_key_alone():
    assert names_by_key(with_keys("温度", "a_b", "A-B")) == {
        "温度": "observation___",
        "a_b": "observation_a_b",
        "A-B": "observation_a_b_1dfb0f2a",
    }
    for others in (["湿度"], ["速度", "位置"]):
        assert names_by_key(with_keys(*others, "温度"))["温度"] == "observation_0abc7a59"


@given(st.lists(st.text("aA_ /温度é", max_size=3), min_size=1, max_size=6, unique=True))
def test_any_keys_have_legal_names_of_their_own_in_any_order(keys):
    space = with_keys(*keys)
    names = names_by_key(space)
    assert names == names_by_key(with_keys(*keys[::-1]))
    assert all(re.fullmatch("observation_[a-z0-9_]*", names[key]) for key in keys)
    assert all(find_leaf(space, key, "X.key") == names[key] for key in keys if key)
    value = {key: index for index, key in enumerate(keys)}
    assert join(space, split(space, value)) == value


def test_both_goals_list_their_entries_in_one_order():
    keys = ["位置", "温度", "湿度", "速度"]
    space = spaces.Dict(achieved_goal=with_keys(*keys), desired_goal=with_keys(*keys[::-1]))
    for goal in space:
        assert [leaf.path for leaf in goal_leaves(space, goal).values()] == [
            (goal, k) for k in keys
        ]


def test_entries_that_are_not_arrays_are_left_out_and_listed():
    pair = spaces.Tuple([spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(3)])
    space = spaces.Dict(mission=spaces.Text(9), pair=pair)
    flat = split(space, {"mission": "go", "pair": ((0, 1), 2)})
    assert flat == {"observation_pair_1": 2}
    assert join(space, flat) == {"pair": ((), 2)}
    assert left_out(space) == {"mission": "Text", "pair/0": "Sequence"}
    with pytest.raises(UsageError, match="'mission', which is not an array.*'pair/1'"):
        find_leaf(space, "mission", "X.key")
    with pytest.raises(UsageError, match="no numbers of a fixed shape: mission is Text"):
        leaves(spaces.Dict(mission=spaces.Text(9)))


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
