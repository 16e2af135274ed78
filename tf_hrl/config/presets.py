"""Where the shipped gin files are, and the run that some of them load."""

import functools
from pathlib import Path

import tf_hrl

AUTO = "auto"  # the one that chooses another, and the default
_WALKER = "models/ant_worker"


@functools.cache
def presets_dir() -> Path:
    """Returns `presets/` inside an installed package, or `gin/` of a checkout."""
    package = Path(tf_hrl.__file__).resolve().parent
    installed = package / "presets"
    return installed if any(installed.rglob("*.gin")) else package.parent / "gin"


def presets() -> dict[str, Path]:
    """Returns every preset's file by its name, in alphabetical order, whichever folder it is in."""
    return dict(sorted((path.stem, path) for path in presets_dir().rglob("*.gin")))


def own_or_shipped(root_dir: str | Path) -> Path:
    """Returns a run's folder. The ant's walker is the shipped one, unless you have trained it."""
    package = Path(tf_hrl.__file__).resolve().parent
    folders = [Path(), package, package.parent] if root_dir == _WALKER else []
    return next((x / root_dir for x in folders if (x / root_dir).exists()), Path(root_dir))
