from contextlib import closing
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tf_hrl.agents import TD3Agent
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import compiled
from tf_hrl.graph import AgentParameters, EnvironmentEpisodes
from tf_hrl.xla.kernels import product, products_in_bfloat16


def product_and_gradients(x, kernel, dy):
    with tf.GradientTape() as tape:
        tape.watch([x, kernel])
        y = product(x, kernel)
    return y, *tape.gradient(y, [x, kernel], dy)


def operands(members, rows, inputs, outputs):
    rng, shapes = Rng(0), [(rows, inputs), (inputs, outputs), (rows, outputs)]
    return [rng.normal([*members, *shape]) for shape in shapes]


def barriers(program, arrays):
    return program.experimental_get_compiler_ir(*arrays)().count("opt-barrier(")


@pytest.mark.parametrize(
    ("sizes", "expected_barriers"),
    [
        pytest.param(([2], 512, 128, 24), 2, id="padded and transposed"),
        pytest.param(([2], 256, 64, 6), 2, id="the few outputs transposed, and the result"),
        pytest.param(([], 256, 23, 300), 1, id="transposed"),
        pytest.param(([1], 64, 64, 64), 1, id="small and alone"),
        pytest.param(([], 256, 256, 1), 0, id="a vector"),
        pytest.param(([2], 32, 128, 6), 0, id="small"),
        pytest.param(([], 1024, 64, 2), 0, id="tall"),
    ],
)
def test_the_product_and_its_gradients_are_numpys(sizes, expected_barriers):
    program, arrays = compiled(product_and_gradients), operands(*sizes)
    x, kernel, dy = (array.numpy().astype(float) for array in arrays)
    wanted = x @ kernel, dy @ kernel.swapaxes(-1, -2), x.swapaxes(-1, -2) @ dy
    for result, expected in zip(program(*arrays), wanted, strict=True):
        np.testing.assert_allclose(result, expected, atol=2e-4)
    assert barriers(program, arrays) == expected_barriers


def test_a_process_with_a_gpu_gets_the_plain_product(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [kind])
    assert barriers(compiled(product_and_gradients), operands([], 512, 128, 6)) == 0


@pytest.mark.parametrize("members", [[], [2]])
def test_bfloat16_rounds_the_operands_and_not_the_sums(members):
    arrays = operands(members, 64, 32, 24)
    with products_in_bfloat16(True):
        results = compiled(product_and_gradients)(*arrays)
    x, kernel, dy = (tf.cast(array, tf.bfloat16).numpy().astype(float) for array in arrays)
    wanted = x @ kernel, dy @ kernel.swapaxes(-1, -2), x.swapaxes(-1, -2) @ dy
    for result, expected in zip(results, wanted, strict=True):
        np.testing.assert_allclose(result, expected, atol=2e-5)


def test_a_level_in_bfloat16_learns_nearly_the_same_and_acts_in_float32():
    def weights(bfloat16, steps):
        agent = partial(TD3Agent, hidden_sizes=[32, 32], batch_size=32)
        level = AgentParameters(agent, memory_size=500, bfloat16=bfloat16)
        with closing(toys.build([level], "tf_hrl/PointMaze-v0", eager=False)) as graph:
            graph.heatup(40)
            acted = graph.evaluate(EnvironmentEpisodes(1))["return_mean"]
            graph.train_and_act(steps)
            return acted, graph.get_weights()["level_0/agent/critics/weights"]

    (acted, exact), (same, rounded) = weights(False, 20), weights(True, 20)
    assert acted == same
    assert 0 < np.abs(exact - rounded).mean() < 1e-3  # They have moved by up to 0.02.
