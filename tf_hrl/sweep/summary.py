"""The results of a variant's seeds, as statistics and as a table."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

from tf_hrl.config.preset_headers import Mark
from tf_hrl.report.estimates import Estimate, interquartile_mean
from tf_hrl.report.tables import MISSING, duration, number, plain_table
from tf_hrl.sweep.trials import Result, Trial, Variant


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

    @functools.cached_property
    def estimate(self) -> Estimate:
        """The interquartile mean. Empty unless every seed has a score: survivors would flatter."""
        return interquartile_mean([self.values]) if len(self.values) == self.seeds else Estimate()

    @property
    def mean(self) -> float | None:
        return self.estimate.value

    @property
    def misfit(self) -> str | None:
        """Why the config was refused on its task, if it was."""
        return next((x["misfit"] for x in self.results if "misfit" in x and not self.values), None)

    @property
    def passes(self) -> int:
        return sum(bool(result.get("passed")) for result in self.results)

    @property
    def has_miss(self) -> bool:
        failed = any("error" in x or "misfit" in x for x in self.results) and not self.misfit
        return failed or any(x.get("passed") is False for x in self.results)

    def to_json(self) -> dict[str, Any]:
        return {
            **dataclasses.asdict(self.variant),
            **dataclasses.asdict(self.mark),
            "task": self.variant.task,
            "seeds": self.seeds,
            "interquartile_mean": self.mean,
            "interval": None if self.estimate.low is None else self.estimate[1:],
            "misfit": self.misfit,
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
            lines.append(f"  Interquartile mean{interval}: {self.estimate}.")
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
        [str(x.estimate), ", ".join(map(_verdict, x.results)), x.variant.label]
        for x in sorted(summaries, key=lambda x: math.inf if x.mean is None else -x.mean)
    ]
    return plain_table([[summaries[0].mark.metric, "mark", "settings"], *rows])


def describe_result(result: Result) -> str:
    if "stopped_at" in result:
        return f"stopped early, at step {result['stopped_at']:,}"
    if "misfit" in result:
        return "does not fit: " + result["misfit"]
    if "error" in result:
        return "failed: " + result["error"].strip().partition("\n")[0]
    verdict = "" if result["passed"] is None else f", mark {_verdict(result)}"
    figure = f"{result['metric']} {number(result['value'])}"
    return f"{figure}{verdict}, {duration(result['wall_seconds'])}"


def _verdict(result: Result) -> str:
    if result.keys() & {"error", "misfit"}:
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
