import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.commands import metrics
from tests.report.written import write_run
from tests.sweep.stored import store_result
from tf_hrl.core.errors import UsageError
from tf_hrl.sweep.search import Range, Search, score_of, search_space
from tf_hrl.sweep.summary import Summary, ranking
from tf_hrl.sweep.trials import Variant

RANGES = ["level_1/TD3Agent.tau = (1e-3, 0.1, 'log')", "TD3Agent.batch_size = (8, 64)"]
GRID = ["TD3Agent.hidden_sizes = [[4], [8, 8]]"]


def search(root, ranges=RANGES):
    return Search(Variant("maze", ["td3"]), *search_space(ranges, GRID), [3, 5], 30, root)


def point(tau):
    sizes = {"TD3Agent.hidden_sizes": "TD3Agent.hidden_sizes = [8, 8]"}
    return {"level_1/TD3Agent.tau": tau, "TD3Agent.batch_size": 9} | sizes


def test_a_point_becomes_bindings_on_each_seed(tmp_path):
    first, second = search(tmp_path).trials_at(point(0.0123456))
    assert (first.seed, second.seed, first.variant) == (3, 5, second.variant)
    bound = [first.variant.config().value(f"TD3Agent.{x}") for x in ("tau", "batch_size")]
    assert bound == [0.0123, 9]
    assert first.variant.label.endswith("TD3Agent.hidden_sizes = [8, 8]")
    assert [x.is_whole for x in search(tmp_path).ranges.values()] == [False, True]


@given(st.floats(1e-9, 1e9), st.floats(1e-6, 1e6), st.floats(0, 1), st.booleans())
def test_rounding_stays_in_the_range_and_near_the_value(low, width, share, log):
    span = Range(low, low * (1 + width), log)
    value = span.low + share * (span.high - span.low)
    assert span.low <= span.rounded(value) <= span.high
    assert abs(span.rounded(value) - value) <= 0.0051 * (value if log else span.high - span.low)


@pytest.mark.parametrize(
    "text", ["[1, 2]", "(2, 1)", "(0, 1, 'log')", "(1, 2, 3)", "('a', 'b')", "(0, 1e999)", "1"]
)
def test_what_is_no_range_is_refused(tmp_path, text):
    with pytest.raises(UsageError, match="not one binding with a range"):
        search(tmp_path, [f"TD3Agent.tau = {text}"])


def test_a_setting_is_searched_once(tmp_path):
    with pytest.raises(UsageError, match="twice"):
        search(tmp_path, ["TD3Agent.hidden_sizes = (1, 2)"])


def test_points_are_kept_for_the_same_space_alone(tmp_path):
    points = [point(0.01), point(0.02), point(0.010001)]
    search(tmp_path).store(points)
    assert search(tmp_path).points() == points
    assert len(search(tmp_path).trials_so_far()) == 2
    with pytest.raises(UsageError, match="Give the same --search"):
        search(tmp_path, RANGES[:1]).points()


def test_the_ranking_puts_a_point_with_a_stopped_run_last(tmp_path):
    groups = [search(tmp_path).trials_at(point(tau)) for tau in (0.01, 0.02, 0.03)]
    for trials, values in zip(groups, ([1.0], [0.5, 0.5], [0.95, 0.95]), strict=True):
        for trial, value in zip(trials, values, strict=False):
            store_result(trial, value)
    groups[0][1].store_ending(stopped_at=100)
    _, *rows = ranking([Summary.of(each) for each in groups]).splitlines()
    assert [row.partition("tau = ")[2][:4] for row in rows] == ["0.03", "0.02", "0.01"]
    assert "met, stopped early" in rows[-1]


def test_a_point_is_scored_on_all_its_seeds_or_not_at_all(tmp_path):
    first, second = trials = search(tmp_path).trials_at(point(0.01))
    store_result(first, 1.0)
    assert score_of(trials) is None
    second.store_ending(stopped_at=100, last_score=0.5)
    assert score_of(trials) == 0.75
    second.store_ending(error="The loss became NaN.")
    assert score_of(trials) == -math.inf


def test_the_search_moves_away_from_points_whose_only_surviving_seed_scores_best(tmp_path):
    for trial in search(tmp_path).trials():
        trial.root.parent.mkdir(exist_ok=True)
        tau = trial.variant.config().value("TD3Agent.tau")
        if tau > 0.01 and trial.seed == 5:
            trial.store_ending(error="The loss became NaN.")
        else:
            store_result(trial, 100.0 if tau > 0.01 else 1.0)
    fails = [x["level_1/TD3Agent.tau"] > 0.01 for x in search(tmp_path).points()]
    assert len(fails) == 30
    assert np.mean(fails[10:]) <= 0.25 < np.mean(fails[:10])
    assert all(trial.result() for trial in search(tmp_path).trials())  # It draws no further point.


def test_scores_are_the_evaluations_so_far(tmp_path):
    trial = search(tmp_path).trials_at(point(0.01))[0]
    assert trial.scores() == []
    write_run(trial.root)
    lines = [x for x in metrics(trial.root) if x["phase"] == "eval"]
    assert trial.scores() == [(x["env_steps"], x["return_mean"]) for x in lines] != []
