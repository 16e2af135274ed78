from types import SimpleNamespace

import numpy as np
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from tf_hrl.core.variables import named_variables
from tf_hrl.filters import ObservationNormalization, RewardNormalization
from tf_hrl.parallel.sync import Average, Moments, RewardUnits, weight_pools


def test_the_average_is_the_mean_and_keeps_the_bits_of_what_all_agree_on():
    variable = tf.Variable(np.zeros(3, np.float32))
    pool = Average(variable)
    pool.accept(pool.combine([np.float32([x, 0.1, np.inf]) for x in (1, 2, 6)]))
    assert variable.numpy().tolist() == [3, np.float32(0.1), np.inf]


def test_a_goal_spaces_normaliser_is_merged_and_only_float32_is_averaged():
    space = SimpleNamespace(task_reward=RewardNormalization(), seen=tf.Variable(np.float64(0)))
    parts = {"goals": space, "agent": tf.Variable(0.0)}
    filters = SimpleNamespace(late={}, rewards=[])
    level = SimpleNamespace(
        input=filters, in_action_space=space, variables=lambda: named_variables(parts)
    )
    assert list(map(type, weight_pools(level, eager=True).values())) == [RewardUnits, Average]


@given(st.sampled_from([0, 1e6]), st.sampled_from([1, 1e4]), st.integers(2, 3))
def test_merged_moments_count_each_sample_once_whatever_the_units(offset, scale, count):
    normalizers = [ObservationNormalization() for _ in range(count)]
    for each in normalizers:
        each.prepare(spaces.Box(-np.inf, np.inf, (1,)))
    pools = list(map(Moments, normalizers))
    rounds = offset + scale * np.random.default_rng(0).normal(size=(2, count, 4, 1))
    rounds = rounds.astype(np.float32)
    for samples in rounds:
        for normalizer, own in zip(normalizers, samples, strict=True):
            normalizer.update(tf.constant(own), tf.ones(4, tf.bool))
        result = pools[0].combine([pool.offer() for pool in pools])
        for pool in pools:
            pool.accept(result)
    exact = rounds.astype(float)
    expected = [exact.size, exact.mean(), exact.var()]
    np.testing.assert_allclose(np.ravel(normalizers[-1].moments()), expected, rtol=1e-7)
