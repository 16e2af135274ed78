"""The order in which XLA runs a program's kernels on the CPU."""

import functools
import os

import tensorflow as tf

from tf_hrl.core.tensors import compiled
from tf_hrl.xla.cache import adding_flags

_OPTION = "--xla_cpu_scheduler_type"


@functools.cache
def schedule_for_one_thread() -> None:
    """On one compute thread, has XLA order kernels so that they reuse memory.

    By default it orders them to run side by side, and wakes a second thread for microseconds of
    work. The results are the same. Nothing changes if XLA has already compiled something.
    """
    has_one_thread = tf.config.threading.get_intra_op_parallelism_threads() == 1
    if has_one_thread and _OPTION not in os.environ.get("XLA_FLAGS", ""):
        with adding_flags("XLA_FLAGS", f"{_OPTION}=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"):
            compiled(lambda x: x)(tf.constant(0.0))  # XLA reads the variable once.
