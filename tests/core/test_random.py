import numpy as np
import pytest
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng, derive_seed


def draws(seed, counter):
    rng = Rng(seed, counter)
    return rng.uniform([5]), rng.integers([5], 1000), rng.fork().uniform([5])


def test_compiled_code_draws_the_same_bits():
    arguments = tf.constant(2**62 + 1, tf.int64), tf.constant(7, tf.int64)
    compiled = tf.function(draws, jit_compile=True, autograph=False)(*arguments)
    assert all(map(np.array_equal, compiled, draws(*arguments)))


def test_draws_counters_seeds_and_forks_are_uncorrelated():
    rng = Rng(0)
    streams = [rng, rng, rng.fork(), Rng(0, 1), Rng(1)]
    correlation = np.corrcoef([stream.uniform([20_000]) for stream in streams])
    np.testing.assert_allclose(correlation, np.eye(5), atol=0.025)


def test_each_distribution_has_its_law():
    rng, n = Rng(1), 50_000
    uniform = rng.uniform([n], -2.0, 6.0).numpy()
    assert -2 <= uniform.min() < uniform.max() < 6
    np.testing.assert_allclose(np.quantile(uniform, [0.25, 0.5, 0.75]), [0, 2, 4], atol=0.06)
    quantiles = np.quantile(rng.normal([n]), [0.0228, 0.1587, 0.5, 0.8413, 0.9772])
    np.testing.assert_allclose(quantiles, [-2, -1, 0, 1, 2], atol=0.04)
    np.testing.assert_allclose(np.bincount(rng.integers([n], 3)) / n, [1 / 3] * 3, atol=0.01)
    assert np.mean(rng.bernoulli([n], 0.2)) == pytest.approx(0.2, abs=0.01)
    assert [np.mean(rng.bernoulli([n], p)) for p in (0.0, 1.0)] == [0, 1]


def test_derived_seeds_depend_on_every_part_and_fit_int64():
    seeds = {derive_seed(*parts) for parts in [(0, "a"), (1, "a"), (0, "b"), (1, 23), (12, 3)]}
    assert len(seeds) == 5
    assert all(0 <= seed < 2**63 for seed in seeds)


def in_a_loop(draw):
    # Not tf.map_fn: an error inside that breaks every later variable_scope of the process.
    def body(index, drawn):
        return index + 1, drawn + tf.one_hot(index, 3) * draw(index)

    return tf.while_loop(lambda index, _: index < 3, body, (tf.constant(0), tf.zeros(3)))[1]


@pytest.mark.filterwarnings("error")
def test_each_pass_of_a_loop_has_its_own_numbers_and_the_same_in_a_graph():
    def draw():
        rng = Rng(3)
        return tf.concat([in_a_loop(lambda i: rng.at(i).uniform([])), rng.uniform([3])], axis=0)

    assert len(set(draw().numpy())) == 6
    np.testing.assert_array_equal(tf.function(draw, autograph=False)(), draw())


def test_a_draw_that_a_loop_would_repeat_is_refused():
    def draw():
        rng = Rng(3)
        return in_a_loop(lambda i: tf.cond(i > 0, lambda: rng.normal([]), lambda: 0.0))

    with pytest.raises(UsageError, match=r"rng\.at\(index\)"):
        tf.function(draw, autograph=False).get_concrete_function()
