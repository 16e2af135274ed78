"""The run folder: its layout, its record `run.json`, and its lock."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from tf_hrl.core.errors import UsageError
from tf_hrl.runs.files import PARTIAL_SUFFIX, write_text

FORMAT_VERSION = 3


def refuse_newer_format(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {version}, which is newer than this tf_hrl reads "
            f"({FORMAT_VERSION}). Upgrade tf_hrl to open it."
        )


class RunFolder:
    """The paths of one run. Making one touches nothing."""

    def __init__(self, root: str | Path):
        self.root = Path(os.path.expanduser(root))
        if str(self.root).startswith("~"):  # no user's home, so others must not take it for one
            self.root = self.root.absolute()
        self.record = self.root / "run.json"
        self.config = self.root / "config.gin"
        self.metrics = self.root / "metrics.jsonl"
        self.tensorboard = self.root / "tensorboard"
        self.checkpoints = self.root / "checkpoints"
        self.policy = self.root / "policy"
        self.videos = self.root / "videos"
        self.sources = self.root / "sources"
        self._lock = self.root / ".lock"

    def existing_config(self) -> Path:
        """Returns `config`, or refuses a folder that is no run."""
        self.read_record()
        if not self.config.is_file():
            raise UsageError(f"{self.config} is missing. Restore it, or choose another root_dir.")
        return self.config

    def read_record(self) -> dict[str, Any]:
        """The contents of `run.json`. Refuses a folder that is no run of a format we read."""
        if not self.record.is_file():
            problem = "it has no run.json" if self.root.is_dir() else "there is no such folder"
            raise UsageError(f"{self.root} is not a run: {problem}. Give the root_dir of a run.")
        try:
            record = json.loads(self.record.read_bytes())
        except ValueError:
            record = None
        if not isinstance(record, dict) or not (
            isinstance(record.get("format_version"), int)
            and isinstance(record.get("inputs", {}), dict)
        ):
            raise UsageError(
                f"{self.record} is damaged, or tf_hrl did not write it. Restore it, or choose "
                "another root_dir."
            )
        refuse_newer_format(record["format_version"], self.record)
        return record

    def write_record(self, record: dict[str, Any]) -> None:
        """Writes `run.json` in today's format, so config.gin must not be in an older one."""
        record = record | {"format_version": FORMAT_VERSION}
        write_text(self.record, json.dumps(record, indent=2) + "\n")

    @contextlib.contextmanager
    def claimed(self) -> Iterator[dict[str, Any]]:
        """Locks the folder for training and yields its record, which is empty for a new run.

        A folder that was made for the claim is removed again unless a run was begun in it.
        """
        self.refuse_foreign()
        missing = [path for path in (self.root, *self.root.parents) if not path.exists()]
        lock = filelock.FileLock(self._lock, blocking=False)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(
                f"Another process is already training in {self.root}. Wait for it, stop it, or "
                "choose another root_dir."
            ) from None
        except OSError as error:
            raise UsageError(
                f"Cannot write to {self.root}: {error.strerror}. Choose another root_dir."
            ) from None
        try:
            yield self.read_record() if self.record.exists() else {}
        finally:
            lock.release()
            if not self.record.exists():
                with contextlib.suppress(OSError):
                    self._lock.unlink(missing_ok=True)
                    for path in missing:
                        path.rmdir()

    def refuse_foreign(self) -> None:
        """Refuses a path that is not new, an empty folder, or a run of a format we read."""
        if self.record.exists():
            self.read_record()
        elif self.root.is_dir():
            ours = (self._lock.name, self.record.name + PARTIAL_SUFFIX)
            if others := sorted(path.name for path in self.root.iterdir() if path.name not in ours):
                raise UsageError(
                    f"{self.root} is not empty and holds no run (it has {others[0]}, and no "
                    "run.json), so it is left alone. Choose a new or empty root_dir."
                )
        elif self.root.exists():
            raise UsageError(f"{self.root} is a file. Choose a new or empty folder as root_dir.")
