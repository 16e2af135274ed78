"""Centres readings that float32 cannot resolve, such as Unix times or map coordinates."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tf_hrl.core.spaces import ACHIEVED_GOAL, DESIRED_GOAL

REWARD = "reward"  # its key among the origins, whose other keys are input names

_LEVELS = 1024  # An element is resolved if float32 has this many values in its range.
_REWARD_LEVELS = 64
_LARGE = 8.0  # A smaller element that barely moves, beside others that do move, is at rest.


class _Ranges(NamedTuple):
    """For each element of an array."""

    middle: np.ndarray
    spread: np.ndarray
    doubtful: np.ndarray  # The samples have not shown that float32 resolves it.
    lost: np.ndarray  # They have shown that it does not.


def find_origins(samples: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Chooses what to subtract from each array before the cast to float32, where anything.

    Elements that lie close together get one origin, in any array, so that they stay comparable.

    Args:
        samples: [N, ...] values by input name, in the type in which they were measured.
    """
    ranges = {name: _ranges(x) for name, x in _with_goals_pooled(samples).items()}
    if not any(x.lost.any() for x in ranges.values()):
        return {}
    middle, spread, _, lost = map(np.concatenate, zip(*ranges.values(), strict=True))
    origin, reach = np.zeros_like(middle), np.where(lost & (spread > 0), _LEVELS * spread, np.inf)
    for index in sorted(np.flatnonzero(lost), key=lambda index: reach[index]):
        if not origin[index]:
            distance = np.abs(middle - middle[index])
            is_near = distance <= np.minimum(reach, abs(middle[index]) / _LEVELS)
            origin[is_near & (origin == 0)] = middle[index]
    parts = np.split(origin, np.cumsum([len(x.middle) for x in ranges.values()])[:-1])
    named = zip(ranges, parts, strict=True)
    return {name: x.reshape(samples[name].shape[1:]) for name, x in named if x.any()}


def find_reward_origin(rewards: np.ndarray) -> float:
    """Chooses what to subtract from rewards whose differences float32 would lose, or else 0."""
    ranges = _ranges(rewards, _REWARD_LEVELS)
    return ranges.middle.item() if ranges.lost.item() and ranges.spread.item() else 0.0


def are_in_doubt(samples: Mapping[str, np.ndarray], rewards: np.ndarray) -> bool:
    """Tells whether further samples could show that float32 does not resolve something."""
    if np.abs(rewards).max() >= _LARGE and _ranges(rewards, _REWARD_LEVELS).doubtful.item():
        return True
    return any(_ranges(x).doubtful.any() for x in _with_goals_pooled(samples).values())


def _with_goals_pooled(samples: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Hindsight puts one goal in the other's place, so the two need the same origin."""
    pooled = dict(samples)
    for name, achieved in samples.items():
        twin = name.replace(ACHIEVED_GOAL, DESIRED_GOAL, 1)
        if twin != name and twin in samples and samples[twin].shape[1:] == achieved.shape[1:]:
            pooled[name] = pooled[twin] = np.concatenate([achieved, samples[twin]])
    return pooled


def _ranges(samples: np.ndarray, levels: int = _LEVELS) -> _Ranges:
    values = samples.reshape(len(samples), -1).astype(np.float64)
    is_reading = np.abs(values) < 1e30  # and not NaN, infinity or a number that stands for it
    values = np.where(is_reading, values, 0)
    low = np.min(values, axis=0, where=is_reading, initial=1e30)
    high = np.max(values, axis=0, where=is_reading, initial=-1e30)
    middle, spread = (low + high) / 2, np.maximum(high - low, 0)
    size, is_whole = np.abs(middle), samples.dtype.kind in "biu"
    spread[spread < 16 * np.spacing(size)] = 0  # float64's own rounding
    is_resolved = spread >= levels * np.spacing(size.astype(np.float32)).astype(np.float64)
    is_rounded = (values != values.astype(np.float32)).any(axis=0)
    doubtful = ~is_resolved & (size > 0) & ((size >= _LARGE) | ~is_resolved.any())
    doubtful &= (size >= 2**24) if is_whole else (samples.dtype.itemsize > 4)
    # A constant may move later, and its first moves would be lost if it is this large.
    would_lose = (size >= 2**24) | (is_rounded & ((spread > 0) | (size >= 2**16)))
    return _Ranges(
        np.round(middle) if is_whole else middle, spread, doubtful, doubtful & would_lose
    )
