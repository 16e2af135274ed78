"""Checkpoints on disk: zip files of NumPy arrays and one JSON header, each with a CRC-32."""

import dataclasses
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.runs.files import PARTIAL_SUFFIX, replacing
from tf_hrl.runs.folder import FORMAT_VERSION, refuse_newer_format

KEPT = 3
_HEADER = "header.json"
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
    header = {"format_version": FORMAT_VERSION} | vars(checkpoint)
    header |= {group: list(getattr(checkpoint, group)) for group in _GROUPS}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_HEADER, json.dumps(header))
        for group in _GROUPS:
            for name, array in getattr(checkpoint, group).items():
                with archive.open(f"{group}/{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_checkpoint(path: Path, with_state: bool = True) -> Checkpoint:
    """Reads a checkpoint. The state, which holds the replay, can be left on the disk."""
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read(_HEADER))
            refuse_newer_format(header.pop("format_version"), path)
            for group in _GROUPS:
                names = header[group] if with_state or group != "state" else []
                header[group] = {name: _read_array(archive, f"{group}/{name}") for name in names}
    except (UsageError, PermissionError):
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError, RuntimeError):
        raise DamagedCheckpointError(f"The checkpoint {path} is damaged.") from None
    return Checkpoint(**header)


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        while member.read(
            1 << 20
        ):  # The checksum is tested at the end, before NumPy trusts a byte.
            pass
    with archive.open(f"{name}.npy") as member:
        return np.lib.format.read_array(member, allow_pickle=False)


class Checkpoints:
    """A run's `checkpoints/`: the last few checkpoints, and its latest weights without a state."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.weights_path = folder / "weights.npz"

    def paths(self) -> dict[int, Path]:
        """The checkpoints by their step, newest first."""
        matches = (re.fullmatch(r"step_(\d+)\.npz", path.name) for path in self.folder.glob("*"))
        steps = {int(match[1]): self.folder / match[0] for match in matches if match}
        return dict(sorted(steps.items(), reverse=True))

    def save(self, checkpoint: Checkpoint) -> None:
        write_checkpoint(self.folder / f"step_{checkpoint.env_steps:012d}.npz", checkpoint)
        self.save_weights(checkpoint)
        for path in [*list(self.paths().values())[KEPT:], *self.folder.glob(f"*{PARTIAL_SUFFIX}")]:
            path.unlink()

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
