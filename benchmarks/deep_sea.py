"""Bootstrapped DQN on deep seas of sizes 10 to 50, scored by bsuite's rule, for docs/results.md."""

import sys
from pathlib import Path

from experiments import Experiment, main

from tf_hrl.report.tables import markdown_table

SIZES = (10, 20, 30, 40, 50)


def episodes(size: int) -> int:
    """Fewer than the 10,000 that bsuite allows, which can only count against a run."""
    return 3 * size**2 + 700


def on_sea(size: int) -> Experiment:
    settings = {
        "EnvironmentParameters.kwargs": {"size": size},
        "ScheduleParameters.improve_steps": size * episodes(size),
        "ScheduleParameters.steps_between_evaluation_periods": 200 * size,
        "VisualizationParameters.log_every_steps": 20 * size,
    }
    return Experiment(f"size-{size}", "bootstrapped_dqn_deep_sea", range(3), settings)


def tables(root: Path) -> str:
    rows = [["Size", "Episodes run", "Solved at episode, seeds 0 to 2", "Return of the export"]]
    for size in SIZES:
        runs = on_sea(size)
        solved_at = runs.listed(root, "bsuite_episode")
        rows.append([str(size), f"{episodes(size):,}", solved_at, runs.listed(root)])
    return markdown_table(rows)


def experiments(root: Path) -> list[Experiment]:
    return [on_sea(size) for size in SIZES]


if __name__ == "__main__":
    sys.exit(main("deep_sea", "results.md", __doc__, experiments, tables))
