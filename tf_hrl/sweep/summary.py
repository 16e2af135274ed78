"""The results of a variant's seeds, as statistics and as a table."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_hrl.config.preset_headers import Mark
from tf_hrl.report.tables import MISSING, duration, number, plain_table
from tf_hrl.sweep.trials import Result, Trial, Variant

_RESAMPLES = 10_000


def interquartile_mean(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """The mean over the last axis, less its lowest and its highest quarter (rounded down)."""
    ordered = np.sort(values, axis=-1)
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def bootstrap_interval(values: Sequence[float]) -> tuple[float, float]:
    """The 95% percentile interval of the interquartile mean, after Agarwal et al. (2021)."""
    resamples = np.random.default_rng(0).choice(np.sort(values), (_RESAMPLES, len(values)))
    low, high = np.percentile(interquartile_mean(resamples), [2.5, 97.5])
    return float(low), float(high)


@dataclasses.dataclass(frozen=True)
class Summary:
    """One variant, with the `results` of those of its `seeds` that have ended."""

    variant: Variant
    mark: Mark
    seeds: int
    results: list[Result]

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> "Summary":
        variant = trials[0].variant
        results = [
            result | {"root_dir": str(trial.root), "log": str(trial.log)}
            for trial in trials
            if (result := trial.result())
        ]
        return cls(variant, Mark.of(variant.config()), len(trials), results)

    @property
    def values(self) -> list[float]:
        return [x["value"] for x in self.results if x.get("value") is not None]

    @property
    def mean(self) -> float | None:
        """The interquartile mean. None unless every seed has a score: survivors would flatter."""
        return float(interquartile_mean(self.values)) if len(self.values) == self.seeds else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return bootstrap_interval(self.values) if self.mean is not None and self.seeds > 1 else None

    @property
    def passes(self) -> int:
        return sum(bool(result.get("passed")) for result in self.results)

    @property
    def has_miss(self) -> bool:
        return any("error" in x or x.get("passed") is False for x in self.results)

    def central_value(self) -> str:
        """The mean as text, with its interval if there are seeds to resample."""
        ends = f" [{', '.join(map(number, interval))}]" if (interval := self.interval) else ""
        return number(self.mean) + ends

    def to_json(self) -> dict[str, Any]:
        return {
            **dataclasses.asdict(self.variant),
            **dataclasses.asdict(self.mark),
            "seeds": self.seeds,
            "interquartile_mean": self.mean,
            "interval": self.interval,
            "passes": self.passes,
            "runs": self.results,
        }

    def __str__(self) -> str:
        heading = ["seed", self.mark.metric, "mark", "steps to mark", "time to mark", "wall", "CPU"]
        if any("bsuite_episode" in result for result in self.results):
            heading += ["bad episodes", "bsuite's rule"]
        rows = [heading, *(_row(result)[: len(heading)] for result in self.results)]
        lines = [f"{self.variant.label} ({self.mark})", plain_table(rows, indent="  ")]
        if self.mean is None:
            lines.append(f"  No mean: only {len(self.values)} of {self.seeds} seeds have a score.")
        else:
            interval = ", with its 95% interval" if self.seeds > 1 else ""
            lines.append(f"  Interquartile mean{interval}: {self.central_value()}.")
        if self.mark.threshold is not None:
            lines[-1] += f" The mark is met in {self.passes} of {self.seeds} seeds."
        lines += [
            f"  Seed {x['seed']} {describe_result(x)} See {x['log']}"
            for x in self.results
            if "error" in x
        ]
        return "\n".join(lines)


def ranking(summaries: Sequence[Summary]) -> str:
    """One row for each variant, the best first, and last those that have no mean."""
    rows = [
        [x.central_value(), ", ".join(map(_verdict, x.results)), x.variant.label]
        for x in sorted(summaries, key=lambda x: math.inf if x.mean is None else -x.mean)
    ]
    return plain_table([[summaries[0].mark.metric, "mark", "settings"], *rows])


def describe_result(result: Result) -> str:
    if "stopped_at" in result:
        return f"stopped early, at step {result['stopped_at']:,}"
    if "error" in result:
        return "failed: " + result["error"].strip().partition("\n")[0]
    verdict = "" if result["passed"] is None else f", mark {_verdict(result)}"
    figure = f"{result['metric']} {number(result['value'])}"
    return f"{figure}{verdict}, {duration(result['wall_seconds'])}"


def _verdict(result: Result) -> str:
    if "error" in result:
        return "FAILED"
    if "stopped_at" in result:
        return "stopped early"
    if result["passed"] is None:
        return MISSING
    if result["passed"]:
        return "met"
    return "MISSED" if result["in_budget"] else "MISSED (over its step budget)"


def _row(result: Result) -> list[str]:
    episode = result.get("bsuite_episode")
    return [
        str(result["seed"]),
        number(result.get("value")),
        _verdict(result),
        number(result.get("steps_to_mark")),
        *(duration(result.get(x)) for x in ("seconds_to_mark", "wall_seconds", "cpu_seconds")),
        number(result.get("bad_episode_share")),
        "not met" if episode is None else f"met at episode {episode:,}",
    ]
