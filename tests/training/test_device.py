"""What a GPU needs, as far as it can be checked without one."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.toys import build, counter, level
from tf_hrl.core import process
from tf_hrl.core.errors import UsageError
from tf_hrl.filters import ObservationNormalization
from tf_hrl.hierarchy import GoalSpace, OffPolicyCorrection
from tf_hrl.training.device import choose_device

CHOICE = spaces.Discrete(3)


def flat(agent, actions=None):
    parameters = level(agent, input_filter=[ObservationNormalization()])
    return build([parameters], counter("tensor", actions=actions), eager=False)


def hiro():
    worker = level("td3", in_action_space=GoalSpace([0, 1], -4, 4, relative=True))
    manager = level("td3", relabellers=[OffPolicyCorrection()])
    return build([manager, worker], "tf_hrl/PointMaze-v0", [1, 3], eager=False, num_envs=2)


def lowered(graph):
    """The training loop as XLA gets it. A call to the host cannot be lowered, and raises."""
    arguments = (tf.constant(1, tf.int64), tf.constant(False), tf.zeros([3], tf.int64))
    with tf.device(graph.device):
        return graph.collector.loop.program.experimental_get_compiler_ir(*arguments)(stage="hlo")


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(hiro, id="td3_hiro"),
        pytest.param(lambda: flat("sac"), id="sac"),
        pytest.param(lambda: flat("ppo"), id="ppo"),
        pytest.param(lambda: flat("ppo", CHOICE), id="discrete_ppo"),
        pytest.param(lambda: flat("dqn", CHOICE), id="dqn"),
        pytest.param(lambda: flat("bootstrapped", CHOICE), id="bootstrapped"),
    ],
)
def test_the_whole_step_is_one_xla_program_without_callbacks_or_int32_variables(make):
    text = lowered(make())
    inputs = re.search(r"entry_computation_layout=\{\((.*?)\)->", text)[1]
    assert "s64[" in inputs
    assert "s32[" not in inputs
    assert re.search(r" dot\(", text)  # the networks are inside
    assert not re.search(r" (infeed|outfeed|send|recv)\(", text)
    assert set(re.findall(r'custom_call_target="(\w+)"', text)) <= {"TopK"}


@pytest.fixture(scope="module")
def second_device():
    line = [sys.executable, "-m", "tests.training.on_second_device"]
    root = Path(__file__).parents[2]
    return json.loads(subprocess.check_output(line, cwd=root, timeout=600))


@pytest.mark.slow
def test_every_variable_lands_on_the_chosen_device(second_device):
    assert second_device[0]["variables"] > 50
    assert second_device[0]["elsewhere"] == []


@pytest.mark.slow
def test_replay_alone_can_stay_on_the_host_and_the_same_is_learnt(second_device):
    on_device, on_host = second_device
    ring = "trainers/level_1/memory/ring/"
    assert on_host["elsewhere"] == [f"{ring}items", f"{ring}count"]
    assert on_host["updates"] == on_device["updates"] > 0
    np.testing.assert_allclose(on_host["critics"], on_device["critics"], atol=1e-5)


@pytest.mark.parametrize(("wanted", "problem"), [("gpu:64", "not there"), ("tpu", "must be auto")])
def test_a_device_that_is_not_there_is_refused(wanted, problem):
    with pytest.raises(UsageError, match=problem):
        choose_device(wanted)


def test_choosing_the_cpu_leaves_the_card_to_a_simulator(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert (choose_device("cpu"), os.environ["CUDA_VISIBLE_DEVICES"]) == ("CPU:0", "3")


@pytest.mark.parametrize(("has_cuda", "chosen"), [(True, "GPU:0"), (False, "CPU:0")])
def test_auto_takes_only_a_gpu_that_xla_compiles_for(has_cuda, chosen, monkeypatch):
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: [kind])
    monkeypatch.setattr(tf.test, "is_built_with_gpu_support", lambda: has_cuda)
    assert choose_device("auto") == chosen


def test_an_apple_processor_is_known_by_its_own_name(monkeypatch):
    monkeypatch.setattr(process, "_cpuinfo", lambda *_: "")
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout="Apple M3\n"))
    assert process.processor() == "Apple M3"
