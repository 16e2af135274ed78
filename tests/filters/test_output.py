"""Action filters, as a level's pipeline applies them."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.filters import ActionRescale, BoxDiscretization
from tf_hrl.filters.pipelines import OutputPipeline

LOPSIDED = spaces.Box(np.float32([-3, 10]), np.float32([1, 11]))


def every_output(pipeline):
    return pipeline(tf.range(pipeline.agent_space.n, dtype=tf.int64))


def test_a_box_is_rescaled_and_clipped_in_each_dimension():
    pipeline = OutputPipeline(LOPSIDED, [])
    outputs = pipeline(tf.constant([[-1, 1], [0.5, 0], [9, -9]]))
    assert outputs.numpy().tolist() == [[-3, 11], [0, 10.5], [1, 10]]
    assert pipeline.inverse(outputs).numpy().tolist() == [[-1, 1], [0.5, 0], [1, -1]]


def test_a_rescale_gives_bounds_to_an_unbounded_box_of_any_shape():
    pipeline = OutputPipeline(spaces.Box(-np.inf, 3, (2, 1)), [ActionRescale(-2, 9)])
    assert pipeline(tf.constant([[-1.0, 1.0]])).numpy().tolist() == [[[-2], [3]]]


@pytest.mark.parametrize(
    ("space", "chain", "outputs"),
    [
        (spaces.Discrete(3, start=-1), [], [-1, 0, 1]),
        (spaces.MultiBinary(2), [], [[0, 0], [0, 1], [1, 0], [1, 1]]),
        (spaces.MultiDiscrete([1, 2], start=[4, 7]), [], [[4, 7], [4, 8]]),
        (LOPSIDED, [BoxDiscretization([3, 2])], [[x, y] for x in (-3, -1, 1) for y in (10, 11)]),
        (spaces.Box(-9, 9), [ActionRescale(0, 4), BoxDiscretization(3)], [[0], [2], [4]]),
    ],
)
def test_a_discrete_agent_numbers_its_choices_from_zero(space, chain, outputs):
    pipeline = OutputPipeline(space, chain)
    assert every_output(pipeline).numpy().tolist() == outputs
    assert pipeline.inverse(every_output(pipeline)).numpy().tolist() == list(range(len(outputs)))


def test_the_inverse_of_a_grid_is_its_nearest_point():
    pipeline = OutputPipeline(spaces.Box(0, 4), [BoxDiscretization(3)])
    assert pipeline.inverse(tf.constant([[0.9], [1.1], [99]])).numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("space", "chain", "message"),
    [
        (spaces.Box(0, 1, (9,)), [BoxDiscretization(3)], "19,683 discrete actions"),
        (spaces.Discrete(2), [BoxDiscretization()], "needs a Box below it"),
        (LOPSIDED, [BoxDiscretization([2, 2, 2])], "a list of 2"),
        (spaces.Box(0, 9), [ActionRescale(5, 1)], "Swap them"),
    ],
)
def test_a_filter_that_does_not_fit_is_refused(space, chain, message):
    with pytest.raises(UsageError, match=message):
        OutputPipeline(space, chain)
