"""The run folder: its config, checkpoints and metrics, and the way back from it to a graph."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tf_hrl.runs.loading import load_level, load_run

__all__ = ["load_level", "load_run"]


def __getattr__(name: str) -> Any:
    # Lazy, because commands check a run folder before TensorFlow loads.
    if name in __all__:
        return getattr(importlib.import_module("tf_hrl.runs.loading"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
