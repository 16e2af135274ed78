"""The records of the benchmarks, and the manual's tables that are made from them."""

import importlib
import json
import re
from pathlib import Path

import pytest

from tests.sweep.stored import store_result
from tf_hrl.config.registry import Registry
from tf_hrl.sweep import pool

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setenv("PYTHONPATH", "")
    return importlib.import_module


@pytest.fixture
def learn(script, tmp_path, monkeypatch):
    """Runs learning.py at a commit, on empty records. Returns the seeds that it trained."""
    monkeypatch.setattr(script("records"), "FOLDER", tmp_path)

    def run(commit, *arguments, score=1.0):
        trained = []

        def run_trials(trials, jobs):
            for trial in trials:
                trained.append(trial.seed)
                if score is None:
                    trial.store({"seed": trial.seed, "error": "It diverged."})
                else:
                    store_result(trial, score - trial.seed / 4, threshold=0.9)

        monkeypatch.setattr(pool, "run_trials", run_trials)
        monkeypatch.setattr(script("records"), "commit", lambda: commit)
        monkeypatch.setattr(script("harness"), "commit", lambda: commit)
        assert script("learning").main([*arguments, "--root_dir", str(tmp_path / "runs")]) == 0
        return trained

    return run


def test_the_manuals_tables_are_what_the_records_give(script):
    tables, shown = script("tables"), set()
    for page in tables.PAGES:
        assert page.read_text("utf-8") == tables.with_tables(page), "Run benchmarks/tables.py."
        shown |= set(re.findall(r"<!-- (\w+):begin", page.read_text("utf-8")))
    assert shown == {path.stem for path in (BENCHMARKS / "records").iterdir()}


def test_every_recorded_row_has_an_experiment_with_real_settings(script, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS.parent / "examples")
    for name, make in script("experiments").TABLES.items():
        experiments = list(make(tmp_path))
        assert {x["row"] for x in script("records").read(name)} <= {x.row for x in experiments}
        for config in (x.trials(tmp_path)[0].variant.config() for x in experiments):
            assert config.bindings
            registry = Registry(config)
            for x in (x for x in config.bindings if x.parameter):
                assert registry.find(x.name, x.location).accepts(x.parameter), x


def test_only_missing_seeds_are_run_and_each_gets_one_record(learn, script, tmp_path):
    assert learn("aaa", "ants", "Push", "--seeds", "1") == [1]
    assert learn("aaa", "ants", "Push") == [0, 2]
    lines = map(json.loads, (tmp_path / "ants.jsonl").read_text().splitlines())
    assert [(x["seed"], x["commit"], x["score"]) for x in lines] == [
        (1, "aaa", 0.75),
        (0, "aaa", 1.0),
        (2, "aaa", 0.5),
    ]
    assert "| 1 of 3 | 1; 0.75; 0.5 | - | aaa |" in script("tables").table("ants")


def test_a_row_stays_until_a_later_commit_has_all_its_seeds_and_failures_show(learn, script):
    def rows():
        return re.findall(r"of \d \| ([^|]*) \|.* (\w+) \|$", script("tables").table("ants"), re.M)

    learn("aaa", "ants", "Push")
    learn("bbb", "ants", "Push", "--seeds", "0", score=None)
    assert rows() == [("failed", "bbb"), ("1; 0.75; 0.5", "aaa")]
    learn("bbb", "ants", "Push", score=0.5)
    assert rows() == [("failed; 0.25; 0", "bbb")]


def test_auto_is_measured_from_random_play_to_the_best_preset_and_not_to_the_peer(script):
    def runs(method, *scores, **more):
        return [{"row": f"Task: {method}", "score": x, **more} for x in scores]

    rest = runs("random play", -100) + runs("ppo", -30, -10) + runs("dqn", -90) + runs("SB3", 0)
    near = script("tables").near_the_best
    assert near(rest + runs("auto", -27, -29, 20, race_steps=5)) == "2 of 3"  # of -28
    assert near(rest + runs("auto", -27, -29, 20, race_steps=0)) == "1 of 3"  # of -20.8
