import numpy as np
import pytest

from tf_hrl.report.estimates import interquartile_mean, probability_of_improvement


@pytest.mark.parametrize(
    ("values", "expected"),
    [([7], 7), ([1, 2, 6], 3), ([100, 1, 2, 6, -50], 3), ([0, 0, 1, 2, 3, 6, 90, 99], 3)],
)
def test_the_interquartile_mean_drops_a_quarter_at_each_end(values, expected):
    assert interquartile_mean([values]).value == expected


def test_the_interval_of_one_outlier_in_five_follows_the_binomial_law():
    # Three or more draws of the 3 have a chance of 5.8%, and four or more of 0.7%.
    assert interquartile_mean([[0, 0, 0, 0, 3]]) == (0, 0, 2)


def test_the_order_of_the_seeds_makes_no_difference():
    values = np.random.default_rng(0).normal(size=9)
    assert interquartile_mean([values]) == interquartile_mean([values[::-1]])


def test_seeds_are_resampled_within_their_task():
    assert interquartile_mean([[0, 0], [1, 1]]) == (0.5, 0.5, 0.5)
    assert interquartile_mean([[0, 0, 1, 1]]) == (0.5, 0, 1)


def test_the_probability_of_improvement_counts_pairs_on_each_task():
    # On the first task, 2 of 4 pairs are won and 1 is tied. On the second, all are lost.
    assert probability_of_improvement([[1, 3], [50, 60]], [[1, 2], [70, 80]]).value == 2.5 / 8
    # Ours are both 0, or both 2, in a quarter of the resamples each.
    assert probability_of_improvement([[0, 2]], [[1, 1]]) == (0.5, 0, 1)
    assert probability_of_improvement([[4]], [[4]]) == (0.5, None, None)
