"""The interquartile mean and its bootstrap interval, after Agarwal et al. (2021)."""

from collections.abc import Sequence

import numpy as np

_RESAMPLES = 10_000


def interquartile_mean(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """The mean over the last axis, less its lowest and its highest quarter (rounded down)."""
    ordered = np.sort(values, axis=-1)
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def bootstrap_interval(values: Sequence[float]) -> tuple[float, float]:
    """The 95% percentile interval of the interquartile mean. The same values give the same one."""
    resamples = np.random.default_rng(0).choice(np.sort(values), (_RESAMPLES, len(values)))
    low, high = np.percentile(interquartile_mean(resamples), [2.5, 97.5])
    return float(low), float(high)
