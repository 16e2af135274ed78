"""Offline presets on OGBench's point mazes, and demonstrations for HIRO: docs/datasets.md's tables.

It makes each dataset when it is first needed, in two minutes. It needs the extra `ogbench`.
"""

import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from experiments import Experiment, main
from harness import REPOSITORY
from ogbench_mazes import make_dataset

from tf_hrl.report.tables import markdown_table

PRESETS = ("planner_offline", "hiql", "gcbc", "gciql")
# Success in percent: HIQL's in the OGBench paper, and the best that is published.
PUBLISHED = {
    "medium-navigate": (79, 91),
    "large-navigate": (58, 88),
    "medium-stitch": (74, 80),
    "large-stitch": (13, 84),
    "giant-navigate": (46, 92),
    "giant-stitch": (0, 98),
}
EPISODES = 250  # on 25 copies, each of which plays every task twice
DEMONSTRATIONS = 20


def on_ogbench(preset: str, dataset: str, root: Path) -> Experiment:
    maze, kind = dataset.split("-")
    path = root / "data" / f"pointmaze-{dataset}.npz"
    # Without evaluations the last weights are exported, so no lucky checkpoint is picked.
    settings = {
        "DatasetParameters.path": str(path),
        "EnvironmentParameters.env": "ogbench_mazes:TasksInTurn-v0",
        "EnvironmentParameters.kwargs": {"maze": maze},
        "ScheduleParameters.evaluation_steps": 0,
        "PresetValidationParameters.metric": "success_rate",
        "PresetValidationParameters.episodes": EPISODES,
    }
    prepare = partial(make_once, maze, kind, path)
    return Experiment(f"{preset}-{dataset}", preset, range(3), settings, prepare=prepare)


def make_once(maze: str, kind: str, path: Path) -> None:
    if not path.exists():
        make_dataset(maze, kind, path)


def with_hiro(is_shown: bool, root: Path) -> Experiment:
    path = root / "data" / "demonstrations.npz"
    settings = {
        "DatasetParameters.path": str(path) if is_shown else None,
        "ScheduleParameters.steps_between_evaluation_periods": 5000,
        "EnvironmentEpisodes.num_steps": 20,
        "TaskParameters.apply_stop_condition": True,
        "PresetValidationParameters.metric": "success_rate",
        "PresetValidationParameters.threshold": 0.9,
    }
    name = "hiro-demonstrations" if is_shown else "hiro-alone"
    return Experiment(name, "hiro", range(5), settings, prepare=partial(demonstrate, path))


def demonstrate(path: Path) -> None:
    """Has a trained `hiro_point_maze` drive to the far target."""
    if not path.exists():
        run = f"--root_dir={path.parent}/expert"
        subprocess.run(
            [
                sys.executable,
                REPOSITORY / "scripts/train.py",
                "--gin_file=hiro_point_maze",
                "--seed=100",
                run,
            ],
            check=True,
        )
        saving = [f"--episodes={DEMONSTRATIONS}", f"--save_episodes={path}"]
        subprocess.run(
            [sys.executable, REPOSITORY / "scripts/evaluate.py", run, *saving], check=True
        )


def experiments(root: Path) -> list[Experiment]:
    offline = [on_ogbench(preset, dataset, root) for preset in PRESETS for dataset in PUBLISHED]
    return [*offline, with_hiro(True, root), with_hiro(False, root)]


def percentages(experiment: Experiment, root: Path) -> str:
    values = [100 * x["value"] for x in experiment.results(root) if "error" not in x]
    if not values:
        return experiment.listed(root)
    seeds = ", ".join(f"{x:.0f}" for x in values)
    return f"**{statistics.mean(values):.0f}** ({seeds})"


def tables(root: Path) -> str:
    rows = [["Dataset", *(f"`{x}`" for x in PRESETS), "Published HIQL", "Best published"]]
    for dataset, published in PUBLISHED.items():
        own = [percentages(on_ogbench(preset, dataset, root), root) for preset in PRESETS]
        rows.append([f"pointmaze-{dataset}", *own, *map(str, published)])
    steps = [["`hiro` on the point maze", "Steps to 0.9, seeds 0 to 4", "Success of the export"]]
    for title, is_shown in (("With 20 demonstrations", True), ("Without", False)):
        each = with_hiro(is_shown, root)
        steps.append([title, each.listed(root, "steps_to_mark"), each.listed(root)])
    return f"{markdown_table(rows)}\n\n{markdown_table(steps)}"


if __name__ == "__main__":
    sys.exit(main("offline", "datasets.md", __doc__, experiments, tables))
