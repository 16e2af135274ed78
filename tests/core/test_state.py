"""Nests of tensors, the variables that hold them, and tallies."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.running_means import RunningMeans
from tf_hrl.core.tensors import Packer, batch_size_of, select, specs_of
from tf_hrl.core.variables import NestVariable, Stateful, counter, load_variables, named_variables

NEST = {
    "flag": tf.constant([True, False]),
    "count": tf.constant([2**24, -3], tf.int64),
    "more": (tf.fill([2, 2, 3], np.uint8(255)), tf.zeros([2, 0]), tf.constant([[0.1], [-0.2]])),
}


def assert_same(found, wanted):
    for a, b in zip(tf.nest.flatten(found), tf.nest.flatten(wanted), strict=True):
        np.testing.assert_array_equal(a.numpy(), b.numpy(), strict=True)


def test_unpack_undoes_pack():
    packer = Packer(specs_of(NEST))
    assert packer.pack(NEST).shape == (2, 9)
    assert_same(packer.unpack(packer.pack(NEST)), NEST)


def test_rows_are_counted_under_keys_that_cannot_be_sorted():
    assert batch_size_of({"text": {}, 1: ((), tf.zeros([3, 2])), "a": tf.zeros([3])}) == 3


def test_select_takes_whole_rows_even_of_a_square_matrix():
    chosen = select(tf.constant([True, False]), tf.ones([2, 2]), tf.zeros([2, 2]))
    assert chosen.numpy().tolist() == [[1, 1], [0, 0]]


def test_a_value_that_has_been_read_does_not_follow_later_writes():
    held, blank = NestVariable(NEST), tf.nest.map_structure(tf.zeros_like, NEST)
    earlier = held.read()
    held.write(blank)
    assert_same(earlier, NEST)
    assert_same(held.read(), blank)


def test_int32_state_is_held_as_int64():
    held = NestVariable(tf.constant([1]))
    assert (held.parts.dtype, held.read().dtype) == (tf.int64, tf.int32)


def test_variables_are_named_once_each_by_their_path():
    owner, dense = Stateful(), keras.layers.Dense(1)
    dense.build((None, 2))
    owner._steps, owner.layers, owner.itself = counter(), {"dense": [dense]}, owner
    owner.alias = owner._steps
    assert list(named_variables(owner)) == ["steps", "layers/dense/0/0", "layers/dense/0/1"]


@pytest.mark.parametrize("values", [{"a": 1}, {"a": 1, "b": [1, 2, 3]}])
def test_a_load_that_does_not_fit_changes_nothing(values):
    variables = {"a": counter(), "b": counter(2)}
    with pytest.raises(UsageError, match="'b'"):
        load_variables(variables, values)
    assert variables["a"].numpy() == 0


def test_a_tally_averages_what_is_masked_in_and_can_be_restored():
    tally, first, none = RunningMeans(), tf.constant([True, False]), tf.constant([False, False])
    tally.add({"a": (tf.constant([1.0, np.nan]), first), "b": (tf.ones([2]), none)})
    tally.add({"a": (tf.constant([3.0, 5.0]), ~none)})
    assert tally.means() == {"a": 3}
    assert tally.is_finite()
    restored = RunningMeans()
    restored.reset(tally.totals())
    assert restored.means() == {"a": 3}
    tally.add({"b": (tf.constant([np.inf, 0]), first)})
    assert not tally.is_finite()
