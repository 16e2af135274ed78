"""What an agent learns does not depend on the scale or the offset of its rewards."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from tf_hrl.filters import RewardClipping, RewardNormalization, RewardRescale
from tf_hrl.filters.pipelines import InputPipeline

SCALES = st.sampled_from([2.0**-20, 1.0, 2.0**20])
OFFSETS = st.sampled_from([-(2**20), -5000, -4, 4, 2**20])  # in units of the scale


def trained(batches, discount=0.9, filters=None, counted=True):
    pipeline = InputPipeline(spaces.Box(0, 1), filters or [RewardNormalization()])
    for batch in batches:
        pipeline.reward(
            *columns(batch, discount), tf.constant(np.broadcast_to(counted, len(batch)))
        )
    return pipeline


def columns(*arrays):
    return [tf.constant(x, tf.float32) for x in np.broadcast_arrays(*arrays)]


def learnt(pipeline, reward, discount=0.9):
    return pipeline.reward(*columns(reward, discount)).numpy()


@pytest.mark.parametrize("rewards", [[0] * 99 + [1], [-1] * 99 + [0], [0] * 100])
@pytest.mark.parametrize("discount", [0.9, 1.0, [0.9] * 99 + [0]])
def test_sparse_rewards_stay_as_they_are(rewards, discount):
    assert learnt(trained([rewards], discount), rewards, discount) == pytest.approx(rewards)


@pytest.mark.parametrize(
    ("rewards", "divisor"),
    [([0] * 99 + [7], 7), ([0, 0, 0, 7], 7 * 2.5), ([-7, 7], 7 * 10), ([-7, -7], 7 * 10)],
    ids=["rare", "one step in four", "every step", "a constant cost"],
)
def test_with_steps_the_scale_grows_with_how_often_a_reward_comes(rewards, divisor):
    pipeline = trained([rewards], filters=[RewardNormalization(steps=10)])
    assert learnt(pipeline, rewards) == pytest.approx(np.divide(rewards, divisor))


@given(SCALES, OFFSETS, st.permutations([[1, 1], [0, 3], [2, 1]]))
def test_rewards_are_measured_from_the_one_nearest_to_zero_in_any_order(scale, offset, batches):
    pipeline = trained(scale * (np.array(batches) + offset))
    gaps = np.ravel(batches) - (0 if offset > 0 else 3)
    wanted = gaps / np.sqrt(np.mean(gaps[gaps != 0] ** 2))
    assert learnt(pipeline, scale * (np.ravel(batches) + offset)) == pytest.approx(wanted, abs=1e-5)


@given(SCALES, OFFSETS)
def test_a_first_success_that_comes_late_changes_no_earlier_reward(scale, offset):
    usual, success = scale * offset, scale * (offset + 1)
    before = learnt(trained([[usual] * 50]), [usual])
    after = learnt(trained([[usual] * 50, [usual, success]]), [usual, success])
    assert after == pytest.approx([before[0], before[0] + 1], abs=1e-5)


@given(st.integers(100, 10_000), SCALES, st.sampled_from([-50, 0, 50]))
def test_all_values_of_a_task_with_endings_and_varying_discounts_are_kept(seed, scale, offset):
    rng = np.random.default_rng(seed)
    following, reward = rng.integers(5, size=(5, 3)), np.float32(scale * rng.normal(offset, 1, 15))
    discount = np.float32(rng.choice([0, 0.5, 0.8, 0.9], 15))

    def best_q(reward):
        q = np.zeros((5, 3))
        for _ in range(300):
            q = reward.reshape(5, 3) + discount.reshape(5, 3) * q.max(1)[following]
        return tf.constant(q, tf.float32)

    pipeline = trained([reward], discount, [RewardNormalization(), RewardRescale(3)])
    q, wanted = best_q(learnt(pipeline, reward, discount)), best_q(reward)
    np.testing.assert_allclose(pipeline.task_value(q), wanted, rtol=1e-4, atol=1e-4 * scale)
    np.testing.assert_allclose(pipeline.agent_value(wanted), q, atol=1e-3)


def test_rounding_errors_do_not_change_the_scale():
    exact, rounded = ([[-0.75, -0.75, -5.75], [-0.75 + e, -0.75 - e]] for e in (0, 2e-6))
    for batches in (exact, rounded):
        assert learnt(trained(batches), [-5.75]) == pytest.approx([-1], rel=1e-5)


def test_padding_and_failed_rewards_are_not_counted():
    pipeline = trained([[0, 5000, 5002, np.nan]], counted=[False, True, True, True])
    assert learnt(pipeline, [5000, 5002]) == pytest.approx([0, 1], abs=1e-5)


def test_repeats_are_clipped_one_by_one_and_then_normalised_together():
    pipeline = trained([[0, -2]], filters=[RewardClipping(-2), RewardNormalization()])
    reward, discount, count = columns([-7.0], 0, 9)
    assert pipeline.reward(reward, discount, repeats=(count, reward)).numpy() == pytest.approx(
        [-10]
    )


def test_processes_agree_on_what_one_process_would_have_found():
    batches = [[1e6 + 2, 1e6 + 3], [1e6, 1e6 + 1], []]
    pipelines = [trained([batch] if batch else []) for batch in batches]
    summaries = tf.stack([pipeline.rewards[0].summary() for pipeline in pipelines])
    for pipeline in pipelines:
        pipeline.rewards[0].merge(summaries)
        assert learnt(pipeline, [1e6, 1e6 + 3]) == pytest.approx([0, 3 / (14 / 3) ** 0.5], abs=1e-5)
