"""An agent's features do not depend on the scale or the offset of what it observes."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from tf_hrl.filters import ObservationNormalization
from tf_hrl.filters.pipelines import InputPipeline

SCALES = st.sampled_from([2.0**-20, 2.0**-7, 1.0, 2.0**20])
OFFSETS = st.sampled_from([0, -3, 1000, -(2**17), 2**17])  # in units of the scale


def features(batches, probe, masks=None, space=None, **settings):
    batches = np.float32(batches)
    space = space or spaces.Box(-np.inf, np.inf, batches.shape[2:])
    pipeline = InputPipeline(space, [ObservationNormalization(**settings)])
    for x, mask in zip(
        batches, np.ones(batches.shape[:2]) if masks is None else masks, strict=True
    ):
        pipeline.update({"observation": tf.constant(x)}, tf.constant(mask > 0))
    return pipeline.features({"observation": tf.constant(probe, tf.float32)}).vector.numpy()


@given(
    st.lists(st.tuples(SCALES, OFFSETS), min_size=2, max_size=2), st.sampled_from([0, 1e9, np.inf])
)
def test_each_element_is_standardised_whatever_its_units_and_bounds(units, slack):
    scale, offset = np.transpose(units)
    # Sixteenths, which float32 holds exactly at every offset. They drift, as a policy's states do.
    data = (
        np.random.default_rng(0).integers(0, 16, (8, 3, 2)) / 16 + np.arange(8)[:, None, None] / 4
    )
    masks = np.random.default_rng(1).integers(0, 2, (8, 3)) * (np.arange(8) > 0)[:, None]
    low, high = np.float32(scale * offset - slack), np.float32(scale * (offset + 3) + slack)
    probe, seen = np.array([[0.5, 2.0], [-900, 900]]), data[masks > 0]
    found = features(
        scale * (data + offset), scale * (probe + offset), masks, spaces.Box(low, high)
    )
    wanted = ((probe - seen.mean(0)) / seen.std(0)).clip(-5, 5)
    np.testing.assert_allclose(found, wanted, atol=0.02)


def test_the_mean_follows_changes_that_float32_would_round_away():
    normalizer = ObservationNormalization()
    normalizer.prepare(spaces.Box(-np.inf, np.inf, (1,)))
    normalizer.set_moments(*tf.constant([[100], [1e6], [0]], tf.float64))
    for _ in range(100):
        normalizer.update(tf.constant([[1e6 + 1]]), tf.constant([True]))
    assert np.ravel(normalizer.moments()) == pytest.approx([200, 1e6 + 0.5, 0.25], abs=1e-6)


def test_constants_and_rounding_errors_are_not_blown_up():
    jitter = np.resize([1, -1], (4, 6))
    data = np.stack([0 * jitter, 0 * jitter + 7e5, 1 + 1.2e-7 * (jitter > 0), 1e-17 * jitter], 2)
    assert np.abs(features(data, data[0])).max() <= 0.5
    assert features(data, [[1e-3, 0, 1, 0]])[0, :2].tolist() == [0, 0]


@pytest.mark.parametrize("move", [1e-6, 1e6])
def test_an_element_that_first_moves_late_is_seen_and_stays_bounded(move):
    data = np.zeros((2, 500, 1))
    data[-1, -1] = move
    assert features(data, [[0], [move]])[:, 0] == pytest.approx([-(999**-0.5), 5], rel=1e-4)


@pytest.mark.parametrize("far", [np.inf, np.finfo(np.float32).max])
def test_infinity_is_the_furthest_reading_and_does_not_count(far):
    data = [[[far, far], [far, far]], [[1001, far], [far, far]], [[1003, far], [-far, far]]]
    assert features(data, [[1003, far], [far, -far]]).tolist() == [[1, 5], [5, -5]]


def test_a_least_deviation_is_in_the_observations_units():
    data = [[[-0.01, -4], [0.01, 4]]]
    assert features(data, [[0.01, 4]], min_std=0.02)[0] == pytest.approx([0.5, 1])
