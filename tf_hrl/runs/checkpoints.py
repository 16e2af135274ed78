"""Checkpoints on disk: zip files of NumPy arrays and one JSON header, each with a CRC-32."""

import contextlib
import dataclasses
import itertools
import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import SavedArrays, from_json, to_json
from tf_hrl.runs.files import PARTIAL_SUFFIX, replacing
from tf_hrl.runs.folder import FORMAT_VERSION, refuse_newer_format
from tf_hrl.runs.migrations import OlderArrays

KEPT = 3
_HEADER = "header.json"
_MAPPED_FROM_BYTES = 1 << 24
_GROUPS = ("state", "weights", "best_weights")
Arrays = dict[str, np.ndarray]


class DamagedCheckpointError(UsageError):
    """A checkpoint is cut short, or fails its checksums."""


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on from one step."""

    env_steps: int
    state: Arrays
    weights: Arrays
    best_weights: Arrays
    best_line: dict[str, Any] | None
    """The evaluation that `best_weights` got."""
    metrics: list[str]
    """The lines of metrics.jsonl so far."""
    wall_seconds: float
    seconds: dict[str, float]
    finished: bool


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    groups = {group: SavedArrays.of(getattr(checkpoint, group)) for group in _GROUPS}
    header = {name: value for name, value in vars(checkpoint).items() if name not in _GROUPS}
    header["manifest"] = {group: _manifest(arrays) for group, arrays in groups.items()}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_HEADER, json.dumps({"format_version": FORMAT_VERSION} | header))
        for group, arrays in groups.items():
            for name, array in arrays.items():
                with archive.open(f"{group}/{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_checkpoint(path: Path, with_state: bool = True) -> Checkpoint:
    """Reads a checkpoint. The state, which holds the replay, can be left on the disk."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER))
            refuse_newer_format(header["format_version"], path)
            for group in _GROUPS:
                wanted = with_state or group != "state"
                header[group] = _read_group(archive, header, group) if wanted else {}
            fields = {field.name: header[field.name] for field in dataclasses.fields(Checkpoint)}
    except (UsageError, PermissionError):
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError, RuntimeError):
        raise DamagedCheckpointError(f"The checkpoint {path} is damaged.") from None
    return Checkpoint(**fields)


def read_state(path: Path, names: Collection[str]) -> SavedArrays:
    """Those of `names` that a checkpoint's state has. Format 1, with no manifest, gives none."""
    with zipfile.ZipFile(path) as archive:
        manifest = json.loads(archive.read(_HEADER)).get("manifest", {}).get("state", {})
        entries = {name: entry for name, entry in manifest.items() if name in names}
        return SavedArrays(
            {name: _read_array(archive, f"state/{name}.npy") for name in entries},
            {name: from_json(x["columns"]) for name, x in entries.items() if "columns" in x},
        )


def _manifest(arrays: SavedArrays) -> dict[str, dict[str, Any]]:
    manifest: dict[str, dict[str, Any]] = {
        name: {"shape": np.shape(array), "dtype": np.asarray(array).dtype.name}
        for name, array in arrays.items()
    }
    for name, columns in arrays.columns.items():
        manifest[name]["columns"] = to_json(columns)
    return manifest


def _read_group(archive: zipfile.ZipFile, header: dict[str, Any], group: str) -> Arrays:
    version = header["format_version"]
    entries = header["manifest"][group] if version > 1 else {name: {} for name in header[group]}
    arrays = {name: _read_array(archive, f"{group}/{name}.npy") for name in entries}
    columns = {name: from_json(x["columns"]) for name, x in entries.items() if "columns" in x}
    if version < FORMAT_VERSION:
        return OlderArrays(arrays, columns, version)
    saved = SavedArrays(arrays, columns)
    if json.loads(json.dumps(_manifest(saved))) != entries:
        raise ValueError("The arrays are not those of the manifest.")
    return saved.to_flat() if group == "state" else saved


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        while member.read(1 << 20):  # to test the checksum before NumPy trusts a byte
            pass
    info = archive.getinfo(name)
    with archive.open(name) as member:
        if info.compress_size < _MAPPED_FROM_BYTES or info.compress_type != zipfile.ZIP_STORED:
            return np.lib.format.read_array(member, allow_pickle=False)
        # Mapped, so that a replay on its way into its variable takes no memory of its own.
        file: Any = archive.fp
        start = file.tell()
        np.lib.format.read_magic(member)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.hasobject:
            raise ValueError("Objects are never read.")
        return np.memmap(file, dtype, "c", start + member.tell(), shape, "F" if is_fortran else "C")


def _unused(path: Path) -> Path:
    numbered = (path.with_name(f"{path.name}{number or ''}") for number in itertools.count())
    return next(each for each in numbered if not each.exists())


class Checkpoints:
    """A run's `checkpoints/`: the last few checkpoints, and its latest weights without a state."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.weights_path = folder / "weights.npz"

    def paths(self) -> dict[int, Path]:
        """The checkpoints by their step, newest first."""
        matches = (
            re.fullmatch(r"step_(\d{12,})\.npz", path.name) for path in self.folder.glob("*")
        )
        steps = {int(match[1]): self.folder / match[0] for match in matches if match}
        return dict(sorted(steps.items(), reverse=True))

    def files(self) -> list[Path]:
        """Every file that holds the run's weights, without any that the user has put here."""
        return [*self.paths().values(), *filter(Path.exists, [self.weights_path])]

    def set_aside_after(self, env_steps: int) -> None:
        """Keeps what a run that goes on from this step would write over or discard.

        Later checkpoints are those that could not be read, and the weights may be as late as they.
        """
        for step, path in self.paths().items():
            if step > env_steps:
                path.rename(_unused(path.with_suffix(".damaged")))
        with contextlib.suppress(DamagedCheckpointError):
            if (step := read_checkpoint(self.weights_path, with_state=False).env_steps) > env_steps:
                kept = self.folder / f"weights_{step:012d}.npz"
                if not kept.exists():
                    shutil.copy(self.weights_path, kept)

    def save(self, checkpoint: Checkpoint) -> Path:
        saved = self.folder / f"step_{checkpoint.env_steps:012d}.npz"
        write_checkpoint(saved, checkpoint)
        self.save_weights(checkpoint)
        half_written = self.folder.glob(f"step_*.npz{PARTIAL_SUFFIX}")
        for path in [*list(self.paths().values())[KEPT:], *half_written]:
            path.unlink()
        return saved

    def save_weights(self, checkpoint: Checkpoint) -> None:
        write_checkpoint(self.weights_path, dataclasses.replace(checkpoint, state={}, metrics=[]))

    def last_whole(self) -> tuple[Checkpoint | None, list[Path]]:
        """The newest checkpoint that can be read, and the damaged ones that are newer."""
        damaged: list[Path] = []
        for path in self.paths().values():
            try:
                return read_checkpoint(path), damaged
            except DamagedCheckpointError:
                damaged.append(path)
        return None, damaged

    def latest_weights(self) -> Path:
        """The file with the best and the last weights so far."""
        for path in (self.weights_path, *self.paths().values()):
            if path.exists():
                return path
        raise UsageError(f"{self.folder} has no checkpoint yet. Train the run first.")

    def weights(self, which: str | int) -> tuple[Arrays, int]:
        """The weights of "best", "last" or a step, and the step that they are from."""
        paths = self.paths()
        path: Path | None
        if which in ("best", "last"):
            path = self.latest_weights()
        elif not isinstance(which, int) or (path := paths.get(which)) is None:
            choices = ", ".join(["best", "last", *map(str, paths)])
            raise UsageError(f"{self.folder} has no checkpoint {which}. Choose from {choices}.")
        try:
            checkpoint = read_checkpoint(path, with_state=False)
        except DamagedCheckpointError as error:
            others = ", ".join(str(step) for step, other in paths.items() if other != path)
            raise UsageError(f"{error} Other checkpoints, by step: {others or 'none'}.") from None
        if which == "best" and checkpoint.best_line:
            return checkpoint.best_weights, checkpoint.best_line["env_steps"]
        return checkpoint.weights, checkpoint.env_steps
