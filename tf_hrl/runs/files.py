"""Writing a file so that a crash leaves either the old one or the new one."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".tf_hrl-partial"
_SECONDS_BETWEEN_TRIES = (0.05, 0.2, 0.5, 1, 3)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        partial.unlink(missing_ok=True)  # A crash left it, and it may be a link.
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _move_into_place(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def _move_into_place(partial: Path, path: Path) -> None:
    """Windows refuses this while a reader has `path` open, so it is tried for a few seconds."""
    for seconds in _SECONDS_BETWEEN_TRIES:
        with contextlib.suppress(PermissionError):
            return os.replace(partial, path)
        time.sleep(seconds)
    return os.replace(partial, path)
