"""The run folder: its config, checkpoints and metrics, and the way back from it to a graph."""

import importlib
from typing import TYPE_CHECKING, Any

from tf_hrl._moved import moved_submodules

if TYPE_CHECKING:
    from tf_hrl.runs.loading import load_level, load_run

__all__ = ["load_level", "load_run"]


def __getattr__(name: str) -> Any:
    # Lazy, because commands check a run folder before TensorFlow loads.
    if name in __all__:
        return getattr(importlib.import_module("tf_hrl.runs.loading"), name)
    return moved_submodules(__name__)(name)
