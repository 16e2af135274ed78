"""Action filters, as a level's pipeline applies them."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.filters import ActionFilter, ActionRescale, BoxDiscretization
from tf_hrl.filters.pipelines import OutputPipeline

LOPSIDED = spaces.Box(np.float32([-3, 10]), np.float32([1, 11]))


def every_output(pipeline):
    return pipeline(tf.range(pipeline.agent_space.n, dtype=tf.int64))


def test_a_box_is_rescaled_and_clipped_in_each_dimension():
    pipeline = OutputPipeline(LOPSIDED, [])
    outputs = pipeline(tf.constant([[-1, 1], [0.5, 0], [9, -9]]))
    assert outputs.numpy().tolist() == [[-3, 11], [0, 10.5], [1, 10]]
    assert pipeline.inverse(outputs).numpy().tolist() == [[-1, 1], [0.5, 0], [1, -1]]


def test_the_ends_of_a_float64_box_stay_inside_it():
    space = spaces.Box(np.array([-0.1, 0.7, -1]), np.array([0.1, 0.8, 1]), dtype=np.float64)
    outputs = OutputPipeline(space, [])(tf.constant([[-1.0] * 3, [1.0] * 3])).numpy()
    assert all(map(space.contains, outputs))
    np.testing.assert_allclose(outputs, [space.low, space.high], rtol=2e-7)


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


def test_a_discrete_space_may_be_larger_than_a_table_of_combinations():
    pipeline = OutputPipeline(spaces.Discrete(20_000, start=1), [])
    assert pipeline(tf.constant([19_999], tf.int64)).numpy().tolist() == [20_000]


def test_the_inverse_of_a_grid_is_its_nearest_point():
    pipeline = OutputPipeline(spaces.Box(0, 4), [BoxDiscretization(3)])
    assert pipeline.inverse(tf.constant([[0.9], [1.1], [99]])).numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("space", "chain", "message"),
    [
        (spaces.Box(0, 1, (9,)), [BoxDiscretization(3)], "19,683 discrete actions"),
        (spaces.Discrete(10**9), [], "Split it into a MultiDiscrete"),
        (spaces.Discrete(2), [BoxDiscretization()], "needs a Box below it"),
        (LOPSIDED, [BoxDiscretization([2, 2, 2])], "a list of 2"),
        (spaces.Box(0, 9), [ActionRescale(5, 1)], "Swap them"),
    ],
)
def test_a_filter_that_does_not_fit_is_refused(space, chain, message):
    with pytest.raises(UsageError, match=message):
        OutputPipeline(space, chain)


@pytest.mark.parametrize(
    ("space", "chain", "values"),
    [
        (spaces.Box(0, 3, (1,), np.int64), [], [0, 1, 2, 3]),
        (spaces.Box(-128, -126, (), np.int8), [], [-128, -127, -126]),
        (spaces.Box(254, 255, (1, 1), np.uint8), [], [254, 255]),
        (spaces.Box(0, 1, (1,), bool), [], [0, 1]),
        (spaces.Box(10**9, 10**9 + 2, (1,), np.int32), [], [10**9, 10**9 + 1, 10**9 + 2]),
        (spaces.Box(0, np.inf, (1,), np.int64), [ActionRescale(1, 3)], [1, 2, 3]),
    ],
)
def test_each_value_of_an_integer_box_has_an_equal_share_of_the_agents_range(space, chain, values):
    pipeline = OutputPipeline(space, chain)
    outputs = pipeline(tf.linspace(-1.0, 1.0, 120)[:, None])
    assert (outputs.dtype, outputs.shape) == (tf.int64, (120, *space.shape))
    assert np.ravel(outputs).tolist() == np.repeat(values, 120 // len(values)).tolist()
    assert np.ravel(pipeline(tf.constant([[-9.0], [9.0]]))).tolist() == [values[0], values[-1]]


def test_an_integer_box_is_rounded_after_any_filter_but_not_in_version_1():
    space = spaces.Box(0, 5, (1,), np.int32)
    grid = every_output(OutputPipeline(space, [BoxDiscretization(4)]))
    assert (grid.dtype, np.ravel(grid).tolist()) == (tf.int64, [0, 2, 3, 5])
    pipeline, values = OutputPipeline(space, []), tf.range(6, dtype=tf.int64)[:, None]
    np.testing.assert_array_equal(pipeline(pipeline.inverse(values)), values)
    assert pipeline.describe() == "1 continuous value, rounded to whole numbers"
    assert OutputPipeline(space, [], reading_version=1)(tf.constant([[0.5]])).numpy() == 3.75


def test_an_agent_may_choose_for_each_element_or_from_a_table():
    pipeline = OutputPipeline(spaces.MultiDiscrete([[2], [3]], start=[[-1], [5]]), [])
    pipeline.end_in(spaces.MultiDiscrete(pipeline.choices))
    output = pipeline(tf.constant([[0, 2]], tf.int64))
    assert output.numpy().tolist() == [[[-1], [7]]]
    assert pipeline.inverse(output).numpy().tolist() == [[0, 2]]
    pipeline = OutputPipeline(spaces.Box(1, 2, (2,), np.int16), [])
    pipeline.end_in(spaces.Discrete(4))
    assert every_output(pipeline).numpy().tolist() == [[1, 1], [1, 2], [2, 1], [2, 2]]


class Backwards(ActionFilter):
    """Offers the last `count` of four actions, the last first."""

    def __init__(self, count=4):
        super().__init__()
        self.count = count

    def prepare(self, space):
        return spaces.Discrete(self.count)

    def call(self, action):
        return 3 - action


@pytest.mark.parametrize(
    ("space", "chain", "mask", "allowed"),
    [
        (spaces.Discrete(3, start=5), [], [0, 1, 1], [6, 7]),
        (spaces.Discrete(2), [], [0, 0], [0, 1]),
        (spaces.Discrete(4), [Backwards()], [1, 1, 0, 0], [1, 0]),
        (spaces.MultiBinary(2), [], [0, 1, 1, 1], [[1, 0], [1, 1]]),
        (spaces.MultiDiscrete([3, 2], start=[1, 7]), [], [1, 0, 1, 0, 1], [[1, 8], [3, 8]]),
    ],
)
def test_the_agents_mask_allows_just_what_the_environments_does(space, chain, mask, allowed):
    pipeline = OutputPipeline(space, chain, masked=True)
    assert not pipeline.mask_obstacles()
    own = pipeline.agent_mask(tf.constant([mask]) > 0)[0]
    assert every_output(pipeline)[own].numpy().tolist() == allowed


def test_a_filter_that_could_leave_no_allowed_action_is_named():
    pipeline = OutputPipeline(spaces.Discrete(4), [Backwards(3)], masked=True)
    assert pipeline.mask_obstacles() == ["Backwards"]


def test_bounds_that_only_mean_large_are_refused_unless_the_config_chooses_a_range():
    wide = spaces.Box(-1e10, 1e10, (1,))
    with pytest.raises(UsageError, match="only to mean 'large'.*ActionRescale"):
        OutputPipeline(wide, [], is_bottom=True)
    for pipeline, most in (
        (OutputPipeline(wide, [ActionRescale(-2, 2)], is_bottom=True), 2),
        (OutputPipeline(wide, [ActionRescale()], is_bottom=True), 1e10),
        (OutputPipeline(wide, [], reading_version=2, is_bottom=True), 1e10),
        (OutputPipeline(wide, []), 1e10),
    ):
        assert pipeline(tf.ones([1, 1])).numpy() == np.float32(most)
