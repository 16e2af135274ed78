"""Starts Python processes that run one function of ours."""

import json
import subprocess
import sys
from collections.abc import Callable
from typing import Any

# Not `multiprocessing`: its children would import the main module, and TensorFlow with it.
_PROGRAM = """
import importlib, json, sys
sys.path[:], module, name, arguments = json.loads(sys.argv.pop())
getattr(importlib.import_module(module), name)(*arguments)
"""


def start_child(function: Callable[..., None], *arguments: Any, **options: Any) -> subprocess.Popen:
    """Calls a module's function with JSON arguments, in a new Python that has this one's path.

    The terminal's Ctrl-C does not reach the child, so the parent decides when it stops.

    Args:
        options: As for `subprocess.Popen`.
    """
    call = [list(map(str, sys.path)), function.__module__, function.__name__, arguments]
    return subprocess.Popen(
        [sys.executable, "-P", "-u", "-c", _PROGRAM, json.dumps(call)],
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same, on Windows
        **options,
    )


def describe_exit(status: int) -> str:
    """Says how a process ended, given its `returncode`."""
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
