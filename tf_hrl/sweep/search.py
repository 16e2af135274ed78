"""A search over ranges of gin values: its space, the points that it has tried, and the next."""

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_hrl.config.reading import read_config
from tf_hrl.config.statements import to_gin
from tf_hrl.core.errors import UsageError
from tf_hrl.runs.files import write_text
from tf_hrl.sweep.trials import Trial, Variant, grid_axes, trials_of

Point = dict[str, Any]
"""By each binding's left side, a number from its range or a whole binding from its grid."""


@dataclasses.dataclass(frozen=True)
class Range:
    """Both ends are included. If both are whole numbers, so is every value."""

    low: float
    high: float
    log: bool = False

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def rounded(self, value: float) -> float:
        """Short enough for a label: three digits of the range or, on a log scale, of itself."""
        digits = 2 - math.floor(math.log10(value if self.log else self.high - self.low))
        return value if self.is_whole else min(max(round(value, digits), self.low), self.high)


@dataclasses.dataclass(frozen=True)
class Search:
    """`count` points, each trained on every seed."""

    base: Variant
    ranges: Mapping[str, Range]
    choices: Mapping[str, Sequence[str]]
    seeds: Sequence[int]
    count: int
    root: Path

    def trials_at(self, point: Point) -> list[Trial]:
        bindings = [f"{name} = {to_gin(x.rounded(point[name]))}" for name, x in self.ranges.items()]
        variant = self.base.with_bindings([*bindings, *(point[name] for name in self.choices)])
        return trials_of(variant, self.seeds, self.root / variant.folder_name)

    def trials(self) -> Iterator[Trial]:
        """Yields the trials of earlier points, and then of new ones. Draw each only when needed."""
        points = self.points()
        groups = [self.trials_at(point) for point in points]
        yield from (trial for group in groups for trial in group)
        while len(points) < self.count:
            points.append(self._next_point(points, list(map(score_of, groups))))
            self.store(points)
            groups.append(self.trials_at(points[-1]))
            yield from groups[-1]

    def trials_so_far(self) -> list[list[Trial]]:
        """By variant. Two points may round to the same one."""
        return list({x[0].root: x for x in map(self.trials_at, self.points())}.values())

    def corners(self) -> list[Variant]:
        """Variants in which every range and every choice appears, for checking before the start."""
        point: Point = {name: x.low for name, x in self.ranges.items()}
        point |= {name: bindings[0] for name, bindings in self.choices.items()}
        others = [point | {name: x} for name, each in self.choices.items() for x in each[1:]]
        return [self.trials_at(each)[0].variant for each in (point, *others)]

    def points(self) -> list[Point]:
        """Those tried so far, by this command or by an earlier one."""
        try:
            stored = json.loads(self._file.read_bytes())
            space, points = stored["space"], stored["points"]
        except FileNotFoundError:
            return []
        except (ValueError, LookupError, TypeError):
            raise UsageError(f"{self._file} is damaged. Choose another --root_dir.") from None
        if space != self._space():
            raise UsageError(
                f"The search in {self.root} was over {json.dumps(space)}. Give the same --search "
                "and --grid to go on with it, or choose another --root_dir."
            )
        return points

    def store(self, points: Sequence[Point]) -> None:
        stored = {"format_version": 1, "space": self._space(), "points": list(points)}
        write_text(self._file, json.dumps(stored, indent=2) + "\n")

    def _next_point(self, points: Sequence[Point], scores: Sequence[float | None]) -> Point:
        import optuna
        from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

        space = {name: CategoricalDistribution(x) for name, x in self.choices.items()}
        for name, span in self.ranges.items():
            kind = IntDistribution if span.is_whole else FloatDistribution
            space[name] = kind(span.low, span.high, log=span.log)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=len(points))
        study = optuna.create_study(sampler=sampler, direction="maximize")
        study.add_trials(
            optuna.trial.create_trial(params=point, distributions=space, value=score)
            for point, score in zip(points, scores, strict=True)
            if score is not None
        )
        return study.ask(space).params

    @property
    def _file(self) -> Path:
        return self.root / "search.json"

    def _space(self) -> dict[str, Any]:
        ranges = {name: dataclasses.asdict(each) for name, each in self.ranges.items()}
        return ranges | {name: list(each) for name, each in self.choices.items()}


def score_of(trials: Sequence[Trial]) -> float | None:
    """Returns the mean score of a point's seeds, or None until all have ended.

    A run that was stopped early has its last evaluation. One that failed makes the point the worst.
    """
    results = [trial.result() for trial in trials]
    if not all(results):
        return None
    scores = [result.get("value", result.get("last_score")) for result in results]
    return sum(-math.inf if score is None else score for score in scores) / len(scores)


def search_space(
    ranges: Sequence[str], grid: Sequence[str]
) -> tuple[dict[str, Range], dict[str, list[str]]]:
    """Parses bindings into a search's `ranges` and `choices`."""
    parsed, choices = dict(map(_parse_range, ranges)), grid_axes(grid)
    if len({*parsed, *choices}) < len(ranges) + len(choices):
        raise UsageError("--search and --grid have one setting twice. Give each setting once.")
    return parsed, choices


def _parse_range(text: str) -> tuple[str, Range]:
    bindings = read_config([], [text]).bindings
    match [(each.target, each.value) for each in bindings]:
        case [("train.seed", _)]:
            raise UsageError("Give the seeds as --seeds, not as a --search.")
        case [(name, tuple([int() | float() as low, int() | float() as high, *scale]))] if (
            scale in ([], ["log"]) and (0 if scale else -math.inf) < low < high < math.inf
        ):
            return name, Range(low, high, bool(scale))
    raise UsageError(
        f'--search {text} is not one binding with a range. Write "TD3Agent.tau = (0.001, 0.05)", '
        "with the low end first, or (0.001, 0.05, 'log') for a log scale above 0. A list of values "
        "is a --grid."
    )
