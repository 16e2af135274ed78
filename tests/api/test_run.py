"""Which weights are the best, and when they are saved, on a graph whose every return is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from tf_hrl.api.run import Run, checkpoint_is_due
from tf_hrl.graph import PresetValidationParameters, ScheduleParameters
from tf_hrl.runs.settings import TrainSettings
from tf_hrl.training.evaluation import Evaluation


class Graph:
    """An evaluation's return is the skill of the weights plus the luck of that step's episodes."""

    env_steps, seconds, schedule_params = 0, {"train": 2.0}, ScheduleParameters()
    preset_validation_params = PresetValidationParameters(metric="success_rate")

    def __init__(self, spread=10.0):
        self.spread, self.replays, self.is_stopped = spread, 0, False

    def evaluate(self, run, skill, luck=0):
        self.env_steps, self.skill, self.luck = self.env_steps + 1, skill, luck
        run.on_metrics(self, {"phase": "eval", "env_steps": self.env_steps} | self.metrics(skill))

    def metrics(self, skill):
        spread = {"episodes": 25, "return_std": self.spread, "success_rate": 1.0}
        return spread | {"return_mean": float(skill + self.luck)}

    def play(self, steps, weights):
        self.replays += 1
        return None if self.is_stopped else Evaluation(self.metrics(weights["skill"]), [])

    def get_weights(self):
        return {"skill": np.array(self.skill)}

    def get_state(self):
        return {}


def run_of(graph, checkpoint=None):
    run = Run(SimpleNamespace(settings=TrainSettings(graph)), 0)
    if checkpoint:
        run.go_on_from(checkpoint)
    return run


def test_luck_does_not_decide():
    run = run_of(graph := Graph())
    for skill_and_luck in [(1, 4), (3, -2), (2, 2)]:
        graph.evaluate(run, *skill_and_luck)
    assert run.results.best_weights == {"skill": 3}


@pytest.mark.parametrize(("spread", "skills"), [(10.0, (0, 9, -9)), (0.0, (1, 2, 2, 1))])
def test_a_difference_beyond_luck_costs_no_replay_and_the_later_of_equals_wins(spread, skills):
    run = run_of(graph := Graph(spread))
    for skill in skills:
        graph.evaluate(run, skill)
    assert (run.results.best_line["env_steps"], graph.replays) == (len(skills) - 1, 0)


def test_a_comparison_that_a_stop_cut_short_is_made_on_resuming():
    run = run_of(graph := Graph())
    graph.evaluate(run, 1, 4)
    graph.is_stopped = True
    graph.evaluate(run, 3, -2)
    graph.is_stopped = False
    for each in (run_of(graph, run.checkpoint()), run):
        assert each.results.best_weights == {"skill": 1}
        with each.training():
            assert each.results.best_weights == {"skill": 3}


def test_an_extended_run_forgets_its_closing_evaluation():
    run = run_of(graph := Graph(spread=0.0))
    graph.evaluate(run, 2)
    run.on_finish(graph)
    graph.evaluate(run, 9)
    assert run.checkpoint(with_state=False).best_weights == {"skill": 9}
    extended = run_of(graph, run.checkpoint())
    for each in (extended, run):
        with each.training():
            assert (each.results.best_weights, len(each.results.lines)) == ({"skill": 2}, 1)
    assert extended.seconds["train"] == 4.0


@pytest.mark.parametrize(
    ("length", "cost", "longest_gap"), [(100, 0.03, 2), (100, 0.2, 10), (100_000, 2, 600)]
)
def test_checkpoints_are_frequent_and_take_under_a_twentieth_of_the_time(length, cost, longest_gap):
    saves = [0]
    for second in range(length):
        gap = second - saves[-1]
        if checkpoint_is_due(gap / length, gap, cost):
            saves.append(second)
    assert max(np.diff(saves)) == longest_gap
    assert (len(saves) - 1) * cost < 0.05 * length
