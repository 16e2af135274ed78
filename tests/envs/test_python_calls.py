import numpy as np
import pytest
import tensorflow as tf

from tf_hrl.core.tensors import compiled
from tf_hrl.envs.python_calls import call_python

MATRIX = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    ("result", "dtype", "wanted"),
    [
        (MATRIX, tf.float64, [[0, 1, 2], [3, 4, 5]]),
        (MATRIX.T, tf.float64, [[0, 3], [1, 4], [2, 5]]),
        (np.array(["ab"]), tf.string, [b"ab"]),
        (True, tf.bool, True),
    ],
)
def test_results_arrive_whether_or_not_they_need_converting(result, dtype, wanted):
    (received,) = compiled(lambda: call_python(lambda: [result], [], [dtype]), xla=False)()
    assert received.numpy().tolist() == wanted
