"""TensorFlow Serving's layout: a policy folder holds one numbered folder per export."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tf_hrl.core.errors import UsageError

MODEL_FILE = "saved_model.pb"
POLICY_FOLDER = "policy"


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
        staging.mkdir(parents=True)
    except OSError as error:
        raise UsageError(f"Cannot export to {policy_dir}: {error.strerror}.") from None
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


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
