"""Runs the tuned presets on ten seeds and their baselines on five, for docs/results.md's table.

It can be stopped and started again. Only what is missing is run, and a preset whose bindings have
changed starts afresh in a folder of its own.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness import REPOSITORY, around_markers, exit_status, publish

from tf_hrl.config.preset_headers import Preset, read_presets
from tf_hrl.core.errors import UsageError
from tf_hrl.report.tables import MISSING, markdown_table, number
from tf_hrl.sweep import pool
from tf_hrl.sweep.summary import Summary
from tf_hrl.sweep.trials import Trial, Variant, fingerprint, parse_seeds, trials_of

HEADING = [
    "Preset",
    "Mark",
    "Met",
    "By seed, from 0",
    "Interquartile mean [95%]",
    "Steps to mark",
    "Steps",
]
LONGEST_SECONDS = 300  # Slower presets, which are the ants, have benchmarks of their own.
NO_REPORT = {"train.report": False}


class Entry(NamedTuple):
    """A row of the table."""

    variant: Variant
    is_baseline: bool = False

    @property
    def seeds(self) -> range:
        return range(5 if self.is_baseline else 10)

    def trials(self, root: Path) -> list[Trial]:
        folder = f"{self.variant.label}-{fingerprint(self.variant.config())}"
        return trials_of(self.variant, self.seeds, root / folder)


def listed(presets: dict[str, Preset]) -> list[Preset]:
    """The tuned presets, without the slow ones and those that are only baselines."""
    baselines = {preset.baseline for preset in presets.values()}
    return [
        preset
        for preset in presets.values()
        if preset.is_tuned and (preset.seconds or 0) <= LONGEST_SECONDS
        if preset.name not in baselines or preset.baseline
    ]


def entries_of(preset: Preset, presets: dict[str, Preset]) -> list[Entry]:
    """The preset, and then its baseline, which is held to the preset's mark if it has none."""
    own = Variant(preset.name, [str(preset.path)], overrides=NO_REPORT)
    if preset.baseline not in presets:
        return [Entry(own)]
    baseline, mark = presets[preset.baseline], []
    if not baseline.is_tuned and "/" not in preset.mark.metric:
        mark = [
            str(binding)
            for binding in own.config().bindings
            if binding.name == "PresetValidationParameters" and binding.parameter != "max_steps"
        ]
    flat = Variant(baseline.name, [str(baseline.path)], mark, overrides=NO_REPORT)
    return [Entry(own), Entry(flat, is_baseline=True)]


def row(entry: Entry, summary: Summary) -> list[str]:
    values = {
        x["seed"]: "failed" if "error" in x else number(x["value"]).replace(",", "")
        for x in summary.results
    }
    has_mark = summary.mark.threshold is not None
    return [
        f"flat: `{summary.label}`" if entry.is_baseline else f"**`{summary.label}`**",
        f"`{summary.mark}`" if has_mark else f"none; `{summary.mark.metric}`",
        f"{summary.passes} of {len(summary.results)}" if has_mark else MISSING,
        ", ".join(values.get(seed, "not run") for seed in entry.seeds),
        summary.central_value(),
        number(summary.median("steps_to_mark")),
        number(summary.median("env_steps")),
    ]


def tables(presets: dict[str, Preset], root: Path) -> str:
    """Whatever has finished, for the presets as they are now."""
    rows, missing = [], []
    for preset in listed(presets):
        if preset.baseline not in (None, *presets):
            missing.append(f"`{preset.baseline}` (there is no such preset)")
        for entry in entries_of(preset, presets):
            summary = Summary.of(entry.trials(root))
            if summary.results:
                rows.append(row(entry, summary))
            else:
                missing.append(f"`{entry.variant.label}`")
    parts = [markdown_table([HEADING, *rows])]
    if missing:
        parts.append(f"Not in this table: {', '.join(dict.fromkeys(missing))}.")
    return "\n\n".join(parts)


def run(args: argparse.Namespace) -> int:
    presets, signal = read_presets(), None
    if unknown := [name for name in args.presets if name not in presets]:
        raise UsageError(f"{unknown[0]} is no preset. They are {', '.join(presets)}.")
    around_markers(args.page, "results")  # Refused now, rather than after hours.
    if not args.table_only:
        seeds = parse_seeds(args.seeds)
        wanted = {
            trial.root: trial
            for preset in [presets[x] for x in args.presets] or listed(presets)
            for entry in entries_of(preset, presets)
            if not (entry.is_baseline and args.no_baselines)
            for trial in entry.trials(args.root_dir)
            if trial.seed in seeds
        }
        signal = pool.run_trials(sorted(wanted.values(), key=lambda x: x.seed), max(args.jobs, 1))
    publish(args.page, "results", tables(read_presets(), args.root_dir))
    return 128 + signal if signal else 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("presets", nargs="*", help="run only these; the table still holds all that has finished")
    add("--seeds", nargs="+", default=["0-9"], help="run only these of the seeds")
    add("--jobs", type=int, default=pool.available_cores(), help="runs at a time")
    add("--no_baselines", action="store_true", help="run the presets without their baselines")
    add("--table_only", action="store_true", help="run nothing, and write the table")
    add("--root_dir", type=Path, default=REPOSITORY / "runs" / "results")
    add("--page", type=Path, default=REPOSITORY / "docs" / "results.md")
    return exit_status(run, parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
