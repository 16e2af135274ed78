"""Folders under a name that TensorFlow takes literally. It reads `run[1]` as a pattern."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PLAIN = re.compile(r"[\w./ -]+", re.ASCII)


@contextmanager
def plainly_named(folder: Path) -> Iterator[str]:
    """A path from which TensorFlow can read `folder` for the length of the block."""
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
