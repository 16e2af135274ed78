"""NumPy archives: one table, as D4RL and OGBench have it, or a folder. Nothing is unpickled."""

import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from tf_hrl.datasets.arrays import Group, Stored, explaining, in_natural_order
from tf_hrl.datasets.episodes import Episodes
from tf_hrl.datasets.layouts import read_groups, read_table
from tf_hrl.datasets.parameters import DatasetParameters

IN_FOLDER = "[!.]*.npz"  # macOS leaves hidden twins

_AS_SAVED = "Save it with numpy.savez, as arrays of numbers."
_DEFAULTS = DatasetParameters()


def read_npz(path: Path, parameters: DatasetParameters = _DEFAULTS) -> Episodes:
    """Reads the episodes of one file."""
    episodes = read_table(f"The dataset {path}", partial(_members, path), parameters)
    return replace(episodes, layout="an .npz file with a row for each step")


def read_npz_folder(folder: Path, parameters: DatasetParameters) -> Episodes:
    """Reads one episode from each file, in the order of their names."""
    files = in_natural_order(list(folder.glob(IN_FOLDER)))

    def groups() -> Iterator[tuple[str, Group]]:
        for index in parameters.picked(len(files)):
            yield files[index].name, _from_time_steps(_members(files[index]))

    episodes = read_groups(f"The dataset {folder}", groups, parameters, may_play_on=False)
    return replace(episodes, layout="a folder with an .npz file for each episode")


def write_npz(file: IO[bytes], steps: Mapping[str, Any], is_nested: bool) -> None:
    """Writes D4RL's layout. In `steps`, the two observations are dicts of their entries."""
    arrays: dict[str, Any] = {}
    for key, value in steps.items():
        if isinstance(value, Mapping):
            arrays |= {f"{key}/{entry}" if is_nested else key: x for entry, x in value.items()}
        else:
            arrays[key] = value
    np.savez_compressed(file, **arrays)


def _members(path: Path) -> Group:
    def read(key: str, member: zipfile.ZipInfo) -> np.ndarray:
        with (
            explaining(f"{key!r} in {path}", _AS_SAVED),
            zipfile.ZipFile(path) as archive,
            archive.open(member) as file,
        ):
            return np.lib.format.read_array(file, allow_pickle=False)

    with (
        explaining(f"the dataset {path} as an .npz file", _AS_SAVED),
        zipfile.ZipFile(path) as file,
    ):
        members = {x.filename.removesuffix(".npy"): x for x in file.infolist()}
    return {key: Stored(x.file_size, partial(read, key, x)) for key, x in members.items()}


def _from_time_steps(group: Group) -> Group:
    """In ExORL's files, a row holds the action that led to it, and the first row has a dummy."""
    if not {"observation", "action", "reward", "discount"} <= group.keys():
        return group

    def later(key: str) -> Stored:
        return Stored(group[key].size, lambda: np.atleast_1d(group[key].read())[1:])

    masks = Stored(group["discount"].size, lambda: later("discount").read() != 0)
    steps = {"actions": later("action"), "rewards": later("reward"), "masks": masks}
    return {"observations": group["observation"], **steps}
