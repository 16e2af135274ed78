import pytest

from tests.report.written import write_run
from tf_hrl.report.diagnoses import diagnose
from tf_hrl.report.records import read_groups


def encoder(spread, one_way):
    return {
        "level_1/encoder_spread": lambda t: spread,
        "level_1/encoder_one_way": lambda t: one_way,
    }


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
    "a sound encoder": (encoder(spread=1.2, one_way=0.03), None),
    "collapsed encoder": (encoder(spread=0.01, one_way=0.0), "level_1's encoder has collapsed"),
    "clock": (encoder(spread=5, one_way=0.99), "level_1's encoder has latched on to a clock"),
    "distinct skills": ({"level_1/skills_distinctness": lambda t: t / 2}, None),
    "equal skills": ({"level_1/skills_distinctness": lambda t: 0.01}, "level_1's skills stay put"),
    "a moved object": ({"level_0/moved_rate": lambda t: 0.2}, None),
    "a still one": ({"level_0/moved_rate": lambda t: 0.0}, "The object hardly ever moves"),
    "idle": ({"level_0/updates": lambda t: 0}, "level_0 has not been updated"),
    "no signal": ({"return_mean": lambda t: 0.0}, "No reward has been found yet"),
    "collapse": ({"success_rate": lambda t: float(t < 0.5)}, "The policy lost what it had learnt"),
    "late success": ({"success_rate": lambda t: float(t == 1)}, None),
    "miss": ({"success_rate": lambda t: t / 2}, "No evaluation met the pass threshold"),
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


def test_no_reward_is_named_from_the_first_line(tmp_path):
    (finding,) = findings(write_run(tmp_path, CASES["no signal"][0], periods=2))
    assert finding.title == "No reward has been found yet"


def test_a_few_lines_show_no_trend(tmp_path):
    assert findings(write_run(tmp_path, CASES["lost worker"][0], periods=3)) == []
