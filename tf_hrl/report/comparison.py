"""A sweep's presets side by side on its tasks: what is compared with what, and the tables."""

import itertools
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.report.estimates import Estimate, interquartile_mean, probability_of_improvement
from tf_hrl.report.tables import Table, number

RESULTS_NAME = "results.json"
OVERALL = "Overall"
_MOST_PAIRED = 8
_SAME_LENGTH = 1.05  # A run may overshoot by a batch or an episode.


class Cell(NamedTuple):
    """One preset on one task, as in a sweep's results. It has a mean only if every seed scored."""

    metric: str
    seeds: int
    runs: list[dict[str, Any]]
    interquartile_mean: float | None
    interval: Sequence[float] | None
    misfit: str | None

    @property
    def scores(self) -> list[float]:
        return [run["value"] for run in self.runs if run.get("value") is not None]


class Comparison:
    """`cells` has every preset on every task."""

    def __init__(self, root: Path, cells: Mapping[tuple[str, str], Cell]):
        self.root, self.cells = root, cells
        self.presets, self.tasks = (list(dict.fromkeys(x)) for x in zip(*cells, strict=True))
        self._fitting = [preset for preset in self.presets if self._tasks_of([preset])]
        shared = self._tasks_of(self._fitting)
        self.pooled = shared if len(shared) > 1 and len(self._fitting) > 1 else []

    @classmethod
    def read(cls, root: Path) -> "Comparison | None":
        """Returns that of the last sweep in a folder, if it made one."""
        try:
            stored = json.loads((root / RESULTS_NAME).read_bytes())
            cells = {
                (x["name"], x["task"]): Cell(*(x[field] for field in Cell._fields))
                for x in stored["variants"]
            }
            return cls(root, cells) if stored["compares"] else None
        except (OSError, ValueError, LookupError, TypeError):  # The file may be someone else's.
            return None

    def refuse_unused(self) -> None:
        """A preset that fits no task, or a task that no preset fits, is likely a slip."""
        used = {name for key, cell in self.cells.items() if not cell.misfit for name in key}
        for (preset, task), cell in self.cells.items():
            if unused := [name for name in (task, preset) if name not in used]:
                raise UsageError(
                    f"Every run of {unused[0]} was refused, so put it right or leave it out. "
                    f"{preset} on {task}: {cell.misfit}"
                )

    def is_whole(self, preset: str, tasks: Sequence[str]) -> bool:
        means = [self.cells[preset, task].interquartile_mean for task in tasks]
        return bool(means) and None not in means

    def scaled(self, task: str, scores: Any) -> np.ndarray:
        """Puts a task's scores on the scale that all tasks share."""
        low, high = self._ends(task)
        return (np.array(scores) - low) / (high - low)

    @cached_property
    def means(self) -> dict[str, dict[str, Estimate]]:
        """By task, with `OVERALL` first if there is one, and then by preset."""
        means: dict[str, dict[str, Estimate]] = {OVERALL: {}} if self.pooled else {}
        for (preset, task), cell in self.cells.items():
            mean = Estimate(cell.interquartile_mean, *(cell.interval or ()))
            means.setdefault(task, {})[preset] = mean
        for preset in self.presets if self.pooled else ():
            means[OVERALL][preset] = Estimate()
            if self.is_whole(preset, self.pooled):
                scaled = [self.scaled(x, self.cells[preset, x].scores) for x in self.pooled]
                means[OVERALL][preset] = interquartile_mean(scaled)
        return means

    @cached_property
    def improvements(self) -> list[tuple[str, str, int, Estimate]]:
        """Pairs of presets, the number of tasks that both fit, and the first one's chance."""
        pairs, found = list(itertools.combinations(self._fitting, 2)), []
        for pair in (
            pairs if len(self._fitting) <= _MOST_PAIRED else pairs[: len(self._fitting) - 1]
        ):
            tasks, chance = self._tasks_of(pair), Estimate()
            if all(self.is_whole(preset, tasks) for preset in pair):
                ours, theirs = ([self.cells[x, task].scores for task in tasks] for x in pair)
                chance = probability_of_improvement(ours, theirs)
            found.append((*pair, len(tasks), chance))
        return found

    def metric(self, task: str) -> str:
        return "scaled score" if task == OVERALL else self.cells[self.presets[0], task].metric

    def tables(self) -> list[Table]:
        rows: list[Sequence[str]] = [["", *self.presets]]
        for task in self.means:
            texts = (self._text(preset, task) for preset in self.presets)
            rows.append([f"{task} ({self.metric(task)})", *texts])
        if len(self.presets) > len(self.means):
            rows = list(zip(*rows, strict=True))
        tables = [Table("Interquartile mean", rows, self._notes())]
        if pairs := [list(map(str, each)) for each in self.improvements]:
            note = (
                "The chance that a run of A scores higher than a run of B, on a random one of the "
                "tasks that both fit. A tie counts half. It needs a score from every run."
            )
            heading = ["A", "B", "tasks", "P(A > B)"]
            tables.append(Table("Probability of improvement", [heading, *pairs], [note]))
        return tables

    def _tasks_of(self, presets: Sequence[str]) -> list[str]:
        return [x for x in self.tasks if not any(self.cells[p, x].misfit for p in presets)]

    def _ends(self, task: str) -> tuple[float, float]:
        """The scores that count as 0 and 1. Where every run has the same one, it counts as 0.5."""
        scores = [x for preset in self.presets for x in self.cells[preset, task].scores]
        if self.metric(task).startswith("success_rate") or not scores:
            return 0, 1
        low, high = min(scores), max(scores)
        return (low, high) if low < high else (low - 1, high + 1)

    def _text(self, preset: str, task: str) -> str:
        cell, mean = self.cells.get((preset, task)), self.means[task][preset]
        if mean.value is not None or cell is None:
            return str(mean)
        return "does not fit" if cell.misfit else f"only {len(cell.scores)} of {cell.seeds} scored"

    def _notes(self) -> list[str]:
        seeds = max(cell.seeds for cell in self.cells.values())
        notes = [
            f"Each has {seeds} seeds, and a 95% bootstrap interval in brackets. With fewer than "
            "about ten seeds, such intervals are too narrow."
            if seeds > 1
            else "Each has one seed, so there are no intervals."
        ]
        if self.pooled:
            ends = (f"{x} {' and '.join(map(number, self._ends(x)))}" for x in self.pooled)
            notes.append(
                "Overall pools the tasks that every preset fits, and needs all of a preset's runs "
                "on them. Success rates count as they are. Other scores are scaled from the worst "
                "to the best run here, however near those lie, so it holds only among these "
                f"presets. 0 and 1 stand for: {'; '.join(ends)}."
            )
        elif len(self.tasks) > 1 and len(self._fitting) > 1:
            notes.append("There is no overall score, as fewer than two tasks fit every preset.")
        if unequal := [task for task in self.tasks if self._lengths_differ(task)]:
            notes.append(f"The presets took different numbers of steps on {', '.join(unequal)}.")
        for (preset, task), cell in self.cells.items():
            notes += [f"{preset} does not fit {task}: {cell.misfit}"] if cell.misfit else []
        return notes

    def _lengths_differ(self, task: str) -> bool:
        cells = [self.cells[x, task] for x in self.presets if self.is_whole(x, [task])]
        steps = [max(run["env_steps"] for run in cell.runs) for cell in cells]
        return bool(steps) and max(steps) > _SAME_LENGTH * min(steps)
