"""Hierarchical reinforcement learning on TensorFlow 2 and Keras 3."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tf_hrl.api.model import Model, load
    from tf_hrl.graph.graph_manager import Callback

__version__ = "0.3.0"
__all__ = ["Callback", "Model", "load"]


def __getattr__(name: str) -> Any:
    # Lazy, so that importing the package does not load TensorFlow.
    if name in __all__:
        return getattr(importlib.import_module("tf_hrl.api.model"), name)
    raise AttributeError(f"module 'tf_hrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
