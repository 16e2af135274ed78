"""Train over seeds and a grid of gin values in parallel, and judge each run by its mark."""

import argparse
import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_hrl.cli.train import count
from tf_hrl.core.errors import UsageError

if TYPE_CHECKING:
    from tf_hrl.sweep.trials import Variant


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True).add_argument
    what("--gin_file", action="append", metavar="FILE", help="as for train; repeatable")
    what("--quick", action="store_true", help="every preset with a mark and at most 3 minutes")
    add = parser.add_argument
    add("--gin_param", action="append", default=[], metavar="BINDING", help="as for train")
    add(
        "--grid",
        action="append",
        default=[],
        metavar="BINDING",
        help='values to try, such as "TD3Agent.discount = [0.9, 0.99]"; repeatable, and every '
        "combination runs",
    )
    add("--seeds", nargs="+", metavar="N", help="seeds and ranges (default: 0-4; with --quick, 0)")
    add("--jobs", type=count, metavar="N", help="runs at a time (default: one for each core)")
    add("--root_dir", metavar="DIR", help="the sweep's folder (default: runs/sweep-PRESET)")
    add("--env", metavar="ID", help="as for train")
    add("--num_envs", type=count, metavar="N", help="as for train")
    add("--max_steps", type=count, metavar="N", help="as for train")
    add("--device", help="as for train")
    add("--stop_at_mark", action="store_true", help="end a run once an evaluation meets the mark")
    add("--no_reports", action="store_true", help="write no report, for the runs or the sweep")


def run(args: argparse.Namespace) -> int:
    from tf_hrl.config.spelling import refuse_misspellings
    from tf_hrl.report.writing import report_at_the_end
    from tf_hrl.runs.files import write_text
    from tf_hrl.sweep import pool
    from tf_hrl.sweep.summary import Summary
    from tf_hrl.sweep.trials import expand_grid, parse_seeds, trials_of

    if args.jobs is not None and args.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {args.jobs}.")
    seeds = parse_seeds(args.seeds or ["0" if args.quick else "0-4"])
    bases = _bases(args)
    # Each validation has a new folder, or it would repeat the verdicts on code that has changed.
    default = time.strftime("quick-%Y%m%d-%H%M%S") if args.quick else bases[0].folder_name
    root = Path(args.root_dir or f"runs/sweep-{default}").expanduser()
    variants = [variant for base in bases for variant in expand_grid(base, args.grid)]
    for variant in variants:
        refuse_misspellings(variant.config())
    groups = [trials_of(variant, seeds, root / variant.folder_name) for variant in variants]
    # Seed by seed, so that a sweep that is stopped early has something on every variant.
    trials = [trial for same_seed in zip(*groups, strict=True) for trial in same_seed]

    with pool.claimed(root):
        print(f"Sweeping in {root}.")
        signal = pool.run_trials(trials, args.jobs or pool.available_cores(), args.device)
        summaries = [summary for summary in map(Summary.of, groups) if summary.results]
        stored = {"format_version": 1, "variants": [each.to_json() for each in summaries]}
        write_text(root / "results.json", json.dumps(stored, indent=2) + "\n")
    print("", *summaries, "", sep="\n\n" if len(summaries) > 1 else "\n")
    if signal:
        where = f", with --root_dir {root}," if args.quick and not args.root_dir else ""
        print(f"Stopped. The same command{where} resumes the sweep.")
        return 128 + signal
    print(f"The results are in {root / 'results.json'}")
    finished = [trial.root for trial in trials if trial.is_done()]
    if finished and not (args.no_reports or args.quick):  # Different tasks share no axes.
        report_at_the_end(finished, root)
    return int(any(summary.has_miss for summary in summaries))


def _bases(args: argparse.Namespace) -> list["Variant"]:
    from tf_hrl.config.preset_headers import Mark, read_presets
    from tf_hrl.sweep.trials import Variant

    flags: dict[str, Any] = {
        "train.max_steps": args.max_steps,
        "EnvironmentParameters.num_envs": args.num_envs,
        "TaskParameters.apply_stop_condition": args.stop_at_mark or None,
        "train.report": False if args.no_reports else None,
    }
    overrides = {setting: value for setting, value in flags.items() if value is not None}
    configs = [args.gin_file]
    if args.quick:
        configs = [[str(each.path)] for each in read_presets().values() if each.is_quick]
        if not configs:
            raise UsageError("No preset has a mark and a '# Time:' of at most 3 minutes.")
        if args.env:
            raise UsageError("--quick checks each preset on its own task. Leave out --env.")
    bases = []
    for files in configs:
        label = "+".join(Path(file).stem for file in files) + (f"-{args.env}" if args.env else "")
        bases.append(Variant(label, files, args.gin_param, args.env, overrides))
        if Mark.of(bases[-1].config()).threshold is None and args.stop_at_mark:
            raise UsageError(
                f"--stop_at_mark needs a mark, and {label} has none. Bind "
                "PresetValidationParameters.threshold."
            )
    return bases
