import json

import numpy as np
import pytest
from matplotlib.figure import Figure

from tests.commands import command
from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import SavedArrays, lay_out
from tf_hrl.envs.factory import as_batch
from tf_hrl.envs.tasks.four_rooms import FourRooms
from tf_hrl.graph import VisualizationParameters
from tf_hrl.hierarchy import GoalList
from tf_hrl.report import maps
from tf_hrl.report.paths import Replay, count_visits, goal_figures
from tf_hrl.runs.checkpoints import Checkpoint, Checkpoints
from tf_hrl.runs.folder import RunFolder

A, B, C = (0, 1), (4, 0), (2, 2)


def replay_of(folder, rows, slots):
    """Saves each row's (starts_run, target, next_achieved) actions in a ring of `slots`."""
    items = np.full([slots, len(rows), 5], np.nan, np.float32)
    for row, actions in enumerate(rows):
        for number, action in enumerate(actions):
            items[number % slots, row] = np.hstack(action)
    fields = [
        ("starts_run", (), "bool"),
        ("target", [2], "float32"),
        ("next_achieved", [2], "float32"),
    ]
    ring = "training/trainers/level_1/memory/ring/"
    arrays = {f"{ring}items": items.reshape(-1, 5), f"{ring}count": np.array([*map(len, rows)])}
    state = SavedArrays(arrays, {f"{ring}items": lay_out(fields)})
    Checkpoints(folder.checkpoints).save(Checkpoint(1, state, {}, {}, None, [], 0.0, {}, True))
    return Replay(folder, "level_1")


def test_each_goal_has_figures_from_the_whole_turns_that_the_replay_still_holds(tmp_path):
    overwritten, unfinished = [(1, C, C), (1, C, A)], [(1, C, B)]
    wrapped = [*overwritten, (0, C, C), (1, A, C), (0, A, A), (1, B, C), *unfinished]
    replay = replay_of(RunFolder(tmp_path), [wrapped, [(1, A, B), *unfinished]], slots=6)
    goals = GoalList([A, B, C]).fitted(as_batch(FourRooms()))
    assert goal_figures(goals, [C, C, A, C], replay) == {
        "names": ["(0, 1)", "(4, 0)", "(2, 2)"],
        "export_share": [0.25, 0, 0.75],
        "training_share": pytest.approx([2 / 3, 1 / 3, 0]),
        "reach_rate": [0.5, 0, None],
        "turn_length": [1.5, 1, None],
        "timeline": [],
    }
    visits = count_visits(replay.read("next_achieved"))
    assert (visits["x"][0], visits["y"]) == (-0.5, [-0.5, 0.5, 1.5, 2.5])
    assert visits["counts"] == [[0, 0, 0, 0, 3], [1, 0, 0, 0, 0], [0, 0, 3, 0, 0]]


def test_each_episode_has_its_colour_direction_and_outcome():
    def episode(end, success, total):
        ends = {"positions": [[0, 0], end], "target": None, "subgoals": {}}
        return ends | {"success": success, "return": total}

    episodes = [
        episode([2, 0], True, 1.0),
        episode([0, -2], False, -3.5),
        episode([0, 0], None, None),
    ]
    ax = Figure().add_subplot()
    maps.draw_paths(ax, {"episodes": episodes, "landmarks": {"dock": [1, 1]}}, with_results=True)
    lines = [line for line in ax.lines if line.get_label().startswith("episode")]
    assert [line.get_label() for line in lines] == [
        "episode 1: success, return 1, length 1",
        "episode 2: failure, return -3.5, length 1",
        "episode 3: cut short at length 1",
    ]
    assert len({line.get_color() for line in lines}) == 3
    assert [(x.get_text(), *x.xy) for x in ax.texts] == [("dock", 1, 1), ("", 1, 0), ("", 0, -1)]


@pytest.mark.parametrize("landmarks", [[(1, 2)], {"a": (1, 2, 3)}, {"a": "xy"}, {"a": 4}])
def test_bad_landmarks_are_explained(landmarks):
    with pytest.raises(UsageError, match="landmarks must give each name its"):
        VisualizationParameters(landmarks=landmarks)


@pytest.mark.parametrize("origin", [None, [64.0, -32.0]])
def test_a_planners_report_has_its_graph_and_a_plan_to_the_target(tmp_path, origin):
    origins = {f"observation_{key}_goal": origin for key in ("achieved", "desired") if origin}
    bindings = [
        f"EnvironmentParameters.origins = {origins}",
        "EnvironmentParameters.kwargs = {'layout': ['R.G']}",
        "EnvironmentParameters.max_frames = 4",
        "HRLGraphManager.consecutive_steps_to_run_each_level = [1, 2]",
        "GoalSpace.low = -0.3",
        "GoalSpace.high = 0.3",
        "ScheduleParameters.evaluation_steps = 0",
        "VisualizationParameters.landmarks = {'dock': (4, 1)}",
    ]
    flags = [x for binding in bindings for x in ("--gin_param", binding)]
    flags += ["--gin_file", "planner", "--max_steps", 32, "--eager"]
    assert command("train", "--root_dir", tmp_path, *flags) == 0
    paths = json.loads((tmp_path / "report/paths.json").read_text())
    graph, episode = paths["graph"], paths["episodes"][0]
    assert (graph["plan"][0], graph["plan"][-1]) == (episode["positions"][0], [8, 0])
    assert graph["is_on_map"]
    assert np.abs(paths["visits"]["x"]).max() < 3
    assert 0 < np.abs(graph["nodes"]).max() < 1.5
    assert (episode["return"], episode["success"]) == (-4, False)
    assert (np.sum(paths["visits"]["counts"]), paths["landmarks"]) == (32, {"dock": [4, 1]})
    assert (tmp_path / "report/graph.png").exists()
