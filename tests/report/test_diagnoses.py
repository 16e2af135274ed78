import pytest

from tests.report.written import write_run
from tf_hrl.report.diagnoses import diagnose
from tf_hrl.report.records import read_groups

NEVER_REACHES = {"level_1/reach_rate": lambda t: 0.0}
CASES = {
    "healthy": ({}, None),
    "goals as directions": (NEVER_REACHES, None),
    "a Q that starts far off": ({"level_0/q": lambda t: -4 - 200 * (1 - t) ** 2}, None),
    "a large Q that is right": (
        dict.fromkeys(["level_0/q", "level_0/discounted_return"], lambda t: 5000 * t),
        None,
    ),
    "lost worker": (
        NEVER_REACHES | {"level_1/goal_distance": lambda t: 3.0},
        "level_1 does not reach its goals",
    ),
    "stuck": ({"level_0/at_bounds": lambda t: t}, "level_0's goals are stuck at their bounds"),
    "overestimate": ({"level_0/q": lambda t: 40 * t}, "level_0's Q is diverging"),
    "a Q that drags its bootstrapped return along": (
        {"level_1/q": lambda t: 10 ** (5 * t), "level_1/discounted_return": lambda t: 9 ** (5 * t)},
        "level_1's Q is diverging",
    ),
    "idle": ({"level_0/updates": lambda t: 0}, "level_0 has not been updated"),
    "no signal": ({"return_mean": lambda t: 0.0}, "The task's reward tells the agent nothing"),
    "collapse": ({"success_rate": lambda t: float(t < 0.5)}, "The policy lost what it had learnt"),
    "late success": ({"success_rate": lambda t: float(t == 1)}, None),
    "miss": ({"success_rate": lambda t: t / 2}, "No evaluation met the mark"),
}


def findings(root):
    return diagnose(read_groups([root])[0].runs[0])


@pytest.mark.parametrize(("changes", "title"), CASES.values(), ids=CASES)
def test_each_failure_is_named_and_nothing_else_is(tmp_path, changes, title):
    found = findings(write_run(tmp_path, changes))
    assert [finding.title for finding in found] == ([title] if title else [])


def test_a_finding_gives_its_figures(tmp_path):
    (finding,) = findings(write_run(tmp_path, CASES["lost worker"][0]))
    assert "reaches 0.0% of them, and ends 3 away" in finding.evidence


def test_a_few_lines_show_no_trend(tmp_path):
    assert findings(write_run(tmp_path, CASES["lost worker"][0], periods=3)) == []
