import runpy
from pathlib import Path

from tests.sweep.stored import store_result
from tf_hrl.sweep import pool

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_seeds_run_one_after_another_and_the_table_shows_each(tmp_path, monkeypatch):
    asked, budgets = [], {"planner": 28_000, "her": 30_000}  # less what estimating takes

    def run_trials(trials, jobs):
        for trial in trials:
            asked.append((trial.seed, *trial.variant.gin_files))
            assert trial.variant.overrides["train.max_steps"] == budgets[asked[-1][1]]
            store_result(trial, float(trial.seed == 0))

    monkeypatch.setattr(pool, "run_trials", run_trials)
    monkeypatch.syspath_prepend(BENCHMARKS)
    page = tmp_path / "planner.md"
    page.write_text("<!-- planner:begin -->\n<!-- planner:end -->\n")
    main = runpy.run_path(str(BENCHMARKS / "planner.py"))["main"]
    places = ["--root_dir", str(tmp_path / "runs"), "--page", str(page)]

    assert main(["--rows", "0", "--seeds", "0,3", *places]) == 0
    assert asked == [(0, "planner"), (0, "her"), (3, "planner"), (3, "her")]
    assert "| 30,000 | 0.9 | `planner` | 1 of 2 | 0: 1, 3: 0 |" in page.read_text()
    assert "| 75,000 | 0.9 | `planner` | not run |" in page.read_text()
