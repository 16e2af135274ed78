import numpy as np
import pytest

from tf_hrl.graph import PresetValidationParameters, VisualizationParameters
from tf_hrl.runs.checkpoints import Checkpoints
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.recorder import RunRecorder, checkpoint_is_due


class Graph:
    """Its one weight is its step."""

    env_steps = 0
    seconds = {"train": 2.0}
    vis_params = VisualizationParameters(tensorboard=False)
    preset_validation_params = PresetValidationParameters(metric="success_rate")

    def get_weights(self):
        return {"level_0/w": np.array(self.env_steps)}

    def get_state(self):
        return {}


def evaluate(recorder, graph, success_rate):
    graph.env_steps += 1
    line = {"phase": "eval", "env_steps": graph.env_steps, "success_rate": success_rate}
    recorder.on_metrics(graph, line)


def test_the_later_of_the_best_wins_and_an_extended_run_forgets_its_closing_one(tmp_path):
    graph, folder = Graph(), RunFolder(tmp_path)
    store = Checkpoints(folder.checkpoints)
    recorder = RunRecorder(folder, graph, None, None, started=0)
    for success_rate in (0.5, 0.5, 0.25):
        evaluate(recorder, graph, success_rate)
    recorder.on_finish(graph)
    assert store.weights("best") == ({"level_0/w": 2}, 2)
    evaluate(recorder, graph, 1.0)
    recorder.save_final_weights()
    assert store.weights("best") == ({"level_0/w": 4}, 4)

    extended = RunRecorder(folder, graph, store.last_whole()[0], None, started=0)
    evaluate(extended, graph, 0.25)
    extended.on_finish(graph)
    assert store.weights("best") == ({"level_0/w": 2}, 2)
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
