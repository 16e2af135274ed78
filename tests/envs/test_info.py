"""The numbers in a step's info."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.envs.simulators import Cliff
from tests.envs.stepping import batch, step
from tf_hrl.core.errors import UsageError
from tf_hrl.envs.info import InfoTable, entries_of

SMALL = st.integers(-99, 99)
NUMBERS = st.one_of(
    st.booleans(),
    SMALL,
    st.floats(-9, 9, width=32),
    SMALL.map(np.int8),
    st.booleans().map(np.bool_),
    *(st.lists(SMALL, max_size=2).map(form) for form in (list, tuple, np.float64)),
)
KEYS = st.sampled_from(["a", "速度", 3])
INFOS = st.dictionaries(KEYS, NUMBERS | st.dictionaries(KEYS, NUMBERS, max_size=2), max_size=3)


def spelt_out(value):
    if isinstance(value, dict):
        return {key: spelt_out(x) for key, x in value.items()}
    return type(value), repr(value)


@given(INFOS, INFOS)
def test_infos_come_back_with_their_types_and_nesting_even_if_their_keys_are_new(first, later):
    infos = [{"first": first, "name": "text"}, {"later": later}]
    table, restored = (InfoTable(list(entries_of(infos[0], 9))) for _ in range(2))
    rows = np.array([table.encode(entries_of(info, 9)) for info in infos])
    restored.restore(table.get_record())
    del infos[0]["name"]
    assert list(map(spelt_out, restored.decode(rows))) == list(map(spelt_out, infos))


def test_a_whole_number_may_later_be_a_fraction():
    table = InfoTable(list(entries_of({"cost": 0}, 1)))
    assert table.decode(table.encode(entries_of({"cost": 0.5}, 1))[None]) == [{"cost": 0.5}]


def test_named_numbers_are_logged_where_a_step_has_them():
    env = batch(Cliff, rows=2, log_info=["costs/fuel", "damage"])
    env.track_goal_terms()
    env.reset(0)
    taken = step(env, [[1], [3]])
    np.testing.assert_equal(taken.logged, {"costs/fuel": [0.5, 0.5], "damage": [np.nan, 10]})
    assert taken.goal_terms.terminal.tolist() == [False, True]


def test_a_misspelt_key_gets_a_note(caplog):
    batch(Cliff, log_info=["cost/fuel"])
    [note] = caplog.messages
    assert "Did you mean 'costs/fuel'?" in note


def test_a_tensor_task_logs_from_its_info():
    env = batch("tf_hrl/PointMazeEval-v0", log_info=["is_success"])
    env.reset(0)
    assert step(env).logged["is_success"].tolist() == [0]


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        (Cliff, ["weather"], "'weather', which in the step's info is 'fine'"),
        (Cliff, ["costs"], "Only single numbers"),
        (Cliff, "damage", "must be a list of keys"),
        ("tf_hrl/PointMaze-v0", ["success"], "Did you mean 'is_success'"),
    ],
)
def test_what_cannot_be_logged_is_refused_at_the_start(env, keys, message):
    with pytest.raises(UsageError, match=message):
        batch(env, log_info=keys)
