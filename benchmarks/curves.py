"""Pictures of success against steps, with a line for each seed."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

Curve = Sequence[tuple[int, float]]  # steps and success rate


def draw_success(
    picture: Path, panels: Mapping[str, Mapping[int, Curve]], published: Sequence[float] = ()
) -> None:
    """One panel for each title. `published` has the paper's figure for each, as a dashed line."""
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True)
    for axes, (title, by_seed) in zip(row, panels.items(), strict=True):
        for seed, curve in by_seed.items():
            millions = [steps / 1e6 for steps, _ in curve]
            axes.plot(millions, [rate for _, rate in curve], ".-", label=f"Seed {seed}")
        axes.set(title=title, xlabel="Million steps", xlim=0, ylim=(-0.03, 1.03))
    for axes, rate in zip(row, published, strict=False):
        axes.axhline(rate, color="grey", linestyle="--", label="The paper")
    row[0].set_ylabel("Success rate")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right upper")
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=100)
