"""Trains the general presets on mazes and on FetchReach, for the table in docs/planner.md.

It finishes one seed before it begins the next, and can be stopped and started again. A preset whose
bindings have changed starts afresh. It needs the extra `robotics`.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness import REPOSITORY, around_markers, exit_status, publish

from tf_hrl.report.tables import markdown_table, number
from tf_hrl.sweep import pool
from tf_hrl.sweep.summary import Summary
from tf_hrl.sweep.trials import Trial, Variant, fingerprint, parse_seeds, trials_of

ESTIMATION_STEPS = 2000  # taken before training, to find goal bounds that a preset does not give
ESTIMATING = ("planner", "hiro", "hac")


class Task(NamedTuple):
    """An environment, all the steps that a run may take, and the success rate to reach."""

    env: str
    steps: int
    mark: float
    presets: Sequence[str] = ("planner", "her")
    seeds: range = range(10)


ANT = ("planner_ant_maze", "her_ant_maze")
TASKS = [
    Task("PointMaze_UMaze-v3", 30_000, 0.9),
    Task("PointMaze_Medium-v3", 75_000, 0.9),
    Task("PointMaze_Large-v3", 150_000, 0.9),
    Task("FetchReach-v4", 30_000, 0.95),
    Task("PointMaze_UMaze-v3", 60_000, 0.9, ("planner", "her", "hiro", "hac")),
    Task("PointMaze_Medium-v3", 200_000, 0.9, ("planner", "her", "hiro")),
    Task("tf_hrl/SparseAntMaze-v0", 300_000, 0.9, ANT, range(3)),
    Task("tf_hrl/SparseAntBottleneck-v0", 500_000, 0.9, ANT, range(3)),
    Task("tf_hrl/SparseAntComplex-v0", 1_000_000, 0.8, ("planner_ant_complex", ANT[1]), range(3)),
]


def trials(task: Task, preset: str, seeds: Sequence[int], root: Path) -> list[Trial]:
    # Without evaluations the last weights are exported, so no lucky checkpoint is picked.
    overrides = {
        "train.max_steps": task.steps - ESTIMATION_STEPS * (preset in ESTIMATING),
        "train.report": False,
        "ScheduleParameters.evaluation_steps": 0,
        "PresetValidationParameters.metric": "success_rate",
        "PresetValidationParameters.threshold": task.mark,
    }
    label = f"{preset}-{task.env.removeprefix('tf_hrl/')}-{task.steps}"
    env = task.env if "/" in task.env else f"gymnasium_robotics:{task.env}"
    variant = Variant(label, [preset], env=env, overrides=overrides)
    wanted = [seed for seed in seeds if seed in task.seeds]
    return trials_of(variant, wanted, root / f"{label}-{fingerprint(variant.config())}")


def row(task: Task, preset: str, root: Path) -> list[str]:
    summary = Summary.of(trials(task, preset, task.seeds, root))
    values = [
        f"{x['seed']}: {'failed' if 'error' in x else number(x['value'])}" for x in summary.results
    ]
    met = f"{summary.passes} of {len(values)}" if values else "not run"
    return [
        f"`{task.env}`",
        f"{task.steps:,}",
        str(task.mark),
        f"`{preset}`",
        met,
        ", ".join(values),
    ]


def table(root: Path) -> str:
    heading = ["Task", "Steps", "Mark", "Preset", "Met", "Success rate, by seed"]
    return markdown_table([heading, *(row(x, name, root) for x in TASKS for name in x.presets)])


def run(args: argparse.Namespace) -> int:
    around_markers(args.page, "planner")  # Refused now, rather than after hours.
    wanted = [
        trial
        for seed in parse_seeds(args.seeds)
        for task in ([TASKS[index] for index in args.rows] if args.rows else TASKS)
        for preset in task.presets
        if preset in args.presets
        for trial in trials(task, preset, [seed], args.root_dir)
    ]
    signal = None if args.table_only else pool.run_trials(wanted, max(args.jobs, 1))
    publish(args.page, "planner", table(args.root_dir))
    return 128 + signal if signal else 0


def main(argv: Sequence[str] | None = None) -> int:
    names = list(dict.fromkeys(name for task in TASKS for name in task.presets))
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--presets", nargs="+", choices=names, default=names, help="run only these")
    add("--rows", nargs="+", type=int, choices=range(len(TASKS)), help="run only these of TASKS")
    add("--seeds", nargs="+", default=["0-9"], help="run only these of the seeds")
    add("--jobs", type=int, default=pool.available_cores(), help="runs at a time")
    add("--table_only", action="store_true", help="run nothing, and write the table")
    add("--root_dir", type=Path, default=REPOSITORY / "runs" / "planner")
    add("--page", type=Path, default=REPOSITORY / "docs" / "planner.md")
    return exit_status(run, parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
