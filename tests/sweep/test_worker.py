import time

import pytest

from tf_hrl.runs.folder import RunFolder
from tf_hrl.sweep import pool, verdict, worker
from tf_hrl.sweep.trials import Trial, Variant


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    """Attempts a trial whose run takes eight steps at a time. A kill undoes its last write."""
    folder, left_by_a_kill = RunFolder(tmp_path / "seed0"), {}

    def train(trial, *_):
        steps = max(-(-trial.variant.overrides["train.max_steps"] // 8) * 8, last_step())
        folder.write_record({"finished": True, "env_steps": steps, "wall_seconds": 1})
        folder.checkpoints.mkdir(exist_ok=True)
        (folder.checkpoints / f"step_{steps:012}.npz").touch()
        left_by_a_kill.update(trial.stored())

    def last_step():
        return folder.read_record()["env_steps"] if folder.record.exists() else 0

    def attempt(max_steps, is_killed=False):
        overrides = {"train.max_steps": max_steps, "train.report": False}
        trial = Trial(Variant("td3", ["td3"], overrides=overrides), 0, folder.root)
        worker.run_trial(trial, worker.Attempt(), time.time())
        if is_killed:
            trial.store(left_by_a_kill)
            assert "left no result" in pool.collect(trial, -9)
        return trial.stored()

    monkeypatch.setattr(worker, "_train", train)
    monkeypatch.setattr(verdict, "judge_run", lambda *_: {"figures": {}, "value": last_step()})
    return attempt


def test_an_extension_that_is_killed_before_its_result_is_judged_next_time(attempt):
    assert attempt(8)["value"] == 8
    attempt(12, is_killed=True)
    assert "another length" in attempt(8)["refused"]
    result = attempt(12)
    assert (result.get("refused"), result["value"]) == (None, 16)


def test_a_kill_does_not_let_a_longer_run_pass_for_a_shorter_one(attempt):
    assert attempt(16)["value"] == 16
    attempt(8, is_killed=True)
    assert "another length" in attempt(8)["refused"]
