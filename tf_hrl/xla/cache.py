"""Sets the compiler's options, above all to keep its programs on disk for the next run.

TensorFlow stores and finds the programs, by a hash of their code. This adds what that hash leaves
out (the machine and the compiler's options), a checksum for each file, and a limit on their number.
"""

import functools
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
import psutil
import tensorflow as tf

from tf_hrl.core.process import available_cores, processor, processor_features
from tf_hrl.core.tensors import compiled
from tf_hrl.xla import private
from tf_hrl.xla.memory import without_own_tracebacks

MAX_PROGRAMS = 100
_FLAG = "--tf_xla_persistent_cache"
_SCHEDULER = "--xla_cpu_scheduler_type"
_PROGRAM = re.compile(r"[0-9a-f]{16}_")  # as `_machine_key` begins a name
_ROOM_NEEDED = 2**30
_NUMBERING_STRIDE = 2**16
_in_use: tuple[Path, str] | None = None  # the folder, and this machine's prefix in it


def keep_programs(threads: object) -> None:
    """Turns the cache on for this process, unless TensorFlow has already read its flags.

    TF_HRL_CACHE names the folder. If that is empty, or the folder cannot be used, nothing is kept.
    """
    if not private.has_started():
        with _adding_flags("TF_XLA_FLAGS", _prepare_folder(threads)):
            private.read_flags()


@functools.cache
def schedule_for_one_thread() -> None:
    """On one compute thread, has XLA order kernels so that they reuse memory.

    By default it orders them to run side by side, and wakes a second thread for microseconds of
    work. The results are the same. Nothing changes if XLA has already compiled something.
    """
    has_one_thread = tf.config.threading.get_intra_op_parallelism_threads() == 1
    if has_one_thread and _SCHEDULER not in os.environ.get("XLA_FLAGS", ""):
        zero = tf.constant(0.0)  # This starts the counter of names, as reading a checkpoint does.
        with (
            _adding_flags("XLA_FLAGS", f"{_SCHEDULER}=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"),
            first_call(),
        ):
            compiled(lambda x: x)(zero)  # XLA reads the variable once.


@contextmanager
def _adding_flags(variable: str, flags: str) -> Iterator[None]:
    """Adds to an environment variable for a while. Left set, it would reach other programs."""
    given = os.environ.get(variable)
    if given and not given.lstrip().startswith("--"):  # It names a file of flags.
        flags = ""
    os.environ[variable] = f"{given or ''} {flags}".strip()
    try:
        yield
    finally:
        del os.environ[variable]
        if given is not None:
            os.environ[variable] = given


def _prepare_folder(threads: object) -> str:
    """Tidies the folder, and returns the flags that make TensorFlow use it."""
    global _in_use
    name = os.environ.get("TF_HRL_CACHE", platformdirs.user_cache_dir("tf_hrl"))
    if not name or _FLAG in os.environ.get("TF_XLA_FLAGS", ""):
        return ""
    folder, prefix = Path(name).absolute() / "programs", _machine_key(threads)
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if _can_write(folder):
            tidy(folder, prefix)
            _in_use, quoted = (folder, prefix), re.sub(r'(["\\])', r"\\\1", str(folder))
            return f'{_FLAG}_directory="{quoted}" {_FLAG}_prefix={prefix} {_FLAG}_device_types=CPU'
    return ""


@contextmanager
def first_call() -> Iterator[None]:
    """Goes around the call that traces and compiles a program that is worth keeping."""
    # A program's hash covers its functions' names, which TensorFlow numbers from a counter that
    # every eager tensor advances. Starting from a round number makes the names repeat.
    while _in_use and private.uid() % _NUMBERING_STRIDE:
        pass
    with without_own_tracebacks():
        yield
    if _in_use:
        seal(*_in_use)


def seal(folder: Path, prefix: str) -> None:
    """Records the checksums of the programs that TensorFlow has just stored."""
    for program in folder.glob(f"{prefix}*.pb"):
        if not (checksum := program.with_suffix(".sha1")).exists():
            with suppress(OSError):
                checksum.write_bytes(_checksum(program))


def tidy(folder: Path, prefix: str) -> None:
    """Deletes all but the newest programs, and any of this machine's that fails its checksum."""
    # TF_HRL_CACHE may name a folder that holds the user's own files too.
    ours = (path for path in folder.glob("*.pb") if _PROGRAM.match(path.name))
    programs = sorted(ours, key=lambda path: path.stat().st_mtime, reverse=True)
    for age, program in enumerate(programs):
        if age >= MAX_PROGRAMS or (program.name.startswith(prefix) and not _is_whole(program)):
            program.unlink(missing_ok=True)
    for checksum in folder.glob("*.sha1"):
        if _PROGRAM.match(checksum.name) and not checksum.with_suffix(".pb").exists():
            checksum.unlink(missing_ok=True)


def _is_whole(program: Path) -> bool:
    checksum = program.with_suffix(".sha1")
    return checksum.exists() and checksum.read_bytes() == _checksum(program)


def _checksum(program: Path) -> bytes:
    return hashlib.sha1(program.read_bytes(), usedforsecurity=False).hexdigest().encode()


def _can_write(folder: Path) -> bool:
    """TensorFlow fails the whole call if it cannot store the program."""
    limit = getattr(psutil, "RLIMIT_FSIZE", None)
    if limit is not None and psutil.Process().rlimit(limit)[0] != psutil.RLIM_INFINITY:
        return False
    return os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > _ROOM_NEEDED


def _machine_key(threads: object) -> str:
    threads = str(threads or available_cores())
    options = [os.environ.get(x) for x in ("XLA_FLAGS", "TF_XLA_FLAGS", "TF_ENABLE_ONEDNN_OPTS")]
    build = tf.version.VERSION, tf.version.GIT_VERSION
    about = build, processor(), processor_features(), threads, options
    return hashlib.sha256(repr(about).encode()).hexdigest()[:16]
