"""Which variables are found, and how saved values find their way back to them."""

import collections
import dataclasses
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import Column, SavedArrays
from tf_hrl.core.tensors import Packer, spec, specs_of, zeros
from tf_hrl.core.variables import (
    PackedVariable,
    Stateful,
    load_variables,
    named_variables,
    read_variables,
)

FIELDS = {
    "reward": tf.constant([0.5]),
    "cost": tf.constant([-2.0]),
    "done": tf.constant([True]),
    "view": {"b": tf.constant([[1, 2]], tf.int64), "a": tf.constant([[[3.0], [4.0]]])},
}


def holder(kind=Stateful, **attributes):
    made = kind()
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


def packed(fields):
    nest = collections.namedtuple("Fields", fields)(**fields)
    return PackedVariable(nest, Packer(specs_of(nest), tf.float64))


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    w: object


class Plain:
    pass


@pytest.mark.parametrize(
    "wrap",
    [
        Slotted,
        dataclasses.make_dataclass("Record", ["w"]),
        lambda w: types.SimpleNamespace(w=w),
        lambda w: holder(Plain, w=w),
        lambda w: holder(keras.layers.Layer, w=w),
    ],
)
def test_a_variable_is_found_inside_a_helper(wrap):
    variable = tf.Variable(1.0)
    found = named_variables(holder(helper=wrap(variable)))
    assert (list(found), found["helper/w"] is variable) == (["helper/w"], True)


def test_the_state_of_generators_metrics_and_mixed_modules_is_found():
    dense = keras.layers.Dense(1, use_bias=False)
    dense.build((None, 1))
    owner = holder(
        noise=tf.random.Generator.from_seed(0),
        seeds=keras.random.SeedGenerator(0),
        mean=keras.metrics.Mean(),
        recent=collections.deque([tf.Variable(0.0)]),
        module=holder(tf.Module, dense=dense),
    )
    assert {name.split("/")[0] for name in named_variables(owner)} == set(vars(owner))


def test_a_helper_that_shares_a_variable_does_not_rename_it():
    variable = tf.Variable(1.0)
    assert list(named_variables(holder(helper=Slotted(variable), own=variable))) == ["own"]


@pytest.mark.parametrize("order", [["q", "_q", "__q"], ["__q", "_q", "q"]])
def test_names_that_would_clash_keep_their_underscores_in_any_order(order):
    owner = holder(**{name: tf.Variable(len(name)) for name in order}, _other=tf.Variable(0))
    values = {name: int(x) for name, x in named_variables(owner).items()}
    assert values == {"q": 1, "_q": 2, "__q": 3, "other": 0}


def test_keys_that_print_alike_get_a_name_each():
    table = {1: tf.Variable(0), "1": tf.Variable(1), "a/b": tf.Variable(2)}
    found = named_variables(table | {"a": {"b": tf.Variable(3)}})
    assert sorted(map(int, found.values())) == [0, 1, 2, 3]


def test_columns_say_where_each_field_lies():
    assert Packer({"none": spec(0), **specs_of(FIELDS)}).columns == [
        Column("cost", (), "float32", 0),
        Column("done", (), "bool", 1),
        Column("reward", (), "float32", 2),
        Column("view/a", (2, 1), "float32", 3),
        Column("view/b", (2,), "int64", 5),
    ]


@given(order=st.permutations(list(FIELDS)))
def test_fields_load_rightly_in_any_order_also_from_a_plain_dict(order):
    saved = read_variables(named_variables(packed(FIELDS))).to_flat()
    other = packed({name: zeros(specs_of(FIELDS[name]), 1) for name in order})
    load_variables(named_variables(other), saved)
    tf.nest.map_structure(np.testing.assert_array_equal, other.read()._asdict(), FIELDS)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"bonus": tf.zeros([1])}, "'parts' has no column 'bonus'"),
        ({"cost": ()}, "Nothing claims the column 'cost' of the saved 'parts'"),
        ({"done": tf.zeros([1])}, "'done' of the saved 'parts' is bool"),
        ({"view": FIELDS["view"] | {"a": tf.zeros([1, 1, 2])}}, r"'view/a'.*shape \(2, 1\)"),
    ],
)
def test_a_field_that_is_new_gone_or_different_is_refused_by_name(changes, problem):
    saved = read_variables(named_variables(packed(FIELDS)))
    with pytest.raises(UsageError, match=problem):
        load_variables(named_variables(packed(FIELDS | changes)), saved)


def test_a_value_that_nothing_claims_is_refused_and_changes_nothing():
    variables = {"a": tf.Variable(0)}
    with pytest.raises(UsageError, match="No variable claims the saved 'b'"):
        load_variables(variables, SavedArrays({"a": 1, "b": 2}))
    assert variables["a"].numpy() == 0
