"""Observation and reward filters, as a level's pipeline applies them."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tf_hrl import filters
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import leaves
from tf_hrl.core.tensors import zeros
from tf_hrl.filters.pipelines import InputPipeline

VECTOR = spaces.Box(np.float32([0, -np.inf, 5]), np.float32([4, 1, 5]))
PICTURE = spaces.Box(0, 255, (2, 3, 3), np.uint8)


def seen(space, chain, *values):
    """The features of one observation, given as its leaves."""
    pipeline, pairs = InputPipeline(space, chain), zip(leaves(space).items(), values, strict=True)
    observation = {name: tf.constant([x], leaf.dtype) for (name, leaf), x in pairs}
    view, _ = pipeline.view(observation, zeros(pipeline.state_spec, 1), tf.constant([True]))
    return tf.nest.map_structure(lambda x: x.numpy()[0].tolist(), pipeline.features(view))


@pytest.mark.parametrize(
    ("chain", "wanted"),
    [
        ([], [3, -7, 5]),
        ([filters.ObservationRescale()], [0.5, -7, 5]),
        ([filters.ObservationClipping(0, 4)], [3, 0, 4]),
        ([filters.ObservationClipping(-7, 1), filters.ObservationRescale()], [1, -1, 1]),
        ([filters.ObservationSelection(keep=[-1, 0])], [5, 3]),
        ([filters.ObservationSelection(discard=[1])], [3, 5]),
    ],
)
def test_vector_filters_apply_in_order(chain, wanted):
    assert seen(VECTOR, chain, [3, -7, 5]).vector == wanted


def test_a_selection_can_hide_an_entry_but_not_everything():
    space = spaces.Dict(a=spaces.Box(0, 9), b=spaces.Box(0, 9))
    assert seen(space, [filters.ObservationSelection([], key="a")], [1], [2]).vector == [2]
    with pytest.raises(UsageError, match="hides the whole observation"):
        seen(VECTOR, [filters.ObservationSelection([])], [3, -7, 5])


def test_discrete_entries_become_one_hot_from_their_own_start():
    space = spaces.Tuple(
        [
            spaces.Discrete(3, start=-1),
            spaces.MultiDiscrete([2, 3], start=[5, 0]),
            spaces.MultiBinary(2),
        ]
    )
    vector = seen(space, [filters.ObservationRescale()], 1, [5, 1], [0, 1]).vector
    assert vector == [0, 0, 1, 1, 0, 0, 1, 0, 0, 1]


def test_a_key_confines_a_filter_to_one_entry():
    space = spaces.Dict(a=spaces.Box(0, 9), b=spaces.Box(0, 9))
    assert seen(space, [filters.ObservationClipping(high=1, key="b")], [5], [5]).vector == [5, 1]


def test_greyscale_and_resize_against_worked_values():
    colours = [[[255, 0, 0], [0, 255, 0], [0, 0, 255]], [[255] * 3, [0] * 3, [30] * 3]]
    (grey,) = seen(PICTURE, [filters.Greyscale()], colours).images
    assert np.squeeze(grey).tolist() == [[76, 150, 29], [255, 0, 30]]
    (small,) = seen(PICTURE, [filters.Greyscale(), filters.Resize(1, 2)], colours).images
    assert np.ravel(small).tolist() == [135, 45]  # (76 + 255 + 75) / 3 and (75 + 29 + 30) / 3


def test_a_frame_stack_restarts_in_each_row_on_its_own():
    pipeline = InputPipeline(spaces.Box(0, 255, (1, 1), np.uint8), [filters.FrameStack(3)])
    state = zeros(pipeline.state_spec, 2)
    for t, restart in enumerate([[True, True], [False, False], [False, True], [False, False]]):
        frame = {"observation": tf.fill([2, 1, 1], np.uint8(t + 1))}
        view, state = pipeline.view(frame, state, tf.constant(restart))
    assert np.squeeze(view["observation"]).tolist() == [[2, 3, 4], [3, 3, 4]]
    assert pipeline.image_depths == {"observation": 3}


def test_reward_filters_apply_in_order_and_honour_a_bound_of_zero():
    pipeline = InputPipeline(VECTOR, [filters.RewardRescale(-2), filters.RewardClipping(0, 3)])
    assert pipeline.reward(tf.constant([1.0, -1.0, -5.0]), tf.ones([3])).numpy().tolist() == [
        0,
        2,
        3,
    ]


@pytest.mark.parametrize(
    ("space", "chain", "message"),
    [
        (VECTOR, [filters.Greyscale()], "Greyscale cannot work on"),
        (VECTOR, [filters.ObservationSelection([3])], "index 3.*from 0 to 2"),
        (VECTOR, [filters.ObservationNormalization(), filters.FrameStack()], "Swap them"),
        (VECTOR, [filters.FrameStack], r"end a filter's name with \(\)"),
        (spaces.MultiDiscrete([3, 3]), [filters.ObservationSelection([0])], "cannot work on"),
        (PICTURE, [filters.ObservationSelection([0])], "cannot work on"),
    ],
)
def test_a_filter_that_does_not_fit_is_refused(space, chain, message):
    with pytest.raises(UsageError, match=message):
        InputPipeline(space, chain)
