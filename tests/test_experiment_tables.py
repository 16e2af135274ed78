"""The benchmarks that are lists of experiments, with stored results in place of training."""

import runpy
import sys
from pathlib import Path

import pytest

from tests.sweep.stored import store_result
from tf_hrl.sweep import pool

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def benchmark(tmp_path, monkeypatch):
    """Runs a script on `page`. Gives its exit status and the labels of what it trained."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setenv("PYTHONPATH", "")

    def run(name, page, *flags):
        trained = []

        def run_trials(trials, jobs):
            for trial in trials:
                trained.append(trial.label)
                store_result(trial, 1 - trial.seed / 4, bsuite_episode=trial.seed * 1000 or None)

        monkeypatch.setattr(pool, "run_trials", run_trials)
        places = ["--root_dir", str(tmp_path / "runs"), "--page", str(page)]
        monkeypatch.setattr(sys, "argv", [name, *flags, *places])
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(BENCHMARKS / f"{name}.py"), run_name="__main__")
        return ended.value.code, trained

    return run


def page_for(name, folder):
    (page := folder / "page.md").write_text(f"<!-- {name}:begin -->\n<!-- {name}:end -->\n")
    return page


def test_deep_sea_runs_only_what_is_missing_and_lists_each_seed(benchmark, tmp_path):
    page = page_for("deep_sea", tmp_path)
    assert benchmark("deep_sea", page, "size-10", "--seeds", "0") == (0, ["size-10, seed 0"])
    assert "| 10 | 1,000 | never; not run; not run | 1; not run; not run |" in page.read_text()

    assert benchmark("deep_sea", page, "size-1*") == (0, ["size-10, seed 1", "size-10, seed 2"])
    assert "| 10 | 1,000 | never; 1,000; 2,000 | 1; 0.75; 0.5 |" in page.read_text()
    assert "| 50 | 8,200 | not run | not run |" in page.read_text()


def test_the_ants_picture_goes_beside_the_page(benchmark, tmp_path):
    page = page_for("ant_blocks", tmp_path)
    assert benchmark("ant_blocks", page, "fall")[0] == 0
    assert "| Ant Fall | 1; 0.75; 0.5 | 1,000; never; never |" in page.read_text()
    assert (tmp_path / "images" / "ant_blocks.png").exists()


def test_a_page_without_markers_is_refused_before_any_training(benchmark, tmp_path, capsys):
    assert benchmark("deep_sea", page_for("other", tmp_path)) == (2, [])
    assert "needs the lines <!-- deep_sea:begin -->" in capsys.readouterr().err
