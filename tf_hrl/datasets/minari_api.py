"""Minari's datasets, through its own API. Nothing is downloaded."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import entry_name, leaf_of, leaves, pick
from tf_hrl.datasets.episodes import Episodes, check_size, numbers


def read_minari(folder_or_id: str) -> Episodes:
    """The episodes of a dataset's folder, or of an id in Minari's own store."""
    name = f"The dataset {folder_or_id}"
    try:
        return _read(_open(folder_or_id), name)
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


def _open(folder_or_id: str) -> Any:
    import minari

    folder = Path(folder_or_id).expanduser()
    if not folder.is_dir():
        return minari.load_dataset(folder_or_id, download=False)
    return minari.MinariDataset(folder / "data" if (folder / "data").is_dir() else folder)


def _read(dataset: Any, name: str) -> Episodes:
    entries = {entry_name(x.path): x for x in leaves(dataset.observation_space).values()}
    row = [*entries.values(), leaf_of(dataset.action_space)]
    width = sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in row)
    check_size(name, dataset.total_steps * width)
    ids, terminated, arrays = [], [], []
    for episode in filter(len, dataset.iterate_episodes()):
        found = {f"observations/{x}": pick(episode.observations, entries[x].path) for x in entries}
        found |= {"actions": episode.actions, "rewards": episode.rewards}
        where = f"episode {episode.id}, row {{}}".format
        own = {key: numbers(x, f"{key!r} in {name[4:]}", where) for key, x in found.items()}
        for key, x in own.items():
            if len(x) != (wanted := len(episode) + key.startswith("observations")):
                raise UsageError(
                    f"{name} has {len(x)} rows of {key!r} in episode {episode.id}, which needs "
                    f"{wanted}. Write that episode again."
                )
        ids.append(episode.id)
        terminated.append(bool(episode.terminations[-1]))
        arrays.append(own)
    if not arrays:
        raise UsageError(f"{name} has no steps. Record some episodes first.")
    joined = {key: np.concatenate([own[key] for own in arrays]) for key in arrays[0]}
    lengths = np.array([len(own["actions"]) for own in arrays])
    firsts = np.cumsum(lengths) - lengths

    def where_is(step: int) -> str:
        index = np.searchsorted(firsts, step, "right") - 1
        return f"episode {ids[index]}, row {step - firsts[index]}"

    return Episodes(
        name,
        {entry: joined[f"observations/{entry}"] for entry in entries},
        joined["actions"],
        joined["rewards"].astype(np.float32),
        lengths,
        np.array(terminated),
        dataset.observation_space,
        dataset.action_space,
        where_is,
    )
