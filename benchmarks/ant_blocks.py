"""The fast presets on Ant Push and Ant Fall: the table and the curves in docs/hiro.md."""

import sys
from pathlib import Path

from curves import draw_success
from experiments import Experiment, main

from tf_hrl.report.tables import markdown_table

PUBLISHED = {"Push": 0.92, "Fall": 0.66}
RUNS = {
    task: Experiment(task.lower(), f"hiro_ant_{task.lower()}_fast", range(3), {})
    for task in PUBLISHED
}


def draw(root: Path, images: Path) -> None:
    panels = {
        f"Ant {task}": {trial.seed: trial.scores(after=0) for trial in runs.trials(root)}
        for task, runs in RUNS.items()
    }
    draw_success(images / "ant_blocks.png", panels, list(PUBLISHED.values()))


def tables(root: Path) -> str:
    columns = {
        "The export's success, seeds 0 to 2": "value",
        "First evaluation at the mark": "steps_to_mark",
        "Steps of the run": "env_steps",
    }
    rows = [
        [f"Ant {task}", *(runs.listed(root, key) for key in columns.values()), str(PUBLISHED[task])]
        for task, runs in RUNS.items()
    ]
    return markdown_table([["Task", *columns, "HIRO's paper"], *rows])


if __name__ == "__main__":
    sys.exit(main("ant_blocks", "hiro.md", __doc__, lambda _: list(RUNS.values()), tables, draw))
