"""Runs: gin configs, the run folder, checkpoints, metrics and the way back from a folder."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tf_hrl.runs.loading import load_level, load_run

__all__ = ["load_level", "load_run"]


def __getattr__(name: str) -> Any:
    # Lazy, because commands use this package to set the process up before TensorFlow loads.
    if name in __all__:
        return getattr(importlib.import_module("tf_hrl.runs.loading"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
