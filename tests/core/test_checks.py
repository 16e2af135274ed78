import math

import pytest

from tf_hrl.core.checks import check_count, check_positive, check_range, check_vector
from tf_hrl.core.errors import UsageError
from tf_hrl.core.steps import EnvironmentEpisodes, EnvironmentSteps, as_step_unit


def test_step_units_are_equal_only_in_the_same_unit():
    assert as_step_unit("length", 1e3) == EnvironmentSteps(1000) != EnvironmentEpisodes(1000)


@pytest.mark.parametrize("value", [0, 1.5, True, "3", None, math.nan, math.inf])
def test_what_is_not_a_count(value):
    with pytest.raises(UsageError, match="X.size must be a whole number of at least 1"):
        check_count("X.size", value)


@pytest.mark.parametrize(
    ("check", "value"), [(check_range, -0.1), (check_range, math.nan), (check_positive, 0)]
)
def test_what_is_out_of_range(check, value):
    with pytest.raises(UsageError, match="X.rate must be a number"):
        check("X.rate", value)


def test_one_number_stands_for_a_whole_vector():
    assert check_vector("X.low", 2, 3).tolist() == [2, 2, 2]
    with pytest.raises(UsageError, match="one number or a list of 3"):
        check_vector("X.low", [2], 3)
