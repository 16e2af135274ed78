"""Tells from random play what the next observation and the reward depend on."""

import numpy as np
from gymnasium import spaces

from tf_hrl.api.random_play import Play
from tf_hrl.core.spaces import is_image
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.hierarchy.directives import joined
from tf_hrl.hierarchy.estimates import play_at_random

_MOST_INPUTS = 24  # Random play is too short to fit the products of more.
_FEWEST_STEPS = 1000
_PAST_STEPS = 4  # Through noise, one step shows little.
_UNEXPLAINED = 0.3
_ROUNDING = 1e-6


def gain_from_the_past(env: BatchedEnvironment) -> float:
    """The share of the error in predicting the next change that the last few steps remove.

    It is the share that half of the observation's numbers reach, and 0 where that cannot be told.
    It shows a missing velocity or noisy sensors, but not a cue that has to be kept for long.
    """
    leaves = [x for x in env.leaves.values() if isinstance(x.space, spaces.Box)]
    if not leaves or any(is_image(x.space) for x in leaves):
        return 0.0
    (played,) = play_at_random(env, 0, holds=[False])
    before, after = (np.asarray(joined(x, leaves), float) for x in (played.before, played.after))
    episode, lags = played.episode.ravel(), played.episode.shape[1] * np.arange(1, _PAST_STEPS + 1)
    action = np.reshape(played.action, [len(before), -1])  # type: ignore[arg-type]
    now = lags[-1] + np.flatnonzero(episode[lags[-1] :] == episode[: -lags[-1]])
    if len(now) < _FEWEST_STEPS or not np.isfinite([before, after]).all():
        return 0.0
    present, change = _standardised(np.hstack([before, action])[now]), after - before
    past = np.hstack([np.hstack([change, action])[now - lag] for lag in lags])
    target = _standardised(change[now])
    if present.shape[1] > _MOST_INPUTS or not target.size:
        return 0.0
    # With products, so that curved dynamics are not taken for hidden ones.
    present = np.hstack([present, np.ones([len(now), 1])])
    first, second = np.triu_indices(present.shape[1])
    present = present[:, first] * present[:, second]
    alone, helped = (
        _unexplained(x, target) for x in (present, np.hstack([present, _standardised(past)]))
    )
    gains = np.where(alone > _UNEXPLAINED, 1 - helped / np.maximum(alone, _UNEXPLAINED), 0)
    return float(np.quantile(gains, 0.5, method="higher"))


def pays_only_for_effort(play: Play) -> bool:
    """Whether the rewards are only a cost, which goes with the size of the actions."""
    actions, rewards = (np.reshape(x, [len(x), -1]) for x in (play.actions, play.rewards))
    # With no constant, since pay for each step tells how long an episode should last.
    sizes = np.hstack([np.abs(actions), np.square(actions)]).astype(float)
    is_testable = len(rewards) > 2 * sizes.shape[1] and rewards.max() <= 0
    return is_testable and bool(_unexplained(sizes, rewards) < _ROUNDING * np.var(rewards))


def _standardised(x: np.ndarray) -> np.ndarray:
    """Leaves out the columns that are constant."""
    x = x[:, np.ptp(x, axis=0) > 0]
    return (x - x.mean(axis=0)) / x.std(axis=0)


def _unexplained(inputs: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each column's error variance under a least-squares fit, which idle inputs do not lower."""
    weights, _, rank, _ = np.linalg.lstsq(inputs, target, rcond=None)
    return np.sum((target - inputs @ weights) ** 2, axis=0) / (len(target) - rank)
