"""TensorFlow Serving's layout: a policy folder holds one numbered folder per export."""

import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from tf_hrl.core.errors import UsageError

MODEL_FILE = "saved_model.pb"
POLICY_FOLDER = "policy"

_PLAIN = re.compile(r"[\w./ -]+", re.ASCII)


def list_versions(policy_dir: str | Path) -> dict[int, Path]:
    """The version folders by number, oldest first."""
    policy_dir = Path(policy_dir)
    if not policy_dir.is_dir():
        return {}
    folders = (path for path in policy_dir.iterdir() if path.name.isdecimal() and path.is_dir())
    return dict(sorted((int(folder.name), folder) for folder in folders))


def latest_version(policy_dir: str | Path) -> Path | None:
    """The version folder with the highest number, if there is any."""
    return next(reversed(list_versions(policy_dir).values()), None)


def find_policy_dir(path: str | Path) -> Path:
    """The folder of versions, given that folder or a run folder."""
    path = Path(path).expanduser()
    if not path.is_dir():
        raise UsageError(f"{path} is not a folder. Give a run folder or its policy folder.")
    beside = [x for x in list_versions(path).values() if (x / MODEL_FILE).exists()]
    if beside and list_versions(path / POLICY_FOLDER):
        raise UsageError(
            f"{path} holds exports both in {path / POLICY_FOLDER} and beside it, such as "
            f"{beside[-1]}. Give the one that you mean."
        )
    for candidate in (path / POLICY_FOLDER, path):
        if list_versions(candidate):
            return candidate
    if (path / MODEL_FILE).exists():
        raise UsageError(
            f"{path} is one version. Give the folder that holds the numbered versions."
        )
    raise UsageError(
        f"{path} holds no exported policy (such as {POLICY_FOLDER}/1/{MODEL_FILE}). "
        "Let training finish, or run `tf-hrl export` on the run folder."
    )


def find_version(path: str | Path) -> Path:
    """A version folder itself, or the latest version of a policy folder or a run folder."""
    path = Path(path).expanduser()
    if (path / MODEL_FILE).exists():
        return path
    versions = list_versions(find_policy_dir(path))
    return versions[max(versions)]


@contextmanager
def staging_folder(policy_dir: Path) -> Iterator[Path]:
    """An empty folder that no server takes for a version. It is removed unless published."""
    staging = policy_dir / f".staging-{uuid.uuid4().hex}"
    try:
        policy_dir.mkdir(parents=True, exist_ok=True)
        for other in policy_dir.glob(".staging-" + "[0-9a-f]" * 32):
            with suppress(filelock.Timeout), _removing(other):
                pass  # Its lock is free, so its export was killed.
    except OSError as error:
        raise UsageError(f"Cannot export to {policy_dir}: {error.strerror}.") from None
    with _removing(staging):
        staging.mkdir()
        yield staging


@contextmanager
def _removing(staging: Path) -> Iterator[None]:
    """Holds a staging folder's lock, and then removes both."""
    lock = staging.with_suffix(".lock")
    with filelock.FileLock(lock, timeout=0):
        try:
            yield
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            with suppress(OSError):  # Windows keeps a file that is open.
                lock.unlink()


def publish(staging: Path) -> Path:
    """Makes a filled staging folder the next version, in one rename."""
    number = max(list_versions(staging.parent), default=0)
    while True:
        number += 1
        version = staging.with_name(str(number))
        try:
            return staging.rename(version)
        except OSError:
            # A concurrent export may have taken the number; anything else is a real failure.
            if not version.exists():
                raise


@contextmanager
def plainly_named(folder: Path) -> Iterator[str]:
    """A path from which TensorFlow can read `folder`. It takes `run[1]` for a pattern."""
    if _PLAIN.fullmatch(str(folder)):
        yield str(folder)
        return
    with tempfile.TemporaryDirectory() as scratch:
        alias = Path(scratch, "model")
        try:
            alias.symlink_to(folder.absolute(), target_is_directory=True)
        except OSError:  # Windows lets few users make links.
            shutil.copytree(folder, alias)
        yield str(alias)
