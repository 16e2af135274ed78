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
_UNEXPLAINED, _WITH_THE_PAST = 0.3, 0.25
_ROUNDING = 1e-6


def hides_state(env: BatchedEnvironment) -> bool:
    """Whether the step before tells far more of the next change than the present step does.

    That shows a missing velocity. It does not show a cue that has to be kept for long.
    """
    leaves = [x for x in env.leaves.values() if isinstance(x.space, spaces.Box)]
    if not leaves or any(is_image(x.space) for x in leaves):
        return False
    (played,) = play_at_random(env, 0, holds=[False])
    before, after = (np.asarray(joined(x, leaves), float) for x in (played.before, played.after))
    rows, episode = played.episode.shape[1], played.episode.ravel()
    action = np.reshape(played.action, [len(before), -1])  # type: ignore[arg-type]
    now = rows + np.flatnonzero(episode[rows:] == episode[:-rows])
    if len(now) < _FEWEST_STEPS or not np.isfinite([before, after]).all():
        return False
    present, change = _standardised(np.hstack([before, action])[now]), after - before
    past, target = np.hstack([change, action])[now - rows], _standardised(change[now])
    if present.shape[1] > _MOST_INPUTS or not target.size:
        return False
    # With products, so that curved dynamics are not taken for hidden ones.
    present = np.hstack([present, np.ones([len(now), 1])])
    first, second = np.triu_indices(present.shape[1])
    present = present[:, first] * present[:, second]
    alone, helped = (
        _unexplained(x, target) for x in (present, np.hstack([present, _standardised(past)]))
    )
    return bool(np.mean((alone > _UNEXPLAINED) & (helped < _WITH_THE_PAST * alone)) >= 0.5)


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
    """Each column's mean square error under a least-squares fit."""
    fitted = inputs @ np.linalg.lstsq(inputs, target, rcond=None)[0]
    return np.mean((target - fitted) ** 2, axis=0)
