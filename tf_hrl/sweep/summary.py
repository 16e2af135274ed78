"""The results of a variant's seeds, as figures and as a table."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import Any

from tf_hrl.config.preset_headers import Mark
from tf_hrl.report.tables import MISSING, duration, number, plain_table
from tf_hrl.sweep.statistics import bootstrap_interval, interquartile_mean
from tf_hrl.sweep.trials import Result, Trial


@dataclasses.dataclass(frozen=True)
class Summary:
    """One variant. A run that failed counts as a miss, and one that has not ended is left out."""

    label: str
    mark: Mark
    results: list[Result]

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> "Summary":
        variant = trials[0].variant
        results = [
            trial.stored() | {"root_dir": str(trial.root), "log": str(trial.log)}
            for trial in trials
            if trial.is_done() or trial.was_stopped_early() or "error" in trial.stored()
        ]
        return cls(variant.label, Mark.of(variant.config()), results)

    @property
    def values(self) -> list[float]:
        return [x["value"] for x in self.results if x.get("value") is not None]

    @property
    def passes(self) -> int:
        return sum(bool(result.get("passed")) for result in self.results)

    @property
    def has_miss(self) -> bool:
        return any("error" in x or x["passed"] is False for x in self.results)

    @property
    def has_bsuite_rule(self) -> bool:
        return any("bsuite_episode" in result for result in self.results)

    def median(self, name: str) -> float | None:
        """Over the runs. One that never got there counts as later than all that did."""
        values = [math.inf if x.get(name) is None else x[name] for x in self.results]
        middle = statistics.median(values) if values else math.inf
        return middle if math.isfinite(middle) else None

    def central_value(self) -> str:
        """The interquartile mean, with its interval if there are seeds to resample."""
        if not self.values:
            return MISSING
        mean = number(float(interquartile_mean(self.values)))
        low, high = map(number, bootstrap_interval(self.values))
        return f"{mean} [{low}, {high}]" if len(self.values) > 1 else mean

    def to_json(self) -> dict[str, Any]:
        values = self.values
        return {
            "label": self.label,
            **dataclasses.asdict(self.mark),
            "interquartile_mean": float(interquartile_mean(values)) if values else None,
            "interval": bootstrap_interval(values) if len(values) > 1 else None,
            "passes": self.passes,
            "runs": self.results,
        }

    def __str__(self) -> str:
        heading = ["seed", self.mark.metric, "mark", "steps to mark", "time to mark", "wall", "CPU"]
        if self.has_bsuite_rule:
            heading += ["bad episodes", "bsuite's rule"]
        rows = [heading, *(_row(result)[: len(heading)] for result in self.results)]
        lines = [f"{self.label} ({self.mark})", plain_table(rows, indent="  ")]
        interval = ", with its 95% interval" if len(self.values) > 1 else ""
        lines.append(f"  Interquartile mean{interval}: {self.central_value()}.")
        if self.mark.threshold is not None:
            lines[-1] += f" The mark is met in {self.passes} of {len(self.results)} seeds."
        lines += [
            f"  Seed {x['seed']} {describe_result(x)} See {x['log']}"
            for x in self.results
            if "error" in x
        ]
        return "\n".join(lines)


def ranking(summaries: Sequence[Summary]) -> str:
    """One row for each variant, the best first, and last those with a run that has no value."""

    def rank(summary: Summary) -> tuple[bool, float]:
        mean = float(interquartile_mean(summary.values)) if summary.values else -math.inf
        return len(summary.values) == len(summary.results), mean

    rows = [
        [x.central_value(), ", ".join(map(_verdict, x.results)), x.label]
        for x in sorted(summaries, key=rank, reverse=True)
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
