"""What a run folder already holds: whether to go on from it, and how to keep it from harm."""

import contextlib
import itertools
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tf_hrl.core.errors import UsageError
from tf_hrl.runs.checkpoints import Checkpoint, Checkpoints
from tf_hrl.runs.folder import RunFolder
from tf_hrl.serving.versions import latest_version

_LOG = logging.getLogger(__name__)
Fingerprint = list[tuple[str, int, int]]


class Stored(NamedTuple):
    """What a folder holds to go on from."""

    folder: RunFolder
    record: dict[str, Any]
    checkpoint: Checkpoint
    fingerprint: Fingerprint

    @property
    def is_finished(self) -> bool:
        """Whether the run got to its end, and has not moved since."""
        if not (self.checkpoint.finished and self.record.get("finished")):
            return False
        return self.record["env_steps"] == self.checkpoint.env_steps


def find_stored(folder: RunFolder) -> Stored | None:
    """The folder's last whole checkpoint, or None if nothing was ever saved there."""
    if not holds_a_run(folder):
        return None
    as_read, record = fingerprint(folder), folder.read_record()
    checkpoint, damaged = Checkpoints(folder.checkpoints).last_whole()
    if checkpoint is None:
        raise UsageError(_why_it_cannot_go_on(folder, bool(damaged)))
    for path in damaged:
        _LOG.warning("The checkpoint %s is damaged, and is passed over.", path)
    return Stored(folder, record, checkpoint, as_read)


def holds_a_run(folder: RunFolder) -> bool:
    """Whether a run has saved anything here. One that stopped before then has nothing to lose."""
    if not folder.record.exists():
        return False
    saved = Checkpoints(folder.checkpoints).files() or latest_version(folder.policy)
    return bool(saved or folder.read_record().get("env_steps") or _replaced_runs(folder))


def fingerprint(folder: RunFolder) -> Fingerprint:
    """Changes whenever a run is written here, and not with the user's own files."""
    found = []
    for path in (folder.record, *Checkpoints(folder.checkpoints).files()):
        with contextlib.suppress(FileNotFoundError):  # The run may be training.
            status = path.stat()
            found.append((path.name, status.st_mtime_ns, status.st_size))
    return found


@contextlib.contextmanager
def replacing_run(folder: RunFolder) -> Iterator[None]:
    """Moves the run into `replaced/N`, and back again unless the block has written another.

    Its exports stay, so that versions go on counting up.
    """
    numbered = (folder.root / "replaced" / str(number) for number in itertools.count(1))
    aside = next(path for path in numbered if not path.exists())
    parts = [folder.checkpoints, folder.config, folder.metrics, folder.tensorboard, folder.videos]
    parts.append(folder.root / "report")
    aside.mkdir(parents=True)
    with contextlib.ExitStack() as undo:
        undo.callback(_remove_scaffold, aside)
        # Copied, since the record marks this folder as a run, and a model may read these sources.
        for path in filter(Path.exists, (folder.record, folder.sources)):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, aside / path.name)
            undo.callback(_put_back, aside / path.name, path)
        for path in parts:
            if path.exists():
                path.rename(aside / path.name)
            undo.callback(_put_back, aside / path.name, path)
        yield
        undo.pop_all()
    _LOG.warning("%s held another run, which is now in %s.", folder.root, aside)


def _put_back(kept: Path, path: Path) -> None:
    """Only removes and renames, which a full disk allows."""
    if path.is_dir():
        shutil.rmtree(path)
    if kept.exists():
        kept.replace(path)
    else:
        path.unlink(missing_ok=True)


def _remove_scaffold(aside: Path) -> None:
    """Removes `replaced/N`, and `replaced` itself, if they are empty."""
    with contextlib.suppress(OSError):
        aside.rmdir()
        aside.parent.rmdir()


def _replaced_runs(folder: RunFolder) -> list[Path]:
    return sorted(path.parent for path in folder.root.glob("replaced/*/checkpoints"))


def _why_it_cannot_go_on(folder: RunFolder, are_damaged: bool) -> str:
    message = (
        f"The checkpoints in {folder.checkpoints} are all {'damaged' if are_damaged else 'gone'}, "
        "so the run cannot go on, and it is left as it is. Choose another root_dir for a new run."
    )
    if Checkpoints(folder.checkpoints).weights_path.exists():
        message += " That run can start from the weights here, with load_level and frozen = False."
    if replaced := ", ".join(map(str, _replaced_runs(folder))):
        message += f" What the folder held earlier is in {replaced}."
    return message
