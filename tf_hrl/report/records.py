"""What a report reads from run folders. None of it needs TensorFlow."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf_hrl.config.preset_headers import Mark
from tf_hrl.config.reading import read_config
from tf_hrl.config.statements import Config
from tf_hrl.core.errors import UsageError
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.metrics import Line, all_steps, read_metrics

Paths = dict[str, Any]  # what `paths.gather` gives

FOLDER_NAME = "report"
PATHS_NAME = "paths.json"

_NOT_OF_THE_EXPERIMENT = ("train.seed", "train.report", "train.module_paths")


class Series(NamedTuple):
    """A figure over real steps or seconds, without the lines that lack it."""

    steps: np.ndarray
    values: np.ndarray


@dataclasses.dataclass(frozen=True)
class Run:
    """One run, which may still be training."""

    name: str
    folder: RunFolder
    record: dict[str, Any]
    lines: list[Line]
    config: Config

    @cached_property
    def paths(self) -> Paths:
        """What was stored when an export of the run was played, with the config's landmarks."""
        try:
            paths = dict(json.loads((self.folder.root / FOLDER_NAME / PATHS_NAME).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}
        landmarks = self.config.value("VisualizationParameters.landmarks", {})
        return paths | ({"landmarks": landmarks} if isinstance(landmarks, dict) else {})

    @property
    def mark(self) -> Mark:
        return Mark.of(self.config)

    @property
    def score(self) -> tuple[float | None, int | None]:
        """The export's score and its count of fresh episodes. A sweep's verdict comes first."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            judged = json.loads(self.folder.root.with_suffix(".json").read_bytes())
            if self.record["finished"] and judged["env_steps"] == all_steps(self.record):
                return judged["value"], judged["figures"].get("episodes")
        fresh = self.record.get("fresh_evaluation") or {}
        return fresh.get(self.mark.metric), fresh.get("episodes")

    @property
    def is_offline(self) -> bool:
        return self.config.value("DatasetParameters.offline") is True

    @property
    def exported_step(self) -> int | None:
        """The step that the policy which training exported is from."""
        return self.record.get("exported", {}).get("env_steps")

    @property
    def levels(self) -> list[str]:
        return [level["name"] for level in self.lines[-1]["levels"]] if self.lines else []

    def series(self, phase: str, figure: str, over: str = "env_steps") -> Series:
        """`figure` is a line's own, such as `return_mean`, or a level's: `level_1/reach_rate`."""
        owner, _, name = ("", "", figure) if figure.startswith("info/") else figure.rpartition("/")
        points = [
            (line[over], holder[name])
            for line in self.lines
            if line["phase"] == phase
            for holder in ([x for x in line["levels"] if x["name"] == owner] if owner else [line])
            if holder.get(name) is not None
        ]
        return Series(*np.array(points, float).reshape(-1, 2).T)

    def experiment(self) -> frozenset[str]:
        """The bindings that the seeds of one experiment have in common."""
        own = (*_NOT_OF_THE_EXPERIMENT, *self.record.get("estimated", ()))
        return frozenset(str(each) for each in self.config.bindings if each.target not in own)


class Group(NamedTuple):
    """Runs that differ only in their seeds."""

    label: str
    runs: list[Run]


def read_groups(paths: Sequence[str | Path]) -> list[Group]:
    """The runs at or below these paths, grouped by their config."""
    roots: list[Path] = []
    for path in (Path(each).expanduser() for each in paths):
        found = list(_runs_below(path))
        if not found:
            problem = "It holds no run" if path.is_dir() else "There is no such folder"
            raise UsageError(
                f"Cannot report on {path}. {problem}. Give the folder of a run or of a sweep."
            )
        roots += [root.resolve() for root in found]
    roots = list(dict.fromkeys(roots))
    base = Path(os.path.commonpath([root.parent for root in roots]))
    experiments: dict[frozenset[str], list[Run]] = {}
    for root in roots:
        run = _read_run(root, str(root.relative_to(base)))
        experiments.setdefault(run.experiment(), []).append(run)
    return [Group(_label(runs, base, len(experiments)), runs) for runs in experiments.values()]


def aligned(many: Sequence[Series]) -> Series:
    """A row of values for each run, interpolated over the steps that all of them cover."""
    if not all(x.steps.size for x in many):
        return Series(np.zeros(0), np.zeros((len(many), 0)))
    first, last = max(x.steps[0] for x in many), min(x.steps[-1] for x in many)
    steps = np.unique(np.concatenate([x.steps for x in many]))
    steps = steps[(first <= steps) & (steps <= last)]
    return Series(steps, np.array([np.interp(steps, *x) for x in many]))


def median_series(many: Sequence[Series]) -> Series:
    steps, values = aligned(many)
    return Series(steps, np.median(values, axis=0))


def _runs_below(path: Path) -> Iterator[Path]:
    for folder, inner, _ in os.walk(path):
        inner.sort(key=lambda name: (name.rstrip("0123456789"), len(name), name))
        if RunFolder(folder).record.exists():
            inner.clear()  # It may hold copies of the runs that it was built from.
            yield Path(folder)


def _read_run(root: Path, name: str) -> Run:
    folder = RunFolder(root)
    record = folder.read_record()
    if not folder.config.is_file():
        raise UsageError(f"{folder.config} is missing. Restore it, or leave that run out.")
    try:
        lines = read_metrics(folder.metrics) if folder.metrics.exists() else []
        if not all({"phase", "env_steps", "levels"} <= set(line) for line in lines):
            raise ValueError
    except (ValueError, TypeError):
        raise UsageError(
            f"{folder.metrics} is damaged. Resuming the run writes it again from its checkpoint."
        ) from None
    return Run(name, folder, record, lines, read_config([folder.config]))


def _label(runs: Sequence[Run], base: Path, groups: int) -> str:
    shared = os.path.commonpath([run.name for run in runs])
    if shared or groups == 1:
        return shared or base.name
    return f"{runs[0].name} and {len(runs) - 1} more"
