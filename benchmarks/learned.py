"""Learned goals and discovered skills beside their baselines, for the tables in docs/learned.md."""

import json
import math
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
from experiments import Experiment, main
from harness import CONTENDERS, REPOSITORY

from tf_hrl.core.process import import_tensorflow, quiet_tensorflow
from tf_hrl.report.tables import markdown_table
from tf_hrl.runs.files import write_text
from tf_hrl.sweep.trials import Trial

POINT_SEEDS, SLOW_SEEDS = range(5), range(3)
COVERAGE_EPISODES, COVERAGE_STEPS = 48, 200
FIELD = {"layout": ["#####", "#...#", "#.R.#", "#...#", "#####"], "cell_size": 40.0}


def until(mark: float, episodes: int = 50) -> dict:
    """Settings that end a run at its first evaluation with at least that success rate."""
    return {
        "PresetValidationParameters.metric": "success_rate",
        "PresetValidationParameters.threshold": mark,
        "PresetValidationParameters.episodes": episodes,
        "TaskParameters.apply_stop_condition": True,
        "EnvironmentEpisodes.num_steps": episodes,
    }


def on_mixed(name: str, *bindings: str) -> Experiment:
    settings = until(0.9) | {"TaskParameters.apply_stop_condition": False}
    return Experiment(f"mixed-{name}", "hiro_learned_goals", POINT_SEEDS, settings, bindings)


BY_HAND = (
    "level_1/AgentParameters.in_action_space = @GoalSpace()",
    "GoalSpace.relative = True",
    "GoalSpace.reward = 'progress'",
)
MIXED = {
    "Learned goals": on_mixed("learned"),
    "Hand-picked x and y": on_mixed(
        "position",
        *BY_HAND,
        "EnvironmentParameters.kwargs = {'show_position': True}",
        "GoalSpace.low = -8",
        "GoalSpace.high = 8",
    ),
    "The whole observation as the goal": on_mixed("whole", *BY_HAND),
}
PIXELS = {
    "Learned goals": Experiment("pixels-learned", "hiro_pixel_point_maze", SLOW_SEEDS, until(0.9)),
    "Flat TD3": Experiment(
        "pixels-flat",
        "td3_point_maze",
        SLOW_SEEDS,
        until(0.9) | {"EnvironmentParameters.env": "tf_hrl/PixelPointMaze-v0"},
        (
            "AgentParameters.input_filter = [@Resize(), @ObservationRescale(), @RewardRescale()]",
            "Resize.height = 16",
            "Resize.width = 16",
            "TD3Agent.torso = @Keypoints",
            "Keypoints.count = 8",
        ),
    ),
}
ANT_MAZE = Experiment(
    "ant-maze", str(CONTENDERS / "ant_maze_learned_goals.gin"), range(1), until(0.8, 25)
)
UNJUDGED = {"PresetValidationParameters.episodes": 1}
ROOM_SKILLS = Experiment(
    "room-skills", "metra", POINT_SEEDS, UNJUDGED | {"train.max_steps": 150_000}
)
ANT_SKILLS = Experiment(
    "ant-skills",
    "metra",
    SLOW_SEEDS,
    {
        **UNJUDGED,
        "train.max_steps": 800_000,
        "EnvironmentParameters.env": "tf_hrl/SparseAntMaze-v0",
        "EnvironmentParameters.kwargs": FIELD,
        "EnvironmentParameters.max_frames": COVERAGE_STEPS,
    },
)
IN_ROOM = until(0.9, 100) | {
    "EnvironmentParameters.env": "tf_hrl/PointRoom-v0",
    "ScheduleParameters.steps_between_evaluation_periods": 2000,
}
SCRATCH = Experiment(
    "room-scratch", str(CONTENDERS / "skills_from_scratch.gin"), POINT_SEEDS, IN_ROOM
)
HIRO = Experiment("room-hiro", "hiro", POINT_SEEDS, IN_ROOM)


def managers(root: Path) -> list[Experiment]:
    """One for each seed, over that seed's skills."""
    preset = str(REPOSITORY / "examples" / "manager_over_skills.gin")
    return [
        Experiment("room-manager", preset, [x.seed], IN_ROOM | {"load_level.root_dir": str(x.root)})
        for x in ROOM_SKILLS.trials(root)
    ]


def experiments(root: Path) -> list[Experiment]:
    in_room = [ROOM_SKILLS, *managers(root), SCRATCH, HIRO]
    return [*MIXED.values(), *in_room, *PIXELS.values(), ANT_SKILLS, ANT_MAZE]


def cells_visited(trial: Trial) -> list[int]:
    """The unit squares that evenly spread skills enter, and those that random actions do."""
    kept = trial.root / "coverage.json"
    if kept.exists():
        return json.loads(kept.read_bytes())
    quiet_tensorflow()
    import_tensorflow()

    from tf_hrl.report.learned import DirectedActor, RandomActor, play_path
    from tf_hrl.report.playback import Playback
    from tf_hrl.runs.loading import load_to_act

    with closing(load_to_act(trial.root)) as graph, closing(Playback(graph.env_params)) as playback:
        skilled, counts = DirectedActor(graph.collector.stack, 1), []
        for actor in (skilled, RandomActor(playback.env.action_space)):
            points = []
            for episode in range(COVERAGE_EPISODES):
                angle = 2 * math.pi * episode / COVERAGE_EPISODES
                skilled.directive = np.float32([math.cos(angle), math.sin(angle)]).copy
                points += play_path(playback, actor, episode, COVERAGE_STEPS, math.inf)
            counts.append(len(np.unique(np.floor(points), axis=0)))
    write_text(kept, json.dumps(counts))
    return counts


def tables(root: Path) -> str:
    def row(task: str, method: str, *parts: Experiment) -> list[str]:
        keys = ("steps_to_mark", "value")
        return [task, method, *("; ".join(x.listed(root, key) for x in parts) for key in keys)]

    rows = [
        ["Task", "Method", "Steps to the mark, by seed", "Success of the export"],
        *(row("Mixed point maze", method, each) for method, each in MIXED.items()),
        *(row("Pixel point maze", method, each) for method, each in PIXELS.items()),
        row("Ant Maze", "Learned goals", ANT_MAZE),
        row("Open room", "A new manager over frozen skills", *managers(root)),
        row("Open room", "That hierarchy from scratch", SCRATCH),
        row("Open room", "`hiro`, with hand-picked goals", HIRO),
    ]
    cells = [["The ant's seed", "Cells visited by the skills", "By random actions", "Ratio"]]
    for trial in filter(Trial.is_done, ANT_SKILLS.trials(root)):
        own, chance = cells_visited(trial)
        cells.append([str(trial.seed), f"{own:,}", f"{chance:,}", f"{own / chance:.0f}"])
    return f"{markdown_table(rows)}\n\n{markdown_table(cells)}"


if __name__ == "__main__":
    sys.exit(main("learned", "learned.md", __doc__, experiments, tables))
