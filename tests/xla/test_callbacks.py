import gc
import sys
import weakref

import numpy as np
import pytest
import tensorflow as tf

from tf_hrl.core.tensors import compiled, spec
from tf_hrl.xla import ffi
from tf_hrl.xla.callbacks import XlaCallback

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="XLA calls Python only on Linux")


def program_of(function, inputs, results):
    assert XlaCallback.is_available()
    callback = XlaCallback(function, inputs, results)
    return callback, compiled(callback.call_if)


def test_arrays_of_every_type_go_in_and_come_back():
    sent = [
        np.float32([[1, 2, 3], [4, 5, 6]]),
        np.array([True, False]),
        np.array([2**60, -1]),
        np.uint8([[255]]),
        np.zeros((2, 0), np.float32),
    ]
    specs = [spec(*x.shape, dtype=x.dtype) for x in sent]
    swapped = [spec(*x.T.shape, dtype=x.dtype) for x in reversed(sent)]
    _, program = program_of(lambda *given: [x.T for x in reversed(given)], specs, swapped)
    returned, results = program(tf.constant(True), *sent)
    assert returned
    for result, x in zip(results, reversed(sent), strict=True):
        np.testing.assert_array_equal(result.numpy(), x.T, strict=True)


def test_a_loop_calls_when_asked_and_the_function_may_keep_its_arguments():
    kept = []
    callback, _ = program_of(lambda x: kept.append(x) or [2 * x], [spec()], [spec()])

    def double(_, turns, x):
        returned, (doubled,) = callback.call_if(x < 10, x)
        return returned, turns + 1, doubled

    _, turns, _ = compiled(lambda: tf.while_loop(lambda going, *_: going, double, (True, 0, 1.0)))()
    assert (turns, kept) == (5, [1, 2, 4, 8])


@pytest.mark.parametrize(
    ("function", "error"),
    [(lambda: sys.exit(3), SystemExit), (lambda: [np.zeros(3)], ValueError), (list, ValueError)],
)
def test_a_failure_is_reported_to_the_program_and_raised_once_afterwards(function, error):
    callback, program = program_of(function, [], [spec(2)])
    assert not program(tf.constant(True))[0]
    assert isinstance(callback.take_error(), error)
    assert callback.take_error() is None


def test_an_input_of_another_size_is_refused():
    _, program = program_of(list, [spec(3)], [])
    with pytest.raises(TypeError, match="is needed"):
        program(tf.constant(True), tf.zeros([2]))


def test_a_callback_is_not_kept_alive():
    callback = weakref.ref(XlaCallback(list, [], []))
    gc.collect()
    assert callback() is None


@pytest.mark.parametrize(("name", "value"), [("_VERSION", (0, 99)), ("_LIBRARY", "absent.so")])
def test_nothing_is_registered_with_an_unknown_interface(monkeypatch, name, value):
    monkeypatch.setattr(ffi, name, value)
    assert not ffi.register("unused", print)
