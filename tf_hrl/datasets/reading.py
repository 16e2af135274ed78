"""Reads a dataset, and checks it against the environment that it is to be used with."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium import spaces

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
        if values is None and entry == "desired_goal":
            values, rewards = _last_states(episodes), None
        if values is None:
            raise UsageError(
                f"{episodes.name} has the observations {list(episodes.observations)}, but the "
                f"environment's have {entry!r}. Give the --env that it was recorded in."
            )
        observations[name] = _as_leaf(values, leaf, f"the observation {entry!r}", episodes)
    if env.mask_name == ACTION_MASK:  # Where it was not recorded, every action is allowed.
        shape = (episodes.ends[-1] + 1, *env.observation_spec[ACTION_MASK].shape)
        masks = episodes.observations.get(ACTION_MASK, np.ones(shape, bool))
        leaf = Leaf((), None, shape[1:], "bool")
        observations[ACTION_MASK] = _as_leaf(masks, leaf, "the action mask", episodes)
    actions = _checked_actions(episodes, env.action_space).astype(env.action_spec.dtype.name)
    return replace(episodes, observations=observations, actions=actions, rewards=rewards)


def _last_states(episodes: Episodes) -> np.ndarray | None:
    states = episodes.observations.get("achieved_goal", episodes.observations.get("observation"))
    return None if states is None else states[np.repeat(episodes.ends, episodes.lengths + 1)]


def _as_leaf(values: np.ndarray, leaf: Leaf, what: str, episodes: Episodes) -> np.ndarray:
    # Scalars are often saved as a column, and a vector of one as a scalar.
    if np.squeeze(values[0]).shape != tuple(n for n in leaf.shape if n != 1):
        raise UsageError(
            f"{episodes.name} has rows of shape {values.shape[1:]} for {what}, but the "
            f"environment's are {leaf.shape}. Give the --env that it was recorded in."
        )
    if leaf.dtype == "uint8" and values.dtype.kind == "f":
        raise UsageError(
            f"{episodes.name} has floats for {what}, but the environment gives bytes. Save it as "
            "uint8, from 0 to 255."
        )
    return values.reshape(-1, *leaf.shape).astype(leaf.dtype, copy=False)


def _checked_actions(episodes: Episodes, space: spaces.Space) -> np.ndarray:
    leaf, (low, high) = leaf_of(space), bounds(space)
    actions = _as_leaf(episodes.actions, leaf._replace(dtype="float64"), "'actions'", episodes)
    inside = np.clip(actions if leaf.dtype == "float32" else np.round(actions), low, high)
    is_wrong = np.abs(actions - inside) > _ROUNDING * np.abs(inside) * (leaf.dtype == "float32")
    if len(steps := np.nonzero(is_wrong)[0]):
        raise UsageError(
            f"{episodes.name} has the 'actions' {episodes.actions[steps[0]].tolist()} in "
            f"{episodes.where(steps[0])}, which are outside {space}. Clip or rescale them, or "
            "give the --env that they were recorded in."
        )
    return inside
