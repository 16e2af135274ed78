"""Which weights are the best, on a graph whose every return is known."""

import numpy as np
import pytest

from tf_hrl.graph import PresetValidationParameters, ScheduleParameters
from tf_hrl.runs.history import History
from tf_hrl.training.results import Evaluation


class Graph:
    """An evaluation's return is the skill of the weights plus the luck of that step's episodes."""

    env_steps, seconds, schedule_params = 0, {}, ScheduleParameters()
    preset_validation_params = PresetValidationParameters(metric="success_rate")

    def __init__(self, spread=10.0):
        self.spread, self.replays, self.is_stopped = spread, 0, False

    def evaluate(self, history, skill, luck):
        self.env_steps, self.skill, self.luck = self.env_steps + 1, skill, luck
        history.add({"phase": "eval", "env_steps": self.env_steps} | self.metrics(skill))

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


@pytest.mark.parametrize(("confirm_best", "skill"), [(True, 3), (False, 1)])
def test_luck_decides_only_without_confirming(confirm_best, skill):
    graph = Graph()
    history = History(graph, None, 0, confirm_best)
    for skill_and_luck in [(1, 4), (3, -2), (2, 2)]:
        graph.evaluate(history, *skill_and_luck)
    assert history.best_weights == {"skill": skill}


@pytest.mark.parametrize(("spread", "skills"), [(10.0, (0, 9, -9)), (0.0, (1, 2, 2, 1))])
def test_a_difference_beyond_luck_costs_no_replay(spread, skills):
    graph = Graph(spread)
    history = History(graph, None, 0, confirm_best=True)
    for skill in skills:
        graph.evaluate(history, skill, 0)
    assert (history.best_line["env_steps"], graph.replays) == (len(skills) - 1, 0)


def test_a_comparison_that_a_stop_cut_short_is_made_on_resuming():
    graph = Graph()
    history = History(graph, None, 0, confirm_best=True)
    graph.evaluate(history, 1, 4)
    graph.is_stopped = True
    graph.evaluate(history, 3, -2)
    graph.is_stopped = False
    for each in (History(graph, history.checkpoint(), 0, confirm_best=True), history):
        assert each.best_weights == {"skill": 1}
        each.reopen()
        assert each.best_weights == {"skill": 3}
