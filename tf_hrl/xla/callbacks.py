"""Calls from a TensorFlow graph, or from inside an XLA program, into Python."""

import ctypes
import functools
import itertools
import math
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.tensors import as_count
from tf_hrl.xla import ffi, private

_TARGET = "tf_hrl_python"
_THREAD = threading.local()
_KEYS = itertools.count(1)
_CALLBACKS: "weakref.WeakValueDictionary[int, XlaCallback]" = weakref.WeakValueDictionary()


def call_python(function: Callable[..., Any], inputs: Any, types: Sequence[tf.DType]) -> Any:
    """`tf.numpy_function`, but quicker."""

    def call(*arguments: Any) -> Any:
        _keep_thread_state()
        return function(*arguments)

    return tf.numpy_function(call, inputs, types)


class XlaCallback:
    """A function from arrays to arrays, which XLA calls without leaving its program.

    It runs on any of XLA's threads. What it raises waits for `take_error`, because ending
    the program would leave its variables half written.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[np.ndarray]],
        inputs: Sequence[tf.TensorSpec],
        results: Sequence[tf.TensorSpec],
    ) -> None:
        self._error: BaseException | None = None
        self._function, self._input_specs, self._result_specs = function, inputs, results
        self._inputs, self._results = (
            [(tuple(x.shape), x.dtype.as_numpy_dtype) for x in specs] for specs in (inputs, results)
        )
        self._key = next(_KEYS)
        _CALLBACKS[self._key] = self

    @staticmethod
    def is_available() -> bool:
        """Whether XLA can call Python with this TensorFlow, on the device in use."""
        return private.device_kind() == "CPU" and _register()

    def call_if(self, wanted: tf.Tensor, *inputs: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Whether the function was called and returned, and its results, which else are junk."""
        for x, x_spec in zip(inputs, self._input_specs, strict=True):
            if not x_spec.is_compatible_with(x):  # The handler would read beyond its buffer.
                raise TypeError(f"{x_spec} is needed, not {x}.")
        operands = [self._key * as_count(wanted), *inputs]
        specs = [tf.TensorSpec([], tf.bool), *self._result_specs]
        returned, *results = ffi.custom_call(_TARGET, operands, specs)
        return returned, results

    def take_error(self) -> BaseException | None:
        """Gives, once, what the function last raised."""
        error, self._error = self._error, None
        return error

    def raise_if_failed(self) -> None:
        """Raises, once, what the function last raised."""
        if (error := self.take_error()) is not None:
            raise error

    def answer(self, inputs: Sequence[int], results: Sequence[int]) -> bool:
        """Calls the function on the buffers at these addresses. Says whether it returned."""
        try:
            given = zip(inputs, self._inputs, strict=True)
            arrays = self._function(*[_array_at(at, *form).copy() for at, form in given])
            for at, form, array in zip(results, self._results, arrays, strict=True):
                _array_at(at, *form)[...] = array
        except BaseException as error:
            self._error = error
            return False
        return True


@functools.cache
def _register() -> bool:
    return ffi.register(_TARGET, _handle)


def _handle(operands: list[int], results: list[int]) -> None:
    _keep_thread_state()
    callback = _CALLBACKS.get(ctypes.c_int64.from_address(operands[0]).value)
    returned = callback is not None and callback.answer(operands[1:], results[1:])
    ctypes.c_bool.from_address(results[0]).value = returned


@functools.lru_cache  # A loop's buffers stay where they are.
def _array_at(address: int, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, memoryview((ctypes.c_byte * size).from_address(address)))


def _keep_thread_state() -> None:
    """Python would otherwise build and free a state for TensorFlow's thread on every call."""
    if not hasattr(_THREAD, "is_known"):
        ctypes.pythonapi.PyGILState_Ensure()
        _THREAD.is_known = True
