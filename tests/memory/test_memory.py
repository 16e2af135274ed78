import functools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import spec, zeros
from tf_hrl.core.variables import named_variables
from tf_hrl.memory.memory import Experience, Memory, Position

ROWS, LENGTH = 2, 6


def specs(depth):
    view, flag = {"image": spec(2, 1, depth, dtype=tf.uint8)}, spec(dtype=tf.bool)
    return Experience(view, spec(), spec(), view, flag, flag, spec(0), spec(0), spec(0))


@functools.cache
def traced(depth, on_policy):
    images = {"image": depth} if depth else {}
    memory = Memory(specs(depth or 1), ROWS, LENGTH, images, on_policy, track_runs=True)
    read = tf.function(lambda at: (memory.read(at), memory.run_end(at)))
    return memory, tf.function(memory.add), read


def filled(script, depth, on_policy=False):
    """A memory and a plain list for each row. The script has (stores, restarts) for each row."""
    memory, add, read = traced(depth, on_policy)
    for variable in named_variables(memory).values():
        variable.assign(tf.zeros_like(variable))
    depth, random = depth or 1, np.random.default_rng(len(script))
    blank, lists, stacks = zeros(specs(depth), ROWS), [[] for _ in range(ROWS)], [None] * ROWS
    starts_run = np.ones(ROWS, bool)

    def frame():  # few colours, so that different frames are often equal
        return 255 * random.integers(2, size=(2, 1, 1), dtype=np.uint8)

    for step, orders in enumerate(script):
        stores, restarts = np.array(orders).T
        before = [
            np.tile(frame(), depth) if restart or stack is None else stack
            for stack, restart in zip(stacks, restarts, strict=True)
        ]
        stacks = [np.concatenate([stack[..., 1:], frame()], axis=2) for stack in before]
        starts_run |= restarts
        for row in np.flatnonzero(stores):
            lists[row].append((step, before[row], stacks[row], starts_run[row]))
        experience = blank._replace(
            observation={"image": np.array(before)},
            next_observation={"image": np.array(stacks)},
            reward=np.full(ROWS, step, np.float32),
            starts_run=starts_run,
        )
        add(experience, stores)
        starts_run = ~stores
    return memory, read, lists


scripts = st.lists(
    st.tuples(*[st.sampled_from([(True, False), (True, True), (False, False)])] * ROWS),
    min_size=10,
    max_size=40,
)


@pytest.mark.parametrize(("depth", "on_policy"), [(None, False), (1, False), (3, False), (3, True)])
@given(script=scripts)
def test_memory_holds_the_end_of_a_plain_list(depth, on_policy, script):
    memory, read, lists = filled(script, depth, on_policy)
    for row, (size, entries) in enumerate(zip(memory.sizes().numpy(), lists, strict=True)):
        if depth is None or on_policy:
            assert size == min(len(entries), LENGTH)
        assert min(len(entries), 1) <= size <= min(len(entries), LENGTH)
        for number in range(len(entries) - size, len(entries)):
            found, run_end = read(Position(np.array([row]), np.array([number])))
            step, image, next_image, _ = entries[number]
            assert found.reward[0] == step
            np.testing.assert_array_equal(found.observation["image"][0], image, strict=True)
            np.testing.assert_array_equal(found.next_observation["image"][0], next_image)
            starts = [n for n in range(number + 1, len(entries)) if entries[n][3]]
            assert run_end[0] == min(starts, default=len(entries)) - 1


def test_a_frame_is_stored_once_as_bytes_however_many_stacks_it_is_in():
    memory, _, _ = filled([[(True, False)] * ROWS] * 30, depth=3)
    frames = memory.images["image"].frames
    assert frames.count.numpy().tolist() == [3 + 30] * ROWS
    assert (frames.items.dtype, frames.items.shape[1]) == (tf.uint8, 2)
    assert memory.sizes().numpy().tolist() == [LENGTH] * ROWS


def test_samples_are_uniform_over_all_that_is_held_however_unequal_the_rows():
    memory, _, _ = filled([[(step < 2, False), (True, False)] for step in range(9)], depth=None)
    found, counts = np.unique(np.stack(memory.sample(Rng(0), 8000), 1), axis=0, return_counts=True)
    assert found.tolist() == [[0, 0], [0, 1], *([1, number] for number in range(3, 9))]
    np.testing.assert_allclose(counts, 1000, rtol=0.1)
