import base64
import json
from html.parser import HTMLParser

import pytest

from tests.commands import command
from tests.report.written import write_run
from tf_hrl.report import writing

HOSTILE = '<img src=x onerror=alert(1)> $\\frac{$ & "名"'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_one_page_holds_several_runs_and_shows_their_names_as_text(tmp_path, capsys):
    script = "A.b = '</pre><script>alert(1)</script>'"
    stuck = {"level_0/at_bounds": lambda t: 0.97}
    for seed in (0, 1):
        write_run(tmp_path / HOSTILE / f"seed{seed}", stuck if seed else {}, seed, script)
    write_run(tmp_path / "plain")

    assert command("report", "--root_dir", tmp_path) == 0
    assert "stuck at their bounds (1 of 3 runs)" in capsys.readouterr().out
    page = Page(tmp_path / "report" / "index.html")
    assert f"{HOSTILE}/seed1: In the last quarter of the run, 97%" in page.text
    assert script in page.text
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    assert [base64.b64decode(x.removeprefix("data:image/png;base64,")) for x in sources] == [
        (tmp_path / "report" / f"{name}.png").read_bytes()
        for name in ("learning", "level_0", "level_1", "time")
    ]


def test_a_run_with_no_metrics_yet_has_a_page(tmp_path):
    write_run(tmp_path, periods=0)
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 1, "seed": 0}))
    assert command("report", "--root_dir", tmp_path) == 0
    assert [path.name for path in (tmp_path / "report").iterdir()] == ["index.html"]
    text = Page(tmp_path / "report" / "index.html").text
    assert "unfinished" in text
    assert "Too few lines" in text
    assert "None of the usual failures" not in text


def test_a_runs_code_is_run_only_on_trust_and_a_failure_costs_only_the_map(tmp_path):
    run = write_run(tmp_path / "theirs", periods=0, config="import planted_module")
    (run / "planted_module.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    (run / "policy" / "1").mkdir(parents=True)
    (run / "policy" / "1" / "saved_model.pb").touch()
    assert command("report", "--root_dir", tmp_path) == 0
    assert "has no map stored" in Page(tmp_path / "report" / "index.html").text
    assert not (tmp_path / "ran").exists()
    assert command("report", "--root_dir", tmp_path, "--trust") == 0
    assert "could not be played" in Page(tmp_path / "report" / "index.html").text
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "stored", ['{"export": ["1"], "episodes": [{}]}', '{"goals": 3}', "[", "3"]
)
def test_damaged_paths_cost_only_the_map(tmp_path, stored):
    (write_run(tmp_path, periods=0) / "report").mkdir()
    (tmp_path / "report" / "paths.json").write_text(stored)
    assert command("report", "--root_dir", tmp_path) == 0


def test_a_report_replaces_its_own_figures_and_no_others(tmp_path, capsys):
    report = write_run(tmp_path, periods=0) / "report"
    assert command("report", "--root_dir", tmp_path) == 0
    (report / "skills.png").write_text("mine")
    timed = (tmp_path / "run.json").read_text()
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 1, "seed": 0}))
    assert command("report", "--root_dir", tmp_path) == 0
    assert sorted(path.name for path in report.iterdir()) == ["index.html", "skills.png"]
    (report / "time.png").write_text("mine")
    (tmp_path / "run.json").write_text(timed)
    assert command("report", "--root_dir", tmp_path) == 2
    assert "time.png is not a report's" in capsys.readouterr().err
    assert (report / "time.png").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["nowhere"], "no such folder"),
        (["site"], "holds no run"),
        (["damaged"], "metrics.jsonl is damaged"),
        (["run", "--output_dir", "site"], "is not a report"),
        (["run", "--output_dir", "site/index.html"], "is a file"),
    ],
)
def test_bad_input_is_refused(tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run")
    (write_run(tmp_path / "damaged") / "metrics.jsonl").write_text("[1]\n")
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "index.html").write_text("mine")
    assert command("report", "--root_dir", *flags) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "site" / "index.html").read_text() == "mine"


def test_a_report_that_fails_at_the_end_of_a_run_only_says_so(tmp_path, caplog):
    (write_run(tmp_path, periods=0) / "report").touch()
    writing.report_at_the_end([tmp_path], tmp_path)
    assert "No report was written" in caplog.text
