"""What a train command does around the training itself."""

import json
import sys
import zipfile

import tensorflow as tf

from tests.commands import TINY, command, metrics
from tf_hrl.api import training
from tf_hrl.runs import load_run

GLOBAL_NOISE = """
import random
import gin, gymnasium, numpy as np

@gin.configurable
def globally_noisy():
    noise = lambda _: np.random.rand() + random.random()
    return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), noise)
"""


def test_a_run_repeats_and_resumes_in_a_folder_of_any_name(tmp_path, monkeypatch, capsys):
    """Its environment draws from the global generators, which the command has to seed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "global_noise.py").write_text(GLOBAL_NOISE)
    env = "import global_noise\nEnvironmentParameters.env = @globally_noisy"
    (tmp_path / "a.gin").write_text(TINY + env)
    first, second = tmp_path / "run1", tmp_path / "~run[1] *?é%20#'运行"
    train = ["train", "--eager", "--max_steps"]
    assert command(*train, 3, "--gin_file", "a.gin", "--root_dir", first) == 0
    assert command(*train, 3, "--gin_file", first / "config.gin", "--root_dir", second.name) == 0
    assert metrics(first) == metrics(second)
    opening = [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()[1:5]]
    assert opening == ["Observation", "Actions", "Time limit", "Memory"]
    assert "ObservationNormalization.key = None" in (second / "config.gin").read_text("utf-8")

    assert command(*train, 4, "--gin_file", first / "config.gin", "--root_dir", second.name) == 0
    assert "checkpoint at step 3" in capsys.readouterr().out
    assert command(*train, 5, "--root_dir", second.name) == 0
    load_run(second.name, 4).close()
    (events,) = (second / "tensorboard").iterdir()
    assert {event.step for event in tf.compat.v1.train.summary_iterator(str(events))} >= {2, 4}

    with zipfile.ZipFile(second / "checkpoints/step_000000000004.npz") as archive:
        manifest = json.loads(archive.read("header.json"))["manifest"]
    ring = manifest["state"]["training/trainers/level_0/memory/ring/items"]
    assert (ring["shape"], ring["dtype"]) == ([5, 10], "float32")
    assert {"name": "reward", "shape": [], "dtype": "float32", "offset": 4} in ring["columns"]
    assert "columns" in manifest["best_weights"]["level_0/agent/actor/target_weights"]


def test_devices_are_prepared_before_the_users_modules_can_start_tensorflow(tmp_path, monkeypatch):
    calls = []

    def prepare_devices(wanted):
        calls.append((wanted, "starts_early" in sys.modules))
        return wanted, 0

    monkeypatch.setattr(training, "prepare_devices", prepare_devices)
    (tmp_path / "starts_early.py").write_text("")
    (tmp_path / "a.gin").write_text("import starts_early\nTaskParameters.device = 'cpu'")
    assert command("train", "--gin_file", tmp_path / "a.gin", "--root_dir", tmp_path / "run") == 2
    assert (calls, "starts_early" in sys.modules) == ([("cpu", False)], True)
