from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pytest

from tf_hrl.config.type_checks import WrongTypeError, conform, describe
from tf_hrl.core.steps import EnvironmentSteps, TrainingSteps


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        (1e6, int, 1_000_000),
        (1e6, int | None, 1_000_000),
        (1, float, 1.0),
        (3, float | int, 3),
        ([64.0, 1e2], Sequence[int], [64, 100]),
        ([1, 2], tuple[float, float], (1.0, 2.0)),
        ([10, None], int | Sequence[int | None], [10, None]),
        ({"a": 1e3}, Mapping[str, int], {"a": 1000}),
        ({"a": 1e3}, Mapping[str, Any], {"a": 1000.0}),
        (1e3, TrainingSteps | EnvironmentSteps, EnvironmentSteps(1000)),
        ("last", Literal["best", "last"], "last"),
        ([1, 2], np.ndarray, [1, 2]),
        (len, Callable[[Any], int], len),
    ],
)
def test_fitting_values_take_the_annotated_type(value, annotation, expected):
    assert repr(conform(value, annotation)) == repr(expected)


@pytest.mark.parametrize(
    ("value", "annotation", "wanted"),
    [
        (1.5, int, "a whole number"),
        (float("inf"), int, "a whole number"),
        (True, int | None, "a whole number or None"),
        ("0.1", float, "a number"),
        (1, bool, "True or False"),
        ("ab", Sequence[str], "a list (each text in quotes)"),
        ([1, 2, 3], tuple[int, int], "a list of 2 (a whole number, a whole number)"),
        ([("a", 1)], Mapping[str, int], "a dict"),
        ("len", Callable[..., int], "a class or function (@Name)"),
        ("first", Literal["best", "last"], "'best' or 'last'"),
        (EnvironmentSteps, EnvironmentSteps, "an EnvironmentSteps"),
    ],
)
def test_other_values_are_refused_and_the_type_is_put_in_words(value, annotation, wanted):
    with pytest.raises(WrongTypeError):
        conform(value, annotation)
    assert describe(annotation) == wanted
