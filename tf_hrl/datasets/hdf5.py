"""HDF5 files in the layouts of D4RL and robomimic. No other file is ever opened."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py

from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.arrays import Group, Stored, explaining, in_natural_order, under
from tf_hrl.datasets.episodes import Episodes
from tf_hrl.datasets.layouts import read_groups, read_table
from tf_hrl.datasets.parameters import DatasetParameters

_AGAIN = "If it was downloaded, check that all of it came."


def read_hdf5(path: Path, parameters: DatasetParameters) -> Episodes:
    """Reads the arrays at the top as one table, or else each group in 'data' as an episode."""

    def read(key: str) -> Any:
        with explaining(f"{key!r} in {path}", _AGAIN), h5py.File(path, "r") as file:
            return file[key][()]

    name, sizes = f"The dataset {path}", sizes_in(path)
    table = {key: Stored(size, partial(read, key)) for key, size in sizes.items()}
    demos = defaultdict[str, Group](dict)
    for key, stored in table.items():
        if len(parts := key.split("/", 2)) == 3 and parts[0] == "data":
            demos[parts[1]][parts[2]] = stored
    if under("actions", table) or not demos:
        return replace(read_table(name, lambda: table, parameters), layout="HDF5, as D4RL's")
    labels = in_natural_order(list(demos))
    if "states" in demos[labels[0]] and not under("obs", demos[labels[0]]):
        raise UsageError(
            f"{name} has the simulator's states, and no observations. Add them with robomimic's "
            "dataset_states_to_obs.py."
        )

    def groups() -> Iterator[tuple[str, Group]]:
        return ((labels[i], demos[labels[i]]) for i in parameters.picked(len(labels)))

    return replace(read_groups(name, groups, parameters), layout="HDF5, as robomimic's")


def sizes_in(path: Path) -> dict[str, int]:
    """The bytes of each array. Refuses a file that refers to another, in any way."""

    def refusal(key: str) -> UsageError:
        return UsageError(
            f"The dataset {path} takes {key!r} from another file, and no other file is read for a "
            "dataset. If you trust it, copy those values into the dataset itself."
        )

    with explaining(f"the dataset {path} as HDF5", _AGAIN), h5py.File(path, "r") as file:
        keys, sizes = list[str](), {}
        file.visit_links(keys.append)
        for key in keys:  # All of them first, since a soft link may lead through an external one.
            if isinstance(file.get(key, getlink=True), h5py.ExternalLink):
                raise refusal(key)
        for key in keys:
            if isinstance(array := file.get(key), h5py.Dataset):
                if array.is_virtual or array.external:
                    raise refusal(key)
                sizes[key] = int(array.nbytes) if array.shape else 0
    return sizes
