"""Statistics over seeds, with stratified bootstrap intervals, after Agarwal et al. (2021).

Each sample is one task's scores, with its seeds on the last axis, and is resampled on its own.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads scipy.stats only on first use
from numpy.typing import ArrayLike

from tf_hrl.report.tables import number

_RESAMPLES = 10_000


class Estimate(NamedTuple):
    """A value and its 95% interval, which one seed does not give. A curve's are arrays."""

    value: Any = None
    low: Any = None
    high: Any = None

    def __str__(self) -> str:
        ends = "" if self.low is None else f" [{number(self.low)}, {number(self.high)}]"
        return number(self.value) + ends


def interquartile_mean(samples: Sequence[ArrayLike], resamples: int = _RESAMPLES) -> Estimate:
    """The mean of all scores, less their lowest and their highest quarter (rounded down)."""

    def statistic(*tasks: np.ndarray, axis: int) -> Any:
        return scipy.stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    return _estimate(statistic, samples, resamples)


def probability_of_improvement(ours: Sequence[ArrayLike], theirs: Sequence[ArrayLike]) -> Estimate:
    """The chance that a run of ours beats one of theirs on a random task. A tie counts half."""

    def statistic(*both: np.ndarray, axis: int) -> Any:
        shares = [
            scipy.stats.mannwhitneyu(x, y, axis=axis, method="asymptotic").statistic
            / (x.shape[axis] * y.shape[axis])
            for x, y in zip(both[: len(ours)], both[len(ours) :], strict=True)
        ]
        return np.mean(shares, axis=0)

    return _estimate(statistic, [*ours, *theirs], _RESAMPLES)


def _estimate(statistic: Callable[..., Any], samples: Sequence[ArrayLike], count: int) -> Estimate:
    ordered = [np.sort(np.asarray(x, float)) for x in samples]  # so that seeds' order is no matter
    value = statistic(*ordered, axis=-1)
    if any(x.shape[-1] < 2 for x in ordered):
        return Estimate(value)
    found = scipy.stats.bootstrap(
        ordered, statistic, n_resamples=count, batch=2000, axis=-1, method="percentile", rng=0
    )
    return Estimate(value, *found.confidence_interval)
