"""Comparisons, made by the sweep command from runs that are written instead of trained."""

import contextlib
import csv
import shutil
from xml.etree import ElementTree

import pytest

from tests.cli.test_report import Page
from tests.commands import command
from tests.report.written import write_run
from tests.sweep.stored import slot_that, store_result
from tf_hrl.report.comparison import Comparison
from tf_hrl.report.records import read_groups
from tf_hrl.report.tables import Table, csv_text
from tf_hrl.runs.folder import RunFolder
from tf_hrl.sweep import pool

ODD = "=1+<b>x"
REFUSAL = "@ODD <script> needs discrete actions."
# By preset and task: each seed's score, None for a crash, or else why it does not fit.
SCORES = {
    "td3": {"A-v0": [0, 10], "B-v0": [-300, -100], "C-v0": [5, 5]},
    ODD: {"A-v0": [20, 40], "B-v0": [-200, -100], "C-v0": REFUSAL},
}


def sweep(folder, scores, *flags, steps=None):
    """Returns the exit status, and the trials that were started."""
    launched = []

    def launch(trial, attempt, variables):
        launched.append(trial)
        trial.root.parent.mkdir(exist_ok=True)
        seeds = scores[trial.variant.name][trial.variant.env]
        if isinstance(seeds, str):
            trial.store_ending(misfit=seeds)
        elif (score := seeds[trial.seed]) is not None:
            write_run(trial.root, {"return_mean": lambda t: score * t}, trial.seed, periods=4)
            length = {"env_steps": (steps or {}).get(trial.variant.name, 4000)}
            run = RunFolder(trial.root)
            run.write_record(run.read_record() | length | {"fresh_evaluation": {"success_rate": 7}})
            store_result(trial, score, threshold=-1e9, **length)
        return 0

    for preset in scores:
        (folder / f"{preset}.gin").touch()
    flags += ("--preset", *(f"{x}.gin" for x in scores), "--env", *next(iter(scores.values())))
    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(folder):
        patch.setattr(pool, "Slot", slot_that(launch))
        patch.setattr(pool, "_POLL_SECONDS", 0.01)
        return command("sweep", *flags, "--seeds", "0-1", "--jobs", 1, "--root_dir", "s"), launched


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    status, launched = sweep(folder, SCORES)
    assert (status, len(launched)) == (0, 11)  # A misfit is tried on one seed.
    return folder / "s"


def rows(root, name):
    with (root / "report" / f"{name}.csv").open(newline="") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))[1:]


def test_the_overall_mean_pools_scaled_scores_on_the_tasks_that_all_fit(root):
    # Scaled, td3 has 0 and 0.25 on A, and 0 and 1 on B. The other has 0.5 and 1 on each.
    assert rows(root, "means")[:3] == [
        ["td3", "Overall", 0.125, 0, 0.625],
        [f"'{ODD}", "Overall", 0.75, 0.5, 1],
        ["td3", "A-v0", 5, 0, 10],
    ]
    assert "A-v0 0 and 40; B-v0 -300 and -100." in (root / "report/comparison.md").read_text()
    # td3 loses every pair on A, and on B it wins one of four and ties one.
    assert [row[:4] for row in rows(root, "improvement")] == [["td3", f"'{ODD}", 2, 1.5 / 8]]


def test_curves_go_as_far_as_every_seed_does(root):
    curves = {tuple(row[:4]): row[4:] for row in rows(root, "curves")}
    assert curves["td3", "A-v0", "env_steps", 2000] == [2.5, 0, 5]
    assert curves["td3", "Overall", "env_steps", 4000] == [0.125, 0, 0.625]
    # The seeds take 3 and 4 s for each quarter of the run.
    seconds = [key[3] for key in curves if key[:3] == ("td3", "A-v0", "wall_seconds")]
    assert seconds == [4, 6, 8, 9, 12]
    assert curves["td3", "A-v0", "wall_seconds", 12] == [3.75, 0, 7.5]


def test_the_page_names_a_misfit_and_the_figures_are_vectors(root):
    page = Page(root / "report/index.html")
    assert f"{ODD} does not fit C-v0: {REFUSAL}" in page.text
    assert not {"script", "b"} & {tag for tag, _ in page.tags}
    assert rows(root, "scores")[-1] == [
        f"'{ODD}",
        "C-v0",
        "return_mean",
        1,
        "",
        "",
        "",
        f"'{REFUSAL}",
    ]
    for name in ("scores", "by_steps", "by_time"):
        assert (root / f"report/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert ElementTree.parse(root / f"report/{name}.svg").getroot().tag.endswith("svg")
    assert not (root / "report/learning.png").exists()


def test_a_run_has_the_sweeps_score_until_it_trains_on(root, tmp_path):
    shutil.copytree(root / "td3-A-v0", tmp_path / "copy")
    run = read_groups([tmp_path / "copy/seed1"])[0].runs[0]
    assert run.score[0] == 10
    run.record["env_steps"] += 1
    assert run.score[0] == 7


def test_report_writes_a_moved_comparison_again_and_spares_an_edited_file(root, tmp_path):
    moved = shutil.copytree(root, tmp_path / "moved")
    (moved / "report/curves.csv").unlink()
    assert command("report", "--root_dir", moved) == 0
    assert rows(moved, "curves") == rows(root, "curves")
    (moved / "report/comparison.md").write_text("mine")
    (moved / "results.json").write_text("[]")
    assert (
        command("report", "--root_dir", moved / "td3-A-v0", "--output_dir", moved / "report") == 0
    )
    assert (moved / "report/comparison.md").read_text() == "mine"
    assert not (moved / "report/means.csv").exists()


def test_a_lost_seed_leaves_no_figure_that_would_include_it(tmp_path, capsys):
    scores = {"a": {"A-v0": [1, None], "B-v0": [3, 3]}, "b": {"A-v0": [0, 0], "B-v0": [3, 3]}}
    assert sweep(tmp_path, scores, "--no_reports", steps={"a": 9000})[0] == 1
    printed = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "Overall (scaled score) - 0.25 [0.25, 0.25]" in printed
    assert "A-v0 (return_mean) only 1 of 2 scored 0 [0, 0]" in printed
    assert "a b 2 -" in printed
    assert "The presets took different numbers of steps on B-v0." in printed


def test_success_rates_are_not_stretched_and_a_preset_that_fits_nothing_is_a_slip(tmp_path, capsys):
    rates = {"a": [0.5, 0.5], "b": [0.75, 0.75], "c": REFUSAL}
    scores = {preset: {"A-v0": x, "B-v0": x} for preset, x in rates.items()}
    metric = "PresetValidationParameters.metric = 'success_rate'"
    assert sweep(tmp_path, scores, "--no_reports", "--gin_param", metric)[0] == 2
    assert "Every run of c was refused" in capsys.readouterr().err
    overall = Comparison.read(tmp_path / "s").means["Overall"]
    assert [x.value for x in overall.values()] == [0.5, 0.75, None]


def test_text_stays_text_in_csv_and_markdown():
    assert csv_text([["-a", " =b", "c;=d", -1.5]]) == """"'-a","' =b","c;=d",-1.5\r\n"""
    table = Table("T", [["<i>a|b", "![x](y)", "_c_d *e*", "1 [0, 2]"]], ["one\n# two"])
    assert table.markdown().splitlines()[2::3] == [
        r"| \<i>a\|b | ![x\](y) | \_c_d \*e\* | 1 [0, 2] |",
        r"one \# two",
    ]
