"""Reads a dataset, and checks it against the environment that it is to be used with."""

import inspect
import logging
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tf_hrl.core.actions import layout_of
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, Leaf, bounds, box, entry_name, leaf_of
from tf_hrl.datasets import lerobot, npz
from tf_hrl.datasets.episodes import Episodes
from tf_hrl.datasets.hdf5 import read_hdf5
from tf_hrl.datasets.minari_api import read_minari
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.datasets.pieces import first_row, mapped, pieces
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.goals import chosen_elements
from tf_hrl.envs.making import registration_of
from tf_hrl.envs.parameters import EnvironmentParameters

logger = logging.getLogger(__name__)

_ROUNDING = 1e-3  # of a bound, as float16 may round it
_ITS_OWN = "give the environment that it was recorded in"


def read_dataset(parameters: DatasetParameters, env: EnvironmentParameters) -> Episodes:
    """Reads the episodes at `parameters.path`, for use with `env`."""
    path = Path(str(parameters.path)).expanduser()
    episodes = _read(path, parameters)
    is_older = env.reading_version < 3 and path.is_file()
    if is_older and isinstance(actions := episodes.action_space, spaces.Box):
        bound = np.max([-actions.low, actions.high], axis=0, initial=1)
        episodes = replace(episodes, action_space=box(-bound, bound))
    if keys := parameters.observation_keys:
        ordered = {key: episodes.observations[key] for key in keys} | episodes.observations
        episodes = replace(episodes, observations=ordered, is_ordered=True)
    if env.goal_indices:
        episodes = _with_achieved_goal(episodes, env.goal_indices)
    for note in (*episodes.corrections, *episodes.notes):
        logger.warning("In %s, %s.", path, note)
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
    episodes = _matched(episodes, env)
    observations, goals, rewards = {}, {}, episodes.rewards
    for name, leaf in env.leaves.items():
        entry, origin = entry_name(leaf.path), env.origins.get(name)
        what = f"the observation {entry!r}"
        if entry in episodes.observations:
            observations[name] = _as_leaf(
                episodes.observations[entry], leaf, what, episodes, origin
            )
        elif entry == "desired_goal" and episodes.goal_entry:
            lasts = episodes.observations[episodes.goal_entry][episodes.ends]
            goals[name], rewards = _as_leaf(lasts, leaf, what, episodes, origin), None
        else:
            raise UsageError(
                f"{episodes.name} has the observations {list(episodes.observations)}, but the "
                f"environment's have {entry!r}. Add that key, list those that stand for the "
                f"environment's in DatasetParameters.observation_keys, or {_ITS_OWN}."
            )
    if env.mask_name == ACTION_MASK:
        observations[ACTION_MASK] = _masks(episodes, env)
    if rewards is not None:
        rewards = mapped(lambda x: (x.astype(float) - env.reward_origin).astype("f4"), rewards)
    actions = _actions(episodes, env)
    return replace(
        episodes, observations=observations, goals=goals, actions=actions, rewards=rewards
    )


def _read(path: Path, parameters: DatasetParameters) -> Episodes:
    """Chooses the reader by what is there."""
    suffix = path.suffix.lower()
    if (path / lerobot.INFO).is_file():
        return lerobot.read_lerobot(path, parameters)
    if any(path.glob(npz.IN_FOLDER)) and not (path / "data/metadata.json").is_file():
        return npz.read_npz_folder(path, parameters)
    if suffix in (".parquet", ".npy", ".pkl") or any(path.glob("*.tfrecord*")):
        raise UsageError(
            f"The dataset {path} is in no format that is read. Give an .npz or HDF5 file, a folder "
            "with an .npz file for each episode, or a LeRobot or Minari dataset's whole folder."
        )
    if suffix in (".hdf5", ".h5") or (os.access(path, os.R_OK) and h5py.is_hdf5(path)):
        return read_hdf5(path, parameters)
    if suffix == ".npz" or path.is_file():
        return npz.read_npz(path, parameters)
    return read_minari(parameters)


def _with_achieved_goal(episodes: Episodes, indices: Sequence[int]) -> Episodes:
    """Adds those elements of the observation as an entry, unless they were recorded as one."""
    if "achieved_goal" in episodes.observations:
        return episodes
    space = episodes.observation_space
    own = [x for key, x in episodes.observations.items() if key != "desired_goal"]
    if len(own) == 1 or episodes.is_ordered:
        seen = np.hstack([x.reshape(len(x), -1) for x in own]) if len(own) > 1 else own[0]
        space = spaces.Box(-np.inf, np.inf, seen.shape[1:])
    goals = chosen_elements(space, indices)
    return replace(
        episodes,
        observations={"observation": seen, "achieved_goal": seen.take(indices, axis=1)},
        observation_space=spaces.Dict(observation=space, achieved_goal=goals),
    )


def _matched(episodes: Episodes, env: BatchedEnvironment) -> Episodes:
    """Renames the entries whose keys differ from the environment's, where that takes no guess."""
    recorded = episodes.observations
    wanted = {entry_name(x.path): x for x in env.leaves.values()}
    own = [x for x in wanted if x not in ("desired_goal", ACTION_MASK)]
    joins = episodes.is_ordered and len(own) == 1
    if episodes.is_ordered and len(recorded.keys() - {ACTION_MASK}) > len(own) > 1:
        own = [x for x in wanted if x != ACTION_MASK]  # The further key is the goal's.
    missing = [x for x in own if joins or x not in recorded]
    spare = [x for x in recorded if (x in missing or x not in wanted) and x != ACTION_MASK]
    if not (missing and spare) or missing == spare:
        return episodes
    if joins and len(spare) > 1:
        rows = [recorded[x].reshape(len(recorded[x]), -1) for x in spare]
        found = {own[0]: np.concatenate(rows, axis=1)}
    elif len(missing) != len(spare):
        return episodes
    else:
        if len(missing) > 1 and not episodes.is_ordered:
            by_size = {recorded[x][0].size: x for x in spare}
            sizes = [math.prod(wanted[x].shape) for x in missing]
            if sorted(sizes) != sorted(by_size):
                return episodes
            spare = [by_size[size] for size in sizes]
        found = {new: recorded[old] for new, old in zip(missing, spare, strict=True)}
    text = "%s has the observations %s, which are read in this order as the environment's %s."
    logger.warning(text, episodes.name, spare, missing)
    others = {key: x for key, x in recorded.items() if key not in spare}
    return replace(episodes, observations=others | found)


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
    return mapped(lambda x: x != 0, _shaped(masks, shape, "the action mask", episodes))


def _actions(episodes: Episodes, env: BatchedEnvironment) -> np.ndarray:
    """Gives each action as one array, as the library holds it."""
    if layout := layout_of(env.action_space):
        parts = {name: _part(episodes, x.leaf) for name, x in layout.parts.items()}
        return layout.flat(layout.nest(parts), (int(episodes.lengths.sum()),))
    if not isinstance(episodes.actions, np.ndarray):
        raise UsageError(
            f"{episodes.name} has actions in several parts, but the environment takes one array. "
            f"Join them, or {_ITS_OWN}."
        )
    leaf = leaf_of(env.action_space)._replace(dtype=env.action_spec.dtype.name)
    return _clipped(episodes.actions, leaf, "'actions'", episodes)


def _part(episodes: Episodes, leaf: Leaf) -> np.ndarray:
    values, what = episodes.actions, repr(entry_name(("actions", *leaf.path)))
    for key in leaf.path:  # In a file, a tuple's places are keys.
        held = dict(enumerate(values)) if isinstance(values, tuple) else values
        values = held.get(key, held.get(str(key))) if isinstance(held, dict) else None
    if not isinstance(values, np.ndarray):
        raise UsageError(
            f"The environment's actions have several parts, and {episodes.name[4:]} lacks {what}. "
            f"Record each part under its own key, or {_ITS_OWN}."
        )
    return _clipped(values, leaf, what, episodes)


def _clipped(values: np.ndarray, leaf: Leaf, what: str, episodes: Episodes) -> np.ndarray:
    """Clips continuous actions to their bounds, unless they seem to be in other units."""
    if leaf.dtype != "float32":
        return _as_leaf(values, leaf, what, episodes)
    actions = _shaped(values, leaf.shape, what, episodes)
    low, high = bounds(leaf.space)

    def excess(x: np.ndarray) -> np.ndarray:
        return np.abs(x - np.clip(x, low, high)).reshape(len(x), -1)

    far, outside = 0, 0
    for x in (actions[part] for part in pieces(actions)):
        if (beyond := excess(x)).any():
            far += (beyond > np.ravel(high - low)).sum(axis=0)
            outside += (beyond > _ROUNDING * np.abs(x).reshape(beyond.shape)).any(axis=1).sum()
    if np.any(far > len(actions) / 2):
        worst = mapped(lambda x: excess(x).max(axis=1), actions).argmax()
        raise _outside(actions, int(worst), leaf, what, episodes)
    if outside:
        text = "%s has actions outside %s in %.2g%% of its rows. They are clipped."
        logger.warning(text, episodes.name, leaf.space, 100 * outside / len(actions))
    return mapped(lambda x: np.clip(x, low, high).astype(np.float32), actions)


def _as_leaf(
    values: np.ndarray, leaf: Leaf, what: str, episodes: Episodes, origin: np.ndarray | None = None
) -> np.ndarray:
    """A finite float may leave its bounds, but an index or a byte would be misread."""
    shaped, (low, high) = _shaped(values, leaf.shape, what, episodes), bounds(leaf.space)

    def is_outside(x: np.ndarray) -> np.ndarray:
        if leaf.dtype == "float32":
            return ((x == np.inf) & (high < np.inf)) | ((x == -np.inf) & (low > -np.inf))
        return x != np.clip(np.round(x), low, high)

    is_bytes = shaped.dtype == leaf.dtype == "uint8"
    if not is_bytes and (row := first_row(is_outside, shaped)) is not None:
        raise _outside(values, row, leaf, what, episodes)
    return mapped(lambda x: (x if origin is None else x - origin).astype(leaf.dtype), shaped)


def _shaped(x: np.ndarray, shape: tuple[int, ...], what: str, episodes: Episodes) -> np.ndarray:
    # Scalars are often saved as a column, and a vector of one as a scalar.
    if np.squeeze(x[0]).shape != tuple(n for n in shape if n != 1):
        raise UsageError(
            f"{episodes.name} has rows of shape {x.shape[1:]} for {what}, but the environment's "
            f"are {shape}. Correct them, or {_ITS_OWN}."
        )
    return x.reshape(-1, *shape)


def _outside(x: np.ndarray, row: int, leaf: Leaf, what: str, episodes: Episodes) -> UsageError:
    """`x` has a row for each step, for each observation, or for each episode's last."""
    step = row
    if len(x) != episodes.steps:
        seen = episodes.ends[row] if len(x) == len(episodes.ends) else row
        step = int(seen - np.searchsorted(episodes.ends, seen, "right"))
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
