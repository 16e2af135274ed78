"""Settings of the whole process, which must be made before TensorFlow starts."""

import contextlib
import gc
import importlib
import logging
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tf_hrl

DEFAULT_THREADS = 1
_LIBRARIES = ("tensorflow", "keras", "numpy", "gymnasium")
_UNUSED_BY_KERAS = ("matplotlib", "scipy.signal")  # but for plots and audio files
_EARLY_LOG = re.compile(rb"^(WARNING: All log messages before absl|I0000 ).*\n", re.MULTILINE)
_claimed: int | None = None


def quiet_tensorflow() -> None:
    """Turns TensorFlow's logs off, unless the user set TF_CPP_MIN_LOG_LEVEL. Errors still raise."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).addFilter(_is_error)


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def import_tensorflow() -> None:
    """Imports TensorFlow and Keras, over a second sooner than a plain import does."""
    if "keras" in sys.modules:
        return
    hidden = [name for name in _UNUSED_BY_KERAS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()  # Modules live for ever, so the collector would only scan them again and again.
    try:
        with _without_early_logs():
            importlib.import_module("tensorflow")
        importlib.import_module("keras")
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]


@contextlib.contextmanager
def _without_early_logs() -> Iterator[None]:
    """On some processors TensorFlow logs a note on oneDNN before it has read its log level."""
    with contextlib.ExitStack() as stack:
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
            with contextlib.suppress(OSError):  # no standard error, or no room for the file
                stderr = stack.enter_context(os.fdopen(os.dup(2), "wb"))
                held = stack.enter_context(tempfile.TemporaryFile())
                os.dup2(held.fileno(), 2)

                @stack.callback
                def pass_on_the_rest() -> None:
                    os.dup2(stderr.fileno(), 2)
                    held.seek(0)
                    stderr.write(_EARLY_LOG.sub(b"", held.read()))

        yield


def available_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def claim(cores: int) -> None:
    """Says that a command owns this process, and may keep that many cores busy."""
    global _claimed
    _claimed = cores


def is_command() -> bool:
    """Whether a command has claimed this process, so that no program of the user's drives it."""
    return _claimed is not None


def usable_cores() -> int:
    """The cores that this process's run may keep busy."""
    return _claimed or available_cores()


def use_threads(threads: int) -> int:
    """Asks for that many compute threads and returns the count in force (0 for every core)."""
    import tensorflow as tf

    with contextlib.suppress(RuntimeError):  # TensorFlow has started, and keeps its pools.
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(1)
    return threads_in_force()


def threads_in_force() -> int:
    """TensorFlow's compute threads, or 0 if it takes every core."""
    import tensorflow as tf

    in_force = tf.config.threading.get_intra_op_parallelism_threads()
    return in_force or int(os.environ.get("TF_NUM_INTRAOP_THREADS", "0"))


def hide_gpus() -> None:
    """Keeps TensorFlow on the CPU, unless it has started. A simulator can still use a GPU."""
    import tensorflow as tf

    with contextlib.suppress(RuntimeError):
        tf.config.set_visible_devices([], "GPU")


def library_versions() -> dict[str, str]:
    """The versions on which the bits of a result depend."""
    versions = {"tf_hrl": tf_hrl.__version__, "python": platform.python_version()}
    return versions | {name: importlib.import_module(name).__version__ for name in _LIBRARIES}


def processor() -> str:
    """The processor's model name."""
    return (
        _cpuinfo("model name")
        or _sysctl("machdep.cpu.brand_string")
        or platform.processor()
        or platform.machine()
    )


def processor_features() -> str:
    """The processor's instruction sets, where the system lists them."""
    return _cpuinfo("flags", "Features")


def _cpuinfo(*fields: str) -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith(fields):
                return line.partition(":")[2].strip()
    return ""


def _sysctl(name: str) -> str:
    if platform.system() != "Darwin":
        return ""
    return subprocess.run(
        ["/usr/sbin/sysctl", "-n", name], capture_output=True, text=True
    ).stdout.strip()
