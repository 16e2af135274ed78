"""`train` with two real processes on loopback: deaths, stops and resumes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.commands import SCRIPTS, TINY, command, metrics, script
from tf_hrl.parallel.cluster import Cluster
from tf_hrl.parallel.launcher import free_addresses
from tf_hrl.runs.checkpoints import Checkpoints

CONFIG = f"""{TINY}
TaskParameters.average_every = 1
ScheduleParameters.improve_steps = 1000
ScheduleParameters.steps_between_evaluation_periods = 20
"""
PATIENCE = 600


@pytest.fixture
def flags(tmp_path):
    (tmp_path / "tiny.gin").write_text(CONFIG)
    return ["--gin_file", tmp_path / "tiny.gin", "--root_dir", tmp_path / "run", "--eager"]


@contextlib.contextmanager
def training(*arguments, **variables):
    line = [sys.executable, SCRIPTS / "train.py", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(line, env=os.environ | variables, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_a_checkpoint(process, root, after=0):
    deadline = time.monotonic() + PATIENCE
    while max(Checkpoints(root / "checkpoints").paths(), default=0) <= after:
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.1)


def last_checkpoint(root):
    return Checkpoints(root / "checkpoints").last_whole()[0]


def first_child(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    if not children.exists():
        pytest.skip("needs /proc to find the worker")
    return int(children.read_text().split()[0])


@pytest.mark.slow
def test_a_run_outlives_the_death_of_either_worker(flags, tmp_path, capsys):
    root, addresses = tmp_path / "run", free_addresses(2)
    configs = [Cluster(addresses, place).as_tf_config() for place in range(2)]
    with (
        training(*flags, TF_CONFIG=configs[0]) as chief,
        training(*flags, TF_CONFIG=configs[1]) as other,
    ):
        wait_for_a_checkpoint(chief, root)
        chief.kill()
        output = other.communicate(timeout=PATIENCE)[0]
    assert other.returncode == 1, output
    assert f"Worker 0 at {addresses[0]} has gone" in output
    assert "Traceback" not in output
    assert json.loads((root / "run.json").read_text())["workers"] == 2

    with training(*flags, "--workers", 2) as chief:
        wait_for_a_checkpoint(chief, root, after=last_checkpoint(root).env_steps)
        os.kill(first_child(chief), signal.SIGKILL)
        output = chief.communicate(timeout=PATIENCE)[0]
    assert chief.returncode == 1, output
    assert "Worker 1 was killed by signal 9" in output

    assert command("train", *flags) == 2
    assert "train.workers: 2 in the run, 1 now" in capsys.readouterr().err

    # The folder knows its number of workers.
    step = last_checkpoint(root).env_steps
    result = script("train", "--root_dir", root, "--eager", "--max_steps", step + 8, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert f"Resuming from the checkpoint at step {step:,}" in result.stdout
    steps = [line["env_steps"] for line in metrics(root) if line["phase"] == "train"]
    assert steps == list(range(2, step + 9, 2))
    assert [path.name for path in (root / "policy").iterdir()] == ["1"]
    last = last_checkpoint(root)
    for name, weight in last.weights.items():
        np.testing.assert_array_equal(last.state[f"worker_1/{name}"], weight)
    replay = "training/trainers/level_0/memory/ring/items"
    assert not np.array_equal(last.state[replay], last.state[f"worker_1/{replay}"])


@pytest.mark.slow
def test_a_signal_to_another_worker_stops_all_with_a_checkpoint(flags, tmp_path):
    with training(*flags, "--workers", 2) as chief:
        wait_for_a_checkpoint(chief, tmp_path / "run")
        worker = first_child(chief)
        os.kill(worker, signal.SIGTERM)
        output = chief.communicate(timeout=PATIENCE)[0]
    assert chief.returncode == 143, output
    assert f"with a checkpoint at step {last_checkpoint(tmp_path / 'run').env_steps:,}." in output
    assert not Path(f"/proc/{worker}").exists()


@pytest.mark.parametrize(
    ("tf_config", "workers", "message"),
    [
        ("", 0, "--workers must be"),
        ("{", 2, "TF_CONFIG is '{'"),
        (Cluster(["127.0.0.1:1", "127.0.0.1:2"], 0).as_tf_config(), 3, "lists 2 workers"),
    ],
)
def test_bad_workers_are_refused(flags, tmp_path, monkeypatch, capsys, tf_config, workers, message):
    monkeypatch.setenv("TF_CONFIG", tf_config)
    assert command("train", *flags, "--workers", workers) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
