"""Minari's datasets, through its own API. Nothing is downloaded, and no environment is made."""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, entry_name, join, leaves, pick, readable_space
from tf_hrl.datasets.arrays import Group, Stored, explaining
from tf_hrl.datasets.episodes import Episodes
from tf_hrl.datasets.hdf5 import sizes_in
from tf_hrl.datasets.layouts import read_groups
from tf_hrl.datasets.parameters import DatasetParameters

_LARGEST_CODE = 32  # JPEG moves bytes by a few levels, which turns one such code into another.
_MASKS = f"infos.{ACTION_MASK}"  # They are read as one more entry of the observation.


def read_minari(parameters: DatasetParameters) -> Episodes:
    """Reads the episodes of a dataset's folder, or of an id in Minari's own store."""
    name = f"The dataset {parameters.path}"
    fix = "Check the path or the id; `minari download ID` fetches a published one."
    with explaining(f"{name[4:]} as Minari's, and it is in no other format that is read", fix):
        try:
            return _read(_open(parameters, name), name, parameters)
        except ImportError as error:
            raise UsageError(
                f"{name} can only be Minari's, and reading it needs something that is missing: "
                f"{error}. Check the path, or install the extra tf_hrl[minari]."
            ) from None


def is_minari_object(value: Any) -> bool:
    """Whether it is a `MinariDataset`."""
    return "minari" in sys.modules and isinstance(value, sys.modules["minari"].MinariDataset)


def episode_settings(dataset: Any) -> dict[str, Any]:
    """The settings that name a `MinariDataset`'s episodes, so that a run can find them again."""
    settings: dict[str, Any] = {"DatasetParameters.path": str(dataset.storage.data_path)}
    if len(numbers := set(map(int, dataset.episode_indices))) != dataset.storage.total_episodes:
        settings["DatasetParameters.episodes"] = sorted(numbers)
    return settings


def environment_settings(dataset: Any) -> dict[str, Any]:
    """The settings of a `MinariDataset`'s environment, if that takes none of the dataset's code.

    So its id must be registered already. Arguments with text in them may name files or modules.
    """
    spec = dataset._eval_env_spec or dataset.env_spec
    if not spec or spec.id not in gymnasium.registry or spec.additional_wrappers:
        return {}
    kwargs = {key: x for key, x in spec.kwargs.items() if '"' not in json.dumps(x)}
    settings = {"env": spec.id, "kwargs": kwargs, "max_frames": spec.max_episode_steps}
    return {f"EnvironmentParameters.{key}": x for key, x in settings.items() if x}


def _open(parameters: DatasetParameters, name: str) -> Any:
    from minari import MinariDataset
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage.datasets_root_dir import get_dataset_path

    folder = Path(str(parameters.path)).expanduser()
    folder = folder if folder.is_dir() else get_dataset_path(parameters.path)
    folder = folder / "data" if (folder / "data").is_dir() else folder
    if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(folder).keys():
        raise UsageError(
            f"{name} does not store its spaces, so Minari would run the code that it names to find "
            "them. If you trust it, load it with Minari yourself and write it again."
        )
    if (file := folder / "main_data.hdf5").exists():
        sizes_in(file)
    whole = MinariDataset(folder)
    if parameters.episodes is None:
        return whole
    return MinariDataset(whole.storage, parameters.picked(len(whole)))


def _read(dataset: Any, name: str, parameters: DatasetParameters) -> Episodes:
    space, keys = dataset.observation_space, parameters.observation_keys
    entries = {entry_name(x.path): x for x in leaves(space).values()}
    others = [entry for entry in entries if keys and entry not in keys and entry != ACTION_MASK]
    actions = leaves(dataset.action_space)
    row = [*(x for entry, x in entries.items() if entry not in others), *actions.values()]
    width = sum(math.prod(x.shape) * np.dtype(x.space.dtype).itemsize for x in row)

    def groups() -> Iterator[tuple[str, Group]]:
        for episode in filter(len, dataset.iterate_episodes()):
            found = dict(_flat(episode.infos or {}, "infos/"))
            for entry, x in entries.items():
                found[f"observations/{entry}"] = pick(episode.observations, x.path)
            for x in actions.values():
                found[entry_name(("actions", *x.path))] = pick(episode.actions, x.path)
            for key in ("rewards", "terminations", "truncations"):
                found[key] = getattr(episode, key)
            if (masks := found.get(f"infos/{ACTION_MASK}")) is not None:
                # If only steps gave masks, every action is allowed after the reset.
                first = np.ones_like(masks[: len(episode) + 1 - len(masks)][:1])
                found[f"observations/{_MASKS}"] = np.concatenate([first, masks])
            group = {key: Stored(0, partial(found.get, key)) for key in found}
            yield f"episode {episode.id}", group

    episodes = read_groups(name, groups, parameters, dataset.total_steps * width)
    masks = episodes.observations.pop(_MASKS, None)
    for entry, values in episodes.observations.items() if dataset.storage.jpeg_encoding else ():
        _refuse_blurred_codes(name, entry, entries[entry].space, values)
    taken = {key: pick(episodes.actions, tuple(map(str, x.path))) for key, x in actions.items()}
    return replace(
        episodes,
        layout="Minari",
        actions=join(dataset.action_space, taken),
        observation_space=readable_space(space, 1, others) if others else space,
        action_space=dataset.action_space,
        masks=masks,
        recorded_in=[x for x in (dataset.env_spec, dataset._eval_env_spec) if x],
    )


def _refuse_blurred_codes(name: str, entry: str, space: Any, values: np.ndarray) -> None:
    from minari.dataset.minari_storage import is_image_space

    some = values[:: math.ceil(len(values) / 100)]
    if is_image_space(space) and 0 < np.quantile(some, 0.999) < _LARGEST_CODE:
        raise UsageError(
            f"{name} stores {entry!r} as JPEG, but its bytes are small codes and no image, so JPEG "
            "has changed them. Record it again with Minari's jpeg_encoding=False."
        )


def _flat(infos: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in infos.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value
