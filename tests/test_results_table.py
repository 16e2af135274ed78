import runpy
from pathlib import Path

from tests.sweep.stored import store_result
from tf_hrl.config import preset_headers
from tf_hrl.sweep import pool

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "results.py"
MARK = (
    "PresetValidationParameters.metric = 'success_rate'\n"
    "PresetValidationParameters.threshold = 0.9\n"
)


def test_the_table_is_rewritten_from_what_has_finished(tmp_path, monkeypatch):
    texts = {"deep": "# Baseline: flat\n" + MARK, "flat": "A.b = 1\n", "slow": MARK}
    texts["ant"] = "# Time: about 35 min\n" + MARK
    files = {name: tmp_path / f"{name}.gin" for name in texts}
    for name, path in files.items():
        path.write_text(f"# A purpose.\n{texts[name]}")
    monkeypatch.setattr(preset_headers, "presets", lambda: files)

    def run_trials(trials, jobs):
        for trial in trials:
            solves = trial.variant.label == "deep" and trial.seed != 4
            store_result(trial, float(solves))

    monkeypatch.setattr(pool, "run_trials", run_trials)
    monkeypatch.syspath_prepend(SCRIPT.parent)
    page = tmp_path / "results.md"
    page.write_text("Before.\n<!-- results:begin -->\nstale\n<!-- results:end -->\nAfter.\n")
    main = runpy.run_path(str(SCRIPT))["main"]
    places = ["--root_dir", str(tmp_path / "runs"), "--page", str(page)]

    assert main(["deep", *places]) == 0
    lines = page.read_text().splitlines()
    assert (lines[0], lines[-1]) == ("Before.", "After.")
    assert "stale" not in lines
    assert lines[4].startswith(
        "| **`deep`** | `success_rate >= 0.9` | 9 of 10 | 1, 1, 1, 1, 0, 1, 1, 1, 1, 1 | 1 ["
    )
    assert lines[4].endswith("| 6,500 | 9,000 |")
    assert lines[5].startswith("| flat: `flat` | `success_rate >= 0.9` | 0 of 5 |")
    assert "Not in this table: `slow`." in lines

    files["deep"].write_text(files["deep"].read_text() + "A.b = 2\n")
    assert main(["--table_only", *places]) == 0
    assert "Not in this table: `deep`, `slow`." in page.read_text()
