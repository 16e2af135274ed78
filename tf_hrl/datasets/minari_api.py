"""Minari's datasets, through its own API. Nothing is downloaded, and no environment is made."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, entry_name, leaf_of, leaves, pick
from tf_hrl.datasets.episodes import Episodes, Info, check_size, infos_by_row, numbers

_OTHER_FOLDERS = {
    "meta/info.json": "a LeRobot dataset",
    "*.tfrecord*": "an RLDS dataset",
    "*.npz": "a folder of .npz files",
}
_LARGEST_CODE = 32  # JPEG moves bytes by a few levels, which turns one such code into another.


def read_minari(folder_or_id: str) -> Episodes:
    """Reads the episodes of a dataset's folder, or of an id in Minari's own store."""
    name, folder = f"The dataset {folder_or_id}", Path(folder_or_id).expanduser()
    for pattern, kind in _OTHER_FOLDERS.items():
        if any(folder.glob(pattern)) and not any(folder.glob("**/metadata.json")):
            raise UsageError(
                f"{name} is {kind}, which tf_hrl does not read. Join its episodes in one .npz "
                "file, with 'observations', 'actions', 'rewards', 'terminals' and 'timeouts'."
            )
    try:
        return _read(_open(folder_or_id, name), name)
    except UsageError:
        raise
    except ImportError as error:
        raise UsageError(
            f"{name} is no .npz file, and reading it with Minari needs something that is missing: "
            f"{error}. Check the path, or install the extra tf_hrl[minari]."
        ) from None
    except Exception as error:  # Minari and its storage formats each raise their own.
        raise UsageError(
            f"{name} is no .npz file, and Minari cannot read it: {str(error).rstrip('.')}. Check "
            "the path or the id; `minari download ID` fetches a published one."
        ) from None


def _open(folder_or_id: str, name: str) -> Any:
    from minari import MinariDataset
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage.datasets_root_dir import get_dataset_path

    folder = Path(folder_or_id).expanduser()
    folder = folder if folder.is_dir() else get_dataset_path(folder_or_id)
    folder = folder / "data" if (folder / "data").is_dir() else folder
    if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(folder).keys():
        raise UsageError(
            f"{name} does not store its spaces, so Minari would run the code that it names to find "
            "them. If you trust it, load it with Minari yourself and write it again."
        )
    return MinariDataset(folder)


def _read(dataset: Any, name: str) -> Episodes:
    entries = {entry_name(x.path): x for x in leaves(dataset.observation_space).values()}
    row = [*entries.values(), leaf_of(dataset.action_space)]
    width = sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in row)
    check_size(name, dataset.total_steps * width)
    ids, terminated, arrays = [], [], []
    for episode in filter(len, dataset.iterate_episodes()):
        found = {f"observations/{x}": pick(episode.observations, entries[x].path) for x in entries}
        found |= {"actions": episode.actions, "rewards": episode.rewards}
        if (masks := (episode.infos or {}).get(ACTION_MASK)) is not None:
            # If only steps gave masks, every action is allowed after the reset.
            first = np.ones_like(masks[: len(episode) + 1 - len(masks)][:1])
            found[ACTION_MASK] = np.concatenate([first, masks])
        where = f"episode {episode.id}, row {{}}".format
        own = {key: numbers(x, key, name[4:], where) for key, x in found.items()}
        for key, x in own.items():
            if len(x) != (wanted := len(episode) + (key not in ("actions", "rewards"))):
                raise UsageError(
                    f"{name} has {len(x)} rows of {key!r} in episode {episode.id}, which needs "
                    f"{wanted}. Write that episode again."
                )
        ids.append(episode.id)
        terminated.append(bool(episode.terminations[-1]))
        arrays.append(own)
    if not arrays:
        raise UsageError(f"{name} has no steps. Record some episodes first.")
    shared = set.intersection(*map(set, arrays))
    joined = {key: np.concatenate([own[key] for own in arrays]) for key in shared}
    observations = {entry: joined[f"observations/{entry}"] for entry in entries}
    for entry, leaf in entries.items() if dataset.storage.jpeg_encoding else ():
        _refuse_blurred_codes(name, entry, leaf.space, observations[entry])
    lengths = np.array([len(own["actions"]) for own in arrays])
    firsts = np.cumsum(lengths) - lengths

    def where_is(step: int) -> str:
        index = np.searchsorted(firsts, step, "right") - 1
        return f"episode {ids[index]}, row {step - firsts[index]}"

    return Episodes(
        name,
        observations,
        joined["actions"],
        joined["rewards"].astype(float),
        lengths,
        np.array(terminated),
        dataset.observation_space,
        dataset.action_space,
        where_is,
        partial(_infos, dataset),
        joined.get(ACTION_MASK),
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


def _infos(dataset: Any) -> Iterator[Info]:
    for episode in filter(len, dataset.iterate_episodes()):
        # The first row may be that of the reset.
        arrays = {key: x[-len(episode) :] for key, x in _flat(episode.infos or {})}
        yield from infos_by_row({key: x for key, x in arrays.items() if len(x) == len(episode)})


def _flat(infos: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in infos.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}/")
        elif np.ndim(value):
            yield prefix + key, value
