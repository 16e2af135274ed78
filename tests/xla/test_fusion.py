import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import compiled
from tf_hrl.networks import Network
from tf_hrl.networks.heads import Ensemble
from tf_hrl.xla.kernels import optimization_barrier


def test_the_barrier_passes_values_and_gradients_and_stands_in_both_directions():
    def cube_and_slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = optimization_barrier(x * x) * x
        return y, tape.gradient(y, x)

    program, x = compiled(cube_and_slope), tf.constant([2.0, -3.0])
    np.testing.assert_array_equal(program(x), [[8, -27], [12, 27]])
    assert program.experimental_get_compiler_ir(x)().count("opt-barrier(") == 2


def test_a_plain_graph_gets_no_operation_that_only_xla_can_run():
    graph = compiled(optimization_barrier, xla=False).get_concrete_function(tf.zeros([2])).graph
    assert {operation.type for operation in graph.get_operations()} == {"Placeholder", "Identity"}


@pytest.mark.parametrize(("width", "has_barriers"), [(8, False), (256, True)])
def test_only_a_large_network_has_barriers_and_its_gradient_is_its_layers(width, has_barriers):
    keras.utils.set_random_seed(0)
    x, layer = Rng(0).normal([128, 3]), Ensemble(2, [width, width, 1])
    network = Network(layer, x, learning_rate=0.01)

    def loss_fn(run):
        return tf.reduce_mean((run(x) - 1) ** 2), ()

    with tf.GradientTape() as tape:
        loss, _ = loss_fn(layer)
    wanted = np.concatenate([np.ravel(g) for g in tape.gradient(loss, layer.weights)])
    program = compiled(lambda: network.minimize(loss_fn))
    program()
    np.testing.assert_allclose(10 * network.optimizer.mean, wanted, atol=1e-5)
    assert ("opt-barrier(" in program.experimental_get_compiler_ir()()) == has_barriers


@pytest.mark.parametrize(("scope", "has_barrier"), [("CPU:0", True), (None, False)])
def test_beside_a_gpu_the_chosen_device_decides(scope, has_barrier, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    program, x = compiled(lambda x: optimization_barrier(x * x)), tf.constant([3.0])
    with tf.device(scope):
        assert ("opt-barrier(" in program.experimental_get_compiler_ir(x)()) == has_barrier
