"""The fast presets on Ant Push and Ant Fall: the table and the curves in docs/hiro.md."""

import sys
from pathlib import Path

from experiments import Experiment, main
from harness import REPOSITORY
from matplotlib.figure import Figure

from tf_hrl.report.tables import markdown_table

PICTURE = REPOSITORY / "docs" / "images" / "ant_blocks.png"
PUBLISHED = {"Push": 0.92, "Fall": 0.66}
RUNS = {
    task: Experiment(task.lower(), f"hiro_ant_{task.lower()}_fast", range(3), {})
    for task in PUBLISHED
}


def draw(root: Path) -> None:
    """Each seed's evaluations, and the paper's figure as a dashed line."""
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    panels = figure.subplots(1, len(RUNS), sharey=True)
    for axes, (task, runs) in zip(panels, RUNS.items(), strict=True):
        for trial in runs.trials(root):
            scores = trial.scores(after=0)
            millions = [steps / 1e6 for steps, _ in scores]
            axes.plot(millions, [rate for _, rate in scores], ".-", label=f"Seed {trial.seed}")
        axes.axhline(PUBLISHED[task], color="grey", linestyle="--", label="HIRO's paper")
        axes.set(title=f"Ant {task}", xlabel="Million steps", xlim=0, ylim=(-0.03, 1.03))
    panels[0].set_ylabel("Success rate")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(PICTURE, dpi=100)


def tables(root: Path) -> str:
    draw(root)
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
    sys.exit(main("ant_blocks", "hiro.md", __doc__, lambda _: list(RUNS.values()), tables))
