"""The scripts in examples/ and the code of docs/python.md run, cut down to a few steps."""

import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tf_hrl

ROOT = Path(__file__).parents[1]
BRIEF = {
    "TaskParameters.eager": True,
    "EnvironmentParameters.num_envs": 1,
    "EnvironmentParameters.max_frames": 2,
    "AgentParameters.memory_size": 50,
    "ScheduleParameters.heatup_steps": 0,
    "ScheduleParameters.steps_between_evaluation_periods": 2,
    "EnvironmentEpisodes.num_steps": 1,
}


@pytest.fixture(autouse=True)
def brief(tmp_path, monkeypatch):
    init, train = tf_hrl.Model.__init__, tf_hrl.Model.train

    def small_init(self, config, settings=(), **options):
        own = {"AgentParameters.updates_per_step": 0.5} if "dqn" in config else {}
        init(self, config, settings=BRIEF | own | dict(settings), **options)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tf_hrl.Model, "__init__", small_init)
    monkeypatch.setattr(tf_hrl.Model, "train", lambda self, _, **rest: train(self, 2, **rest))


def run(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


def test_each_example_has_a_test():
    assert all(f"test_{path.stem}" in globals() for path in (ROOT / "examples").glob("*.py"))


def test_tending_skills():
    fetch, load, _ = run("tending_skills")["SKILLS"]
    seen = {"hand": np.zeros(2), "part": np.array([0.075, 0.0]), "holding": [0]}
    assert fetch.act(seen) == pytest.approx([0.5, 0, 1])
    assert (fetch.can_start(seen), load.can_start(seen)) == (True, False)


def test_quick_start(capsys):
    run("quick_start")
    assert "success 0, episodes 50" in capsys.readouterr().out
    assert Path("runs/maze/policy/1/saved_model.pb").exists()


def test_keras_torso(capsys):
    weights = run("keras_torso")["model"].graph.get_weights()
    shapes = [each.shape for each in weights.columns["level_0/agent/network/weights"]]
    assert shapes[:4] == [(4, 64), (64,), (64,), (64,)]  # its dense layer, then its layer norm
    assert re.search("The first action is [01]", capsys.readouterr().out)


def test_new_agent():
    model = run("new_agent")["model"]
    assert model.graph.levels[0].agent.temperature == 0.05
    assert model.metrics[-1]["levels"][0]["loss"] > 0


def test_new_directive():
    assert run("new_directive")["model"].graph.levels[1].in_action_space.size == 2


def test_recurrent_agent():
    assert run("recurrent_agent")["model"].metrics[-1]["levels"][0]["loss"] > 0


def test_callback(capsys, monkeypatch):
    model = run("callback")["model"]
    assert "step 2: return 2.0\nStopped at step 2" in capsys.readouterr().out

    page = (ROOT / "docs/python.md").read_text("utf-8")
    (trackers,) = (x for x in re.findall(r"```python\n(.*?)```", page, re.S) if "mlflow" in x)
    monkeypatch.setitem(sys.modules, "mlflow", mlflow := mock.MagicMock())
    exec(trackers, {"tf_hrl": tf_hrl, "model": model})
    logged = {(key, x.kwargs["step"]) for x in mlflow.log_metrics.mock_calls for key in x.args[0]}
    assert {("eval/return_mean", 4), ("train/wall_seconds", 4)} <= logged
