import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_hrl.sweep.summary import bootstrap_interval, interquartile_mean


@pytest.mark.parametrize(
    ("values", "expected"),
    [([7], 7), ([1, 2, 6], 3), ([100, 1, 2, 6, -50], 3), ([0, 0, 1, 2, 3, 6, 90, 99], 3)],
)
def test_the_interquartile_mean_drops_a_quarter_at_each_end(values, expected):
    assert interquartile_mean(values) == expected


def test_the_interval_of_one_outlier_in_five_follows_the_binomial_law():
    # Three or more draws of the 3 have a chance of 5.8%, and four or more of 0.7%.
    assert bootstrap_interval([0, 0, 0, 0, 3]) == (0, 2)


@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=9))
def test_the_interval_holds_the_mean_whatever_the_order(values):
    low, high = bootstrap_interval(values)
    assert min(values) <= low <= interquartile_mean(values) <= high <= max(values)
    assert bootstrap_interval(values[::-1]) == (low, high)
