"""Calls from a TensorFlow graph into Python, without two costs that rival a simple step's own."""

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import script_ops

_THREAD = threading.local()


def call_python(function: Callable[..., Any], inputs: Any, types: Sequence[tf.DType]) -> Any:
    """`tf.numpy_function`, but quicker."""
    _pass_ready_arrays_through()
    return tf.numpy_function(functools.partial(_on_known_thread, function), inputs, types)


def _on_known_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    if not hasattr(_THREAD, "is_known"):
        # Python would otherwise build and free a state for TensorFlow's thread on every call.
        ctypes.pythonapi.PyGILState_Ensure()
        _THREAD.is_known = True
    return function(*arguments)


@functools.cache
def _pass_ready_arrays_through() -> None:
    """TensorFlow parses NumPy's version twice for each result, only to return most as they are."""
    registry: Any = getattr(script_ops, "_py_funcs", None)
    if (convert := getattr(registry, "_convert", None)) is None:
        return

    def convert_if_needed(value: Any, *options: Any, **named: Any) -> Any:
        is_numeric = type(value) is np.ndarray and value.dtype.kind in "biuf"
        if is_numeric and value.flags.c_contiguous and not options and not named:
            return value
        return convert(value, *options, **named)

    registry._convert = convert_if_needed
