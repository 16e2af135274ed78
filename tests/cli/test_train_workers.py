"""`train --workers 2`, with this process as the chief: stops, deaths and resumes."""

import json
import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

from tests.commands import TINY, command, metrics, script, weights
from tf_hrl.runs.checkpoints import Checkpoints

CONFIG = f"""import tests.cli.test_train_workers
{TINY}
EnvironmentParameters.env = 'tests.cli.test_train_workers:Signalled-v0'
TaskParameters.eager = True
TaskParameters.average_every = 1
ScheduleParameters.improve_steps = 14
ScheduleParameters.steps_between_evaluation_periods = 8
"""


class Signalled(gymnasium.Wrapper):
    """Outside the chief, it notes the sockets and sends itself $SIGNAL after a checkpoint."""

    def __init__(self):
        super().__init__(gymnasium.make("Pendulum-v1").unwrapped)

    def step(self, action):
        is_due = "SIGNAL" in os.environ and any(Path("run").glob("checkpoints/step_*.npz"))
        if is_due and os.environ["CHIEF"] == str(os.getppid()):
            both = psutil.Process(), psutil.Process().parent()
            listening = [x for each in both for x in each.net_connections() if x.status == "LISTEN"]
            Path("seen.json").write_text(json.dumps([os.getpid(), listening]))
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))
        return super().step(action)


gymnasium.register("Signalled-v0", lambda: Signalled())


@pytest.fixture
def flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHIEF", str(os.getpid()))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    Path("tiny.gin").write_text(CONFIG)
    return ["--gin_file", "tiny.gin", "--workers", 2, "--root_dir"]


def last_checkpoint():
    return Checkpoints(Path("run/checkpoints")).last_whole()[0]


def test_a_run_opens_no_port_and_stops_with_a_checkpoint_on_any_signal(flags, monkeypatch, capsys):
    cluster = {"worker": ["127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"]}
    task = {"type": "worker", "index": 0}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))  # is ignored
    monkeypatch.setenv("SIGNAL", str(int(signal.SIGTERM)))
    assert command("train", *flags, "run") == 143
    other, listening = json.loads(Path("seen.json").read_text())
    assert (listening, psutil.pid_exists(other)) == ([], False)
    last = last_checkpoint()
    assert f"with a checkpoint at step {last.env_steps}." in capsys.readouterr().out
    assert 0 < last.env_steps < 16
    for name, weight in last.weights.items():
        np.testing.assert_array_equal(last.state[f"worker_1/{name}"], weight)
    replays = [x for name, x in last.state.items() if name.endswith("/ring/items")]
    assert not np.array_equal(*replays)


@pytest.mark.slow
def test_a_run_outlives_a_process_and_ends_as_an_unbroken_one_on_ray(flags, monkeypatch, capsys):
    monkeypatch.setenv("SIGNAL", str(int(signal.SIGKILL)))
    assert command("train", *flags, "run") == 2
    assert "Process 1 was killed by signal 9" in capsys.readouterr().err
    step = last_checkpoint().env_steps

    monkeypatch.delenv("SIGNAL")
    assert command("train", "--root_dir", "run") == 0  # The folder knows its number of processes.
    assert f"Resuming from the checkpoint at step {step}" in capsys.readouterr().out

    monkeypatch.setenv("RAY_worker_niceness", "0")  # or other tests would starve it
    done = script("train", *flags, "unbroken", "--ray", "local", cwd=Path.cwd())
    assert done.returncode == 0, done.stderr
    assert weights(Path("run")) == weights(Path("unbroken"))
    assert metrics(Path("run")) == metrics(Path("unbroken"))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--workers", 0], "at least 1"),
        (["--workers", 10**6], "Lower train.workers"),
        (["--ray", "somewhere"], "HOST:PORT"),
        (["--gin_param", "EnvironmentParameters.single_copy = True"], "single copy"),
    ],
)
def test_what_cannot_start_is_refused(flags, capsys, more, message):
    assert command("train", *flags, "run", *more) == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()
