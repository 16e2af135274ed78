"""Reads a dataset, and checks it against the environment that it is to be used with."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, Leaf, bounds, entry_name, leaf_of
from tf_hrl.datasets.episodes import Episodes
from tf_hrl.datasets.minari_api import read_minari
from tf_hrl.datasets.npz import read_npz
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.envs.batch import BatchedEnvironment

_ROUNDING = 1e-3  # of a bound, as float16 may round it


def read_dataset(parameters: DatasetParameters) -> Episodes:
    """The episodes at `parameters.path`."""
    path = Path(str(parameters.path)).expanduser()
    if path.is_file() or path.suffix.lower() == ".npz":
        return read_npz(path, parameters.terminals)
    return read_minari(str(parameters.path))


def fitted(episodes: Episodes, env: BatchedEnvironment) -> Episodes:
    """The episodes with `env`'s types, and with its input names for their observations.

    A goal that was not recorded is each episode's last state. The rewards do not belong to that
    goal, so they are dropped.
    """
    observations, rewards = {}, episodes.rewards
    for name, leaf in env.leaves.items():
        entry = entry_name(leaf.path)
        values = episodes.observations.get(entry)
        if values is None and entry == "desired_goal" and episodes.goal_entry:
            lasts = np.repeat(episodes.ends, episodes.lengths + 1)
            values, rewards = episodes.observations[episodes.goal_entry][lasts], None
        if values is None:
            raise UsageError(
                f"{episodes.name} has the observations {list(episodes.observations)}, but the "
                f"environment's have {entry!r}. Give the --env that it was recorded in."
            )
        what = f"the observation {entry!r}"
        # A float may leave its bounds, but an index or a byte would be misread.
        observations[name] = (_as_leaf if leaf.dtype == "float32" else _within_bounds)(
            values, leaf, what, episodes
        )
    if env.mask_name == ACTION_MASK:  # Where it was not recorded, every action is allowed.
        shape = (episodes.ends[-1] + 1, *env.observation_spec[ACTION_MASK].shape)
        masks = episodes.observations.get(ACTION_MASK, np.ones(shape, bool))
        leaf = Leaf((), None, shape[1:], "bool")
        observations[ACTION_MASK] = _as_leaf(masks, leaf, "the action mask", episodes)
    action = leaf_of(env.action_space)._replace(dtype=env.action_spec.dtype.name)
    actions = _within_bounds(episodes.actions, action, "'actions'", episodes)
    return replace(episodes, observations=observations, actions=actions, rewards=rewards)


def _as_leaf(values: np.ndarray, leaf: Leaf, what: str, episodes: Episodes) -> np.ndarray:
    # Scalars are often saved as a column, and a vector of one as a scalar.
    if np.squeeze(values[0]).shape != tuple(n for n in leaf.shape if n != 1):
        raise UsageError(
            f"{episodes.name} has rows of shape {values.shape[1:]} for {what}, but the "
            f"environment's are {leaf.shape}. Give the --env that it was recorded in."
        )
    return values.reshape(-1, *leaf.shape).astype(leaf.dtype, copy=False)


def _within_bounds(values: np.ndarray, leaf: Leaf, what: str, episodes: Episodes) -> np.ndarray:
    x = _as_leaf(values, leaf._replace(dtype=values.dtype.name), what, episodes)
    if x.dtype == leaf.dtype == "uint8":
        return x
    is_float = leaf.dtype == "float32"
    inside = np.clip(x if is_float else np.round(x), *bounds(leaf.space))
    if len(rows := np.nonzero(np.abs(x - inside) > _ROUNDING * is_float * np.abs(inside))[0]):
        is_observed = len(x) > len(episodes.actions)
        step = np.searchsorted(episodes.starts, rows[0], "right") - 1 if is_observed else rows[0]
        with np.printoptions(threshold=8):
            raise UsageError(
                f"{episodes.name} has {values[rows[0]]} for {what} in {episodes.where(step)}, "
                f"which {leaf.space} does not hold. Correct the values, or give the --env that "
                "they were recorded in."
            )
    return inside.astype(leaf.dtype)
