"""The versions that a server offers, kept in step with a policy folder."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tf_hrl.core.errors import UsageError
from tf_hrl.serving.model import Model
from tf_hrl.serving.versions import list_versions

logger = logging.getLogger(__name__)

Fingerprint = frozenset[tuple[Path, int, int]]


@dataclass(frozen=True)
class Version:
    """A version folder as it was last read: a model, or the reason why there is none."""

    fingerprint: Fingerprint
    model: Model | None
    error: str = ""


class Catalog:
    """The newest `keep` versions that load, and the broken ones newer than the oldest of them.

    `versions` is replaced as a whole and never changed, so requests read it without a lock. A
    request that is under way holds on to its model, which is freed after the last one.
    """

    def __init__(self, policy_dir: Path, keep: int) -> None:
        self.versions: dict[int, Version] = {}
        self._policy_dir = policy_dir
        self._keep = keep
        self.refresh()
        if not self.models():
            errors = [version.error for version in self.versions.values()]
            raise UsageError(" ".join([f"No version in {policy_dir} can be served.", *errors[:1]]))

    def models(self) -> dict[int, Model]:
        """The models in service by version, newest first."""
        return {number: entry.model for number, entry in self.versions.items() if entry.model}

    def refresh(self) -> None:
        """Loads what is new or changed on disk, and lets go of what is gone or too old."""
        found: dict[int, Version] = {}
        loaded = 0
        for number, folder in reversed(list_versions(self._policy_dir).items()):
            found[number] = self._read(number, folder)
            loaded += found[number].model is not None
            if loaded == self._keep:
                break
        if not loaded:
            # Nothing on disk works, so what is in memory stays in service.
            found |= {number: entry for number, entry in self.versions.items() if entry.model}
        self.versions = dict(sorted(found.items(), reverse=True))

    def _read(self, number: int, folder: Path) -> Version:
        known = self.versions.get(number)
        fingerprint = _fingerprint(folder)
        if known and known.fingerprint == fingerprint:
            return known
        try:
            model = Model(folder)
        except UsageError as error:
            logger.warning("Skipped version %d. %s", number, error)
            if known and known.model:
                return Version(fingerprint, known.model)
            return Version(fingerprint, None, str(error))
        logger.info("Loaded version %d.", number)
        return Version(fingerprint, model)


def _fingerprint(folder: Path) -> Fingerprint:
    """Changes with the files, so that a version caught half copied is read again."""
    stats = {}
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # A copying program has renamed its temporary file.
            stats[path] = path.stat()
    return frozenset((path, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items())
