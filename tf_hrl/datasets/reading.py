"""Reads a dataset, and checks it against the environment that it is to be used with."""

import inspect
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, Leaf, bounds, box, entry_name, leaf_of
from tf_hrl.datasets.episodes import Episodes
from tf_hrl.datasets.minari_api import read_minari
from tf_hrl.datasets.npz import read_npz
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.making import registration_of
from tf_hrl.envs.parameters import EnvironmentParameters

logger = logging.getLogger(__name__)

_ROUNDING = 1e-3  # of a bound, as float16 may round it
_ITS_OWN = "give the environment that it was recorded in"


def read_dataset(parameters: DatasetParameters, env: EnvironmentParameters) -> Episodes:
    """Reads the episodes at `parameters.path`, for use with `env`."""
    path = Path(str(parameters.path)).expanduser()
    if path.is_file() or path.suffix.lower() in (".npz", ".hdf5", ".h5"):
        episodes = read_npz(path, parameters.terminals, parameters.episode_ends)
        if env.reading_version < 3 and isinstance(actions := episodes.action_space, spaces.Box):
            bound = np.max([-actions.low, actions.high], axis=0, initial=1)
            episodes = replace(episodes, action_space=box(-bound, bound))
    else:
        episodes = read_minari(str(parameters.path))
    for correction in episodes.corrections:
        logger.warning("In %s, %s.", path, correction)
    if episodes.recorded_in and env.env is None:
        own = episodes.recorded_in[-1].id
        logger.warning("%s is from %r. Give that environment to evaluate in.", episodes.name, own)
    elif episodes.recorded_in and parameters.check_environment and env.reading_version >= 3:
        _check_environment(episodes, env)
    return episodes


def fitted(episodes: Episodes, env: BatchedEnvironment) -> Episodes:
    """Gives the episodes `env`'s types and origins, and its input names for their observations.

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
                f"environment's have {entry!r}. Add that key, or {_ITS_OWN}."
            )
        if name in env.origins:
            values = _shaped(values, leaf.shape, entry, episodes) - env.origins[name]
        observations[name] = _as_leaf(values, leaf, f"the observation {entry!r}", episodes)
    if env.mask_name == ACTION_MASK:
        observations[ACTION_MASK] = _masks(episodes, env)
    rewards = (
        None if rewards is None else (rewards.astype(float) - env.reward_origin).astype(np.float32)
    )
    actions = _actions(episodes, env)
    return replace(episodes, observations=observations, actions=actions, rewards=rewards)


def _masks(episodes: Episodes, env: BatchedEnvironment) -> np.ndarray:
    masks = episodes.observations.get(ACTION_MASK, episodes.masks)
    if masks is None:
        raise UsageError(
            f"The environment gives action masks in {env.mask_source}, but {episodes.name[4:]} has "
            "none, so its values would count on actions that are barred. Record them as "
            "'observations/action_mask', or in Minari's infos, or set "
            "EnvironmentParameters.ignore_action_mask."
        )
    shape = tuple(env.observation_spec[ACTION_MASK].shape)
    return _shaped(masks, shape, "the action mask", episodes) != 0


def _actions(episodes: Episodes, env: BatchedEnvironment) -> np.ndarray:
    """Clips continuous actions to their bounds, unless they seem to be in other units."""
    leaf = leaf_of(env.action_space)._replace(dtype=env.action_spec.dtype.name)
    if leaf.dtype != "float32":
        return _as_leaf(episodes.actions, leaf, "'actions'", episodes)
    actions = _shaped(episodes.actions, leaf.shape, "'actions'", episodes)
    low, high = bounds(leaf.space)
    clipped = np.clip(actions, low, high)
    excess = np.abs(actions - clipped).reshape(len(actions), -1)
    if ((excess > np.ravel(high - low)).mean(axis=0) > 0.5).any():
        raise _outside(actions, excess.max(axis=1).argmax(), leaf, "'actions'", episodes)
    if share := (excess > _ROUNDING * np.abs(clipped).reshape(excess.shape)).any(axis=1).mean():
        text = "%s has actions outside %s in %.2g%% of its rows. They are clipped."
        logger.warning(text, episodes.name, leaf.space, 100 * share)
    return clipped.astype(np.float32)


def _as_leaf(values: np.ndarray, leaf: Leaf, what: str, episodes: Episodes) -> np.ndarray:
    """A finite float may leave its bounds, but an index or a byte would be misread."""
    x = _shaped(values, leaf.shape, what, episodes)
    if x.dtype == leaf.dtype == "uint8":
        return x
    if leaf.dtype == "float32":
        is_outside = np.isinf(x) & (x != np.clip(x, *bounds(leaf.space)))
    else:
        is_outside = x != np.clip(np.round(x), *bounds(leaf.space))
    if len(rows := np.nonzero(is_outside)[0]):
        raise _outside(values, rows[0], leaf, what, episodes)
    return x.astype(leaf.dtype, copy=False)


def _shaped(x: np.ndarray, shape: tuple[int, ...], what: str, episodes: Episodes) -> np.ndarray:
    # Scalars are often saved as a column, and a vector of one as a scalar.
    if np.squeeze(x[0]).shape != tuple(n for n in shape if n != 1):
        raise UsageError(
            f"{episodes.name} has rows of shape {x.shape[1:]} for {what}, but the environment's "
            f"are {shape}. Correct them, or {_ITS_OWN}."
        )
    return x.reshape(-1, *shape)


def _outside(x: np.ndarray, row: int, leaf: Leaf, what: str, episodes: Episodes) -> UsageError:
    is_observed = len(x) > len(episodes.actions)
    step = int(np.searchsorted(episodes.starts, row, "right")) - 1 if is_observed else row
    with np.printoptions(threshold=8):
        return UsageError(
            f"{episodes.name} has {x[row]} for {what} in {episodes.where(step)}, which "
            f"{leaf.space} does not hold. Correct the values or their units, or {_ITS_OWN}."
        )


def _check_environment(episodes: Episodes, env: EnvironmentParameters) -> None:
    """Refuses a registered environment that differs from all those that the dataset names."""
    if (ours := registration_of(env.env)) is None:
        return
    differences = [_difference(theirs, ours, env) for theirs in episodes.recorded_in]
    if all(differences):
        raise UsageError(
            f"{episodes.name} was recorded {differences[0]}. Give that environment, or set "
            "DatasetParameters.check_environment = False if you mean to learn across the two."
        )


def _difference(theirs: EnvSpec, ours: EnvSpec, env: EnvironmentParameters) -> str | None:
    if theirs.name != ours.name:
        return f"in {theirs.id!r}, and not in {ours.id!r}"
    maker: Any = ours.entry_point
    declared = inspect.signature(load_env_creator(maker) if isinstance(maker, str) else maker)
    defaults = {name: x.default for name, x in declared.parameters.items() if x.default != x.empty}
    given = ours.kwargs | dict(env.kwargs)
    for name in sorted({*theirs.kwargs, *given}):
        recorded, own = (x.get(name, defaults.get(name)) for x in (theirs.kwargs, given))
        # Switches, such as whether a task goes on at its goal, often differ for recording alone.
        is_free = "render" in name or (isinstance(recorded, bool) and name not in given)
        if not (is_free or recorded is None or own is None or _is_same(recorded, own)):
            return f"with {name}={recorded!r:.100}, and not {own!r:.100}"
    return None


def _is_same(recorded: Any, own: Any) -> bool:
    """Whether two arguments are equal, although JSON has made lists of tuples and arrays."""
    return np.array_equal(np.array(recorded, object), np.array(own, object))
