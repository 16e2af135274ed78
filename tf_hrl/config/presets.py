"""Where the shipped gin files are."""

from pathlib import Path

import tf_hrl


def presets_dir() -> Path:
    """`presets/` inside an installed package, or `gin/` of a checkout."""
    package = Path(tf_hrl.__file__).resolve().parent
    installed = package / "presets"
    return installed if any(installed.glob("*.gin")) else package.parent / "gin"


def presets() -> dict[str, Path]:
    """Every preset's file by its name, in alphabetical order."""
    return dict(sorted((path.stem, path) for path in presets_dir().glob("*.gin")))
