"""Imports tf-agents 0.19, which predates Keras 3."""

import contextlib
import importlib.util
import io
import os
import sys

from tf_hrl.core.errors import UsageError


class MissingExtraError(UsageError, ImportError):
    """An ImportError to Python code, and one plain message to a command."""


def import_tf_agents() -> None:
    """Works whether or not TensorFlow is already imported."""
    missing = [name for name in ("tf_agents", "tf_keras") if not importlib.util.find_spec(name)]
    if missing:
        raise MissingExtraError(
            f"tf_hrl.tfagents needs {' and '.join(missing)}. On Python 3.11, the last that "
            'tf-agents 0.19 supports, run: pip install "tf_hrl[tf-agents]"'
        )
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    if "gym" not in sys.modules:
        # tf-agents imports the old gym, which prints advice to move to gymnasium.
        with contextlib.redirect_stderr(io.StringIO()), contextlib.suppress(ImportError):
            importlib.import_module("gym")
    importlib.import_module("tf_agents")
