import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tf_hrl.agents.targets import (
    ValueRange,
    clipped_surrogate,
    generalized_advantages,
    regression_loss,
    td_target,
)


def test_only_a_terminal_step_drops_the_next_value():
    target = td_target(tf.ones([2]), tf.constant([False, True]), tf.constant([10.0, np.inf]), 0.9)
    assert target.numpy().tolist() == [10, 1]


@pytest.mark.parametrize(
    ("huber", "losses", "slopes"),
    [(False, [4.5, 0.125, 2], [-3, 0.5, 2]), (True, [2.5, 0.125, 1.5], [-1, 0.5, 1])],
)
def test_regression_losses_and_their_slopes(huber, losses, slopes):
    error = tf.Variable([-3.0, 0.5, 2.0])
    with tf.GradientTape() as tape:
        loss = regression_loss(error, huber)
    assert loss.numpy().tolist() == losses
    assert tape.gradient(loss, error).numpy().tolist() == slopes


@given(st.integers(1, 20), st.integers(0, 99), st.floats(0, 1), st.floats(0, 1))
def test_advantages_equal_the_backward_recursion(steps, seed, discount, gae_lambda):
    random = np.random.default_rng(seed)
    errors, continues = random.normal(size=(steps, 3)), random.random((steps, 3)) < 0.8
    wanted = np.zeros((steps + 1, 3))
    for t in reversed(range(steps)):
        wanted[t] = errors[t] + discount * gae_lambda * continues[t] * wanted[t + 1]
    found = generalized_advantages(tf.constant(errors, tf.float32), continues, discount, gae_lambda)
    np.testing.assert_allclose(found, wanted[:-1], atol=1e-5)


def test_the_surrogate_clips_gains_but_not_losses():
    ratio, advantage = tf.constant([2.0, 2.0, 0.5, 0.5]), tf.constant([1.0, -1.0, 1.0, -1.0])
    np.testing.assert_allclose(clipped_surrogate(ratio, advantage, 0.2), [1.2, -2, 0.5, -0.8])


def test_a_bounded_critic_starts_just_below_zero_and_stays_within_its_range():
    values, outputs = ValueRange(-20.0, 0.0, squash=True), tf.constant([-99.0, 0.0, 99.0])
    np.testing.assert_allclose(values.confine(outputs), [-20, -0.067, 0], atol=1e-5)
    assert values.clip(outputs).numpy().tolist() == [-20, 0, 0]
    assert ValueRange().clip(outputs).numpy().tolist() == [-99, 0, 99]
