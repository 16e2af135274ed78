"""Where the shipped gin files are."""

import functools
from pathlib import Path

import tf_hrl

AUTO = "auto"  # the one that chooses another, and the default


@functools.cache
def presets_dir() -> Path:
    """Returns `presets/` inside an installed package, or `gin/` of a checkout."""
    package = Path(tf_hrl.__file__).resolve().parent
    installed = package / "presets"
    return installed if any(installed.rglob("*.gin")) else package.parent / "gin"


def presets() -> dict[str, Path]:
    """Returns every preset's file by its name, in alphabetical order, whichever folder it is in."""
    return dict(sorted((path.stem, path) for path in presets_dir().rglob("*.gin")))
