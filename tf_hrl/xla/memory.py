"""Gives back the memory of compiled programs, which TensorFlow would keep until the process ends.

It has one table of programs for each device, and never takes an entry out. So the whole table is
dropped, and whatever is still in use is compiled again when it is next called.
"""

import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import keras
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.python.framework import ops

# TensorFlow's hash of the name of the table's C++ type, DeviceCompiler<LocalExecutable, ...>.
_TABLE = {"container": "localhost", "name": "xla_device_compiler", "hash_code": 0x6B406BD7CBE180FF}
_MOST_LEFT_BEHIND = 8
_TENSORFLOW, *_LIBRARIES = (
    f"{folder}{os.sep}"
    for folder in (Path(tf.__file__).parent, Path(keras.__file__).parent, Path(__file__).parents[1])
)


class ProgramOwners:
    """Knows whose programs are in the table, and so when it is worth dropping."""

    def __init__(self) -> None:
        self._open: weakref.WeakSet[object] = weakref.WeakSet()
        self._seen = self._working = 0
        self._lock = threading.RLock()

    @contextmanager
    def working(self, owner: object) -> Iterator[None]:
        """Goes around an owner's calls, since dropping the table would free a running program."""
        with self._lock:
            self._seen += owner not in self._open
            self._open.add(owner)
            self._working += 1
        try:
            yield
        finally:
            with self._lock:
                self._working -= 1

    def release(self, owner: object) -> None:
        """Frees its programs: at once if it was the last, and else with those of a few more."""
        with self._lock:
            self._open.discard(owner)
            left_behind = self._seen - len(self._open)
            if left_behind >= (_MOST_LEFT_BEHIND if self._open else 1) and not self._working:
                _drop_tables()
                self._seen = len(self._open)


OWNERS = ProgramOwners()


@contextmanager
def without_own_tracebacks() -> Iterator[None]:
    """Has operations remember where they were made only if the user's code made them.

    TensorFlow keeps these stacks for good, and they are several times the size of the program.
    """
    create = ops._create_c_op

    def create_with_less(*args: Any, **kwargs: Any) -> Any:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith(_TENSORFLOW):
            frame = frame.f_back
        is_ours = frame.f_code.co_filename.startswith(tuple(_LIBRARIES))
        return create(*args, **kwargs | {"extract_traceback": not is_ours})

    with mock.patch.object(ops, "_create_c_op", create_with_less):
        yield


def _drop_tables() -> None:
    for device in tf.config.list_logical_devices():
        handle = TensorProto(dtype=tf.resource.as_datatype_enum)
        name = tf.DeviceSpec(job="localhost", replica=0, task=0)
        name = name.make_merged_spec(tf.DeviceSpec.from_string(device.name))
        handle.resource_handle_val.add(device=name.to_string(), **_TABLE)
        table = tf.raw_ops.ParseTensor(serialized=handle.SerializeToString(), out_type=tf.resource)
        tf.raw_ops.DestroyResourceOp(resource=table)
