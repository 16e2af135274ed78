"""TensorFlow's private names that training uses. Each is None where this release lacks it."""

import importlib
from typing import Any


def _find(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        return None


_XLA_OPS = "tensorflow.compiler.tf2xla.ops.gen_xla_ops"

xla_optimization_barrier = _find(_XLA_OPS, "xla_optimization_barrier")
xla_call_module = _find(_XLA_OPS, "xla_call_module")
eager_context = _find("tensorflow.python.eager.context", "context")
get_enclosing_xla_context = _find("tensorflow.__internal__", "get_enclosing_xla_context")
uid = _find("tensorflow.python.framework.ops", "uid")
