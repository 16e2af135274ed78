"""What `train` leaves in a folder, and what it does on finding one."""

import argparse
import errno
import json
import os
import shutil

import pytest
import tensorflow as tf

from tests.commands import TINY, command, files, metrics, weights
from tf_hrl.api import run
from tf_hrl.cli import train as train_command
from tf_hrl.runs.checkpoints import Checkpoints

BROKEN_ENV = """
import gin, gymnasium, pathlib

class Breaks(gymnasium.Wrapper):
    def step(self, action):
        if pathlib.Path(__file__).with_name("run").joinpath("run.json").exists():
            raise KeyError("my own mistake")
        return super().step(action)  # The trial before training passes.

@gin.configurable
def breaking_pendulum():
    return Breaks(gymnasium.make("Pendulum-v1"))
"""


def train(root, *flags):
    return command(
        "train", "--gin_file", root.parent / "tiny.gin", "--root_dir", root, "--eager", *flags
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my runs é")
    (folder / "tiny.gin").write_text(TINY)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(run, "checkpoint_is_due", lambda *_: True)
        assert command("train", "--gin_file", "tiny.gin", "--eager", "--seed", 0) == 0
    return folder / "runs/tiny-Pendulum-v1-seed0"


@pytest.fixture
def root(finished, tmp_path):
    """A copy of the finished run, beside its gin file."""
    (tmp_path / "tiny.gin").write_text(TINY)
    return shutil.copytree(finished, tmp_path / "run")


def test_the_folder_holds_a_record_metrics_events_and_a_policy(finished, capsys):
    record = json.loads((finished / "run.json").read_text())
    assert (record["seed"], record["threads"], record["env_steps"]) == (0, 1, 6)
    assert record["versions"]["tensorflow"] == tf.__version__
    assert {"train", "evaluate", "checkpoint", "export"} <= record["seconds"].keys()
    lines = metrics(finished)
    assert [(line["phase"], line["env_steps"]) for line in lines] == [
        ("train", 2), ("train", 4), ("eval", 4), ("train", 6), ("eval", 6)
    ]  # fmt: skip
    _, best_step = Checkpoints(finished / "checkpoints").weights("best")
    assert record["exported"] == {"version": 1, "env_steps": best_step}
    assert (finished / "policy/1/saved_model.pb").exists()
    assert command("evaluate", "--root_dir", finished, "--episodes", 1) == 0
    fresh = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert record["fresh_evaluation"]["return_mean"] == pytest.approx(fresh["return_mean"])

    (events,) = (finished / "tensorboard").iterdir()
    logged = {
        (value.tag, event.step): value.simple_value
        for event in tf.compat.v1.train.summary_iterator(str(events))
        for value in event.summary.value
    }
    assert logged["eval/return_mean", 6] == pytest.approx(lines[-1]["return_mean"])
    assert logged["train_level_0/loss", 6] == pytest.approx(lines[-2]["levels"][0]["loss"])


@pytest.mark.parametrize(
    "flags", [[], ["--max_steps", 4], ["--gin_param", "TD3Agent.hidden_sizes = (4.0,)"]]
)
def test_a_finished_run_says_so_and_changes_nothing(root, capsys, flags):
    before = files(root)
    assert train(root, *flags) == 0
    assert "already finished, at step 6" in capsys.readouterr().out
    assert files(root) == before


def test_a_launchers_tf_config_is_ignored(root, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"ps": []}}')
    assert train(root) == 0


def test_another_config_is_refused_with_the_differences_named(root, capsys):
    before = files(root)
    assert train(root, "--seed", 1, "--gin_param", "TD3Agent.tau = 0.5", "--max_steps", 9) == 2
    assert sorted(capsys.readouterr().err.splitlines()[1:-1]) == [
        "  TD3Agent.tau: 0.005 in the run, 0.5 now (--gin_param TD3Agent.tau = 0.5)",
        "  train.seed: 0 in the run, 1 now (--seed 1)",
    ]
    assert files(root) == before


def test_a_damaged_checkpoint_is_passed_over_and_the_run_ends_the_same(root, finished, capsys):
    (_, newest), (step_before, _), *_ = Checkpoints(root / "checkpoints").paths().items()
    newest.write_bytes(newest.read_bytes()[:-100])
    with (root / "metrics.jsonl").open("a") as file:
        file.write('{"phase": "tr')
    assert train(root) == 0
    said = capsys.readouterr().out
    assert f"{newest} is damaged" in said
    assert f"checkpoint at step {step_before}:" in said
    assert (weights(root), metrics(root)) == (weights(finished), metrics(finished))


@pytest.mark.parametrize(
    ("harm", "word"), [(lambda path: path.write_text("x"), "damaged"), (os.remove, "gone")]
)
def test_a_run_with_no_whole_checkpoint_is_not_started_afresh(root, capsys, harm, word):
    for path in (root / "checkpoints").iterdir():
        harm(path)
    before = files(root)
    assert train(root, "--max_steps", 8) == 2
    assert f"are all {word}" in capsys.readouterr().err
    assert files(root) == before


def test_a_full_disk_loses_nothing_and_the_folder_alone_resumes(root, capsys, monkeypatch):
    def disk_is_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("numpy.lib.format.write_array", disk_is_full)
        assert train(root, "--max_steps", 8) == 1
    assert "No space left on device" in capsys.readouterr().err

    record = json.loads((root / "run.json").read_text())
    (root / "run.json").write_text(json.dumps(record | {"processor": "Z80"}))
    assert command("train", "--root_dir", root, "--eager") == 0
    said = capsys.readouterr().out
    assert "checkpoint at step 6" in said
    assert "cannot be bit-identical to an unbroken run's: processor was Z80" in said
    assert [line["env_steps"] for line in metrics(root)] == [2, 4, 4, 6, 6, 8, 8]
    assert (root / "policy/2").exists()


def test_the_users_traceback_is_shown_and_a_corrected_config_takes_the_folder(tmp_path, capsys):
    (tmp_path / "tiny.gin").write_text(TINY)
    (tmp_path / "broken_env.py").write_text(BROKEN_ENV)
    broken = "import broken_env\nEnvironmentParameters.env = @breaking_pendulum"
    assert train(tmp_path / "run", "--gin_param", broken) == 2
    error = capsys.readouterr().err
    assert 'broken_env.py", line 7, in step' in error
    assert "tensorflow" not in error

    assert train(tmp_path / "run", "--max_steps", 1) == 0
    assert "Starting from step 0" in capsys.readouterr().out
    assert list(Checkpoints(tmp_path / "run/checkpoints").paths()) == [1]


def test_whatever_changes_the_training_changes_the_default_folder():
    def folder(*flags):
        train_command.add_arguments(parser := argparse.ArgumentParser())
        config = train_command.read_arguments(parser.parse_args(["--gin_file", "td3", *flags]))
        return train_command.default_root_dir(config).name

    assert folder() == folder("--max_steps", "99") == "td3-Pendulum-v1-seed0"
    changes = [f"--gin_param=TD3Agent.tau = {x}" for x in (0.1, 0.2)]
    changes += ["--dataset=a/x.npz", "--dataset=b/x.npz", "--num_envs=3", "--workers=2", "--seed=1"]
    assert len({folder(), *map(folder, changes)}) == 1 + len(changes)
