"""The order in which XLA runs a program's kernels on the CPU."""

import functools
import os

import tensorflow as tf

from tf_hrl.core.tensors import compiled

_OPTION = "--xla_cpu_scheduler_type"
# XLA ends the process at an option that it does not know, and its options come and go.
_RELEASES_WITH_OPTION = ("2.22.",)


@functools.cache
def schedule_for_one_thread() -> None:
    """On one compute thread, has XLA order kernels so that they reuse memory.

    By default it orders them to run side by side, and wakes a second thread for microseconds of
    work. The results are the same. Nothing changes if XLA has already compiled something.
    """
    given = os.environ.get("XLA_FLAGS")
    if (
        tf.config.threading.get_intra_op_parallelism_threads() != 1
        or not tf.__version__.startswith(_RELEASES_WITH_OPTION)
        or (given and (_OPTION in given or not given.lstrip().startswith("--")))  # or a file's name
    ):
        return
    os.environ["XLA_FLAGS"] = f"{given or ''} {_OPTION}=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED".strip()
    try:
        # XLA reads the variable once. Left set, it would reach JAX's own XLA, and other programs.
        compiled(lambda x: x)(tf.constant(0.0))
    finally:
        del os.environ["XLA_FLAGS"]
        if given is not None:
            os.environ["XLA_FLAGS"] = given
