"""The examples of docs/tf-agents.md, and what it says about importing."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.serving.examples import REPOSITORY, code_blocks, commands, run_tf_hrl
from tf_hrl.core.errors import UsageError
from tf_hrl.serving import load_policy
from tf_hrl.tfagents.importing import import_tf_agents

MY_TASKS = """
import gin
from tests.tfagents import tasks

@gin.configurable
class Corridor(tasks.Corridor):
    pass
"""


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_tasks.py").write_text(MY_TASKS)
    names = {}
    for language, block in code_blocks("tf-agents.md"):
        if language == "python":
            exec(block, names)
        elif language == "gin":
            Path("corridor.gin").write_text(block)
        else:
            for command in commands(block):
                run_tf_hrl(command)

    assert names["returns"].result() < 0
    assert load_policy("runs/corridor").act({"cell": 0, "time": np.zeros(1)}) in (1, 2)


@pytest.mark.slow
def test_imported_before_tensorflow_the_bridge_makes_tf_keras_keras_2():
    """Every other test imports it after TensorFlow."""
    program = """
from tf_hrl.tfagents import to_py_environment
import keras, tensorflow as tf
from tf_agents.networks.q_network import QNetwork
env = to_py_environment("CartPole-v1")
QNetwork(env.observation_spec(), env.action_spec()).create_variables()
print(keras.__version__[0], tf.keras.layers.Dense.__module__.split(".")[0])
"""
    env = {name: value for name, value in os.environ.items() if name != "TF_USE_LEGACY_KERAS"}
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, env=env, cwd=REPOSITORY
    )
    assert result.stdout.split() == ["3", "tf_keras"], result.stderr
    assert "unmaintained" not in result.stderr


def test_without_tf_agents_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tf_agents", None)
    with pytest.raises(ImportError, match=r'pip install "tf_hrl\[tf-agents\]"') as caught:
        import_tf_agents()
    assert isinstance(caught.value, UsageError)
