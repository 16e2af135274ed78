"""Train presets over tasks, seeds and gin values in parallel, and judge and compare them."""

import argparse
import dataclasses
import itertools
import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_hrl.cli.train import add_trust_arguments, count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.process import available_cores, import_tensorflow
from tf_hrl.core.signals import exit_status
from tf_hrl.parallel.ray_cluster import check_address, connected

if TYPE_CHECKING:
    from tf_hrl.sweep.trials import Trial, Variant

_SEARCH_POINTS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    several: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    add("--preset", **several, metavar="NAME", help="presets or gin files to compare")
    add(
        "--gin_file",
        action="append",
        default=[],
        metavar="FILE",
        help="as for train; they go over each --preset",
    )
    add("--quick", action="store_true", help="every preset with a mark and at most 3 minutes")
    add("--gin_param", action="append", default=[], metavar="BINDING", help="as for train")
    add(
        "--grid",
        action="append",
        default=[],
        metavar="BINDING",
        help='values to try, such as "TD3Agent.discount = [0.9, 0.99]"; repeatable, and every '
        "combination runs",
    )
    add(
        "--seeds",
        nargs="+",
        metavar="N",
        help="seeds and ranges (default: 0-4; with --quick or --search, 0)",
    )
    add("--jobs", type=count, metavar="N", help="runs at a time (default: one per core or GPU)")
    add("--root_dir", metavar="DIR", help="the sweep's folder (default: runs/sweep-PRESET)")
    add("--env", **several, metavar="ID", help="the tasks, each as for train")
    add("--dataset", action="append", default=[], metavar="PATH_OR_ID", help="as for train")
    add("--num_envs", type=count, metavar="N", help="as for train")
    add("--max_steps", type=count, metavar="N", help="as for train")
    add("--device", help="as for train")
    add_trust_arguments(parser)
    add("--stop_at_mark", action="store_true", help="end a run once an evaluation meets the mark")
    add("--no_reports", action="store_true", help="write no report, for the runs or the sweep")
    add = parser.add_argument_group("on Ray Tune").add_argument
    add("--ray", metavar="ADDRESS", help="a Ray cluster's HOST:PORT, auto, or local to start one")
    add(
        "--search",
        action="append",
        default=[],
        metavar="BINDING",
        help="a range for Optuna to search, such as \"TD3Agent.tau = (0.001, 0.05, 'log')\"; "
        "repeatable",
    )
    add("--points", type=count, metavar="N", help=f"points to search (default: {_SEARCH_POINTS})")
    add(
        "--stop_poor_after",
        type=count,
        metavar="STEPS",
        help="stop the runs that are below the median at this step, at twice it, and so on",
    )


def run(args: argparse.Namespace) -> int:
    from tf_hrl.sweep import pool
    from tf_hrl.sweep.search import Search, search_space
    from tf_hrl.sweep.trials import expand_grid, parse_seeds, trials_of, why_not_comparable
    from tf_hrl.sweep.worker import Attempt

    _check_flags(args)
    seeds = parse_seeds(args.seeds or ["0" if args.quick or args.search else "0-4"])
    bases = _bases(args)
    root = Path(args.root_dir or f"runs/sweep-{_default_name(args, bases)}").expanduser()
    if args.search:
        space = search_space(args.search, args.grid)
        search = Search(bases[0], *space, seeds, args.points or _SEARCH_POINTS, root)
        variants = search.corners()
        total = max(search.count, len(search.points())) * len(seeds)
    else:
        variants = [variant for base in bases for variant in expand_grid(base, args.grid)]
        groups = [trials_of(variant, seeds, root / variant.folder_name) for variant in variants]
        # Seed by seed, so that a sweep that is stopped early has something on every variant.
        trials = [trial for same_seed in zip(*groups, strict=True) for trial in same_seed]
        total = len(trials)
    cpus = max(variant.cpus for variant in variants)  # which reads every config, before any write
    devices = {variant.device(args.device) for variant in variants}
    if args.ray and any(":" in device for device in devices):
        raise UsageError("Ray picks each run's GPU, so the device cannot name one. Use gpu.")
    if args.ray == "local" and "gpu" in devices and not pool.cards_for(devices):
        raise UsageError("This machine has no GPU for Ray to give the runs. Use --device cpu.")
    crosses, obstacle = len(bases) > 1 and not args.quick, why_not_comparable(variants)
    if crosses and obstacle:
        raise UsageError(obstacle)
    compares = len(variants) > 1 and not (obstacle or args.quick or args.search)
    attempt = Attempt(args.device, args.trust, args.accept_changes, allows_misfits=crosses)

    with pool.claimed(root):
        print(f"Sweeping in {root}.", flush=True)
        if args.ray is None:
            signal = pool.run_trials(trials, args.jobs, attempt)
        else:
            with connected(args.ray, args.jobs * cpus if args.jobs else available_cores()):
                import_tensorflow()
                from tf_hrl.sweep.ray_tune import run_on_tune

                dealt = search.trials() if args.search else iter(trials)
                signal = run_on_tune(dealt, total, root, args.jobs, attempt, args.stop_poor_after)
        groups = search.trials_so_far() if args.search else groups
        return _conclude(args, root, groups, signal, compares)


def _check_flags(args: argparse.Namespace) -> None:
    for flag in ("jobs", "points", "stop_poor_after"):
        if (value := getattr(args, flag)) is not None and value < 1:
            raise UsageError(f"--{flag} must be at least 1, not {value}.")
    for flag in ("search", "stop_poor_after"):
        if getattr(args, flag) and args.quick:
            raise UsageError(f"--quick runs different tasks, which --{flag} cannot compare.")
        if getattr(args, flag) and args.ray is None:
            raise UsageError(f"--{flag} needs Ray Tune. Add --ray local, or --ray HOST:PORT.")
    if args.search and max(len(args.preset), len(args.env)) > 1:
        raise UsageError("--search tunes one preset on one task. Give one --preset and one --env.")
    if args.points and not args.search:
        raise UsageError("--points is the length of a search. Add a --search, or leave it out.")
    if args.ray is not None:
        check_address(args.ray)


def _conclude(
    args: argparse.Namespace,
    root: Path,
    groups: list[list["Trial"]],
    signal: int | None,
    compares: bool,
) -> int:
    """Stores and prints the results, and returns the exit status."""
    from tf_hrl.report.comparison import RESULTS_NAME, Comparison
    from tf_hrl.report.writing import report_at_the_end
    from tf_hrl.runs.files import write_text
    from tf_hrl.sweep.summary import Summary, ranking

    summaries = list(map(Summary.of, groups))
    variants = [each.to_json() for each in summaries if each.results or compares]
    stored = {"format_version": 1, "compares": compares, "variants": variants}
    write_text(root / RESULTS_NAME, json.dumps(stored, indent=2) + "\n")
    comparison = Comparison.read(root)
    shown = [each for each in summaries if each.results and not each.misfit]
    tables: list[object] = [ranking(shown)] if args.search and shown else [*shown]
    tables += comparison.tables() if comparison else []
    print("", *tables, "", sep="\n\n" if len(tables) > 1 else "\n")
    if signal:
        where = f", with --root_dir {root}," if args.quick and not args.root_dir else ""
        print(f"Stopped. The same command{where} resumes the sweep.")
        return exit_status(signal)
    print(f"The results are in {root / RESULTS_NAME}")
    ended = [x.root for each in groups for x in each if x.result() and x.root.exists()]
    if ended and not (args.no_reports or args.quick):  # Different tasks share no axes.
        report_at_the_end(ended, root, comparison=comparison)
    if comparison:
        comparison.refuse_unused()
    if args.search:
        return int(all(summary.has_miss or summary.mean is None for summary in summaries))
    return int(any(summary.has_miss for summary in summaries))


def _default_name(args: argparse.Namespace, bases: list["Variant"]) -> str:
    from tf_hrl.runs.digests import overrides_digest

    if args.quick:  # Each validation has a new folder, since no digest covers tf_hrl's own code.
        return time.strftime("quick-%Y%m%d-%H%M%S")
    names = "-vs-".join(dict.fromkeys(each.name for each in bases))
    whole = dataclasses.replace(bases[0], label="-".join([names, *args.env]))
    return "-".join(filter(None, [whole.folder_name, overrides_digest(whole.config())]))


def _files(args: argparse.Namespace) -> list[list[str]]:
    """The gin files of each config."""
    from tf_hrl.config.preset_headers import read_presets

    if args.quick == bool(args.preset or args.gin_file):
        raise UsageError("Say what to train: --gin_file or --preset, or else --quick.")
    if not args.quick:
        return [[x, *args.gin_file] for x in args.preset] or [args.gin_file]
    if args.env or args.dataset:
        raise UsageError(
            "--quick checks each preset on its own task. Leave out --env and --dataset."
        )
    if not (quick := [[str(each.path)] for each in read_presets().values() if each.is_quick]):
        raise UsageError("No preset has a mark and a '# Time:' of at most 3 minutes.")
    return quick


def _bases(args: argparse.Namespace) -> list["Variant"]:
    """Each config on each task."""
    from tf_hrl.config.preset_headers import Mark
    from tf_hrl.sweep.trials import Variant

    if len(args.dataset) > 1:
        raise UsageError("A sweep takes one --dataset. Run a sweep for each.")
    flags: dict[str, Any] = {
        "train.max_steps": args.max_steps,
        "EnvironmentParameters.num_envs": args.num_envs,
        "DatasetParameters.path": next(iter(args.dataset), None),
        "TaskParameters.apply_stop_condition": args.stop_at_mark or None,
        "train.report": False if args.no_reports else None,
    }
    overrides = {setting: value for setting, value in flags.items() if value is not None}
    bases: list[Variant] = []
    for env, files in itertools.product(args.env or [None], _files(args)):
        name = "+".join(Path(file).stem for file in files)
        label = f"{name}-{env}" if env else name
        base = Variant(label, files, args.gin_param, env, overrides, name)
        if any(base.folder_name == each.folder_name for each in bases):
            raise UsageError(
                f"{label} comes twice. Give each --preset and --env once, and different files "
                "different names."
            )
        bases.append(base)
        if args.dataset and base.config().value("EnvironmentParameters.env") is None:
            raise UsageError(f"{label} has no environment to be scored in. Add --env.")
        if Mark.of(base.config()).threshold is None and args.stop_at_mark:
            raise UsageError(
                f"--stop_at_mark needs a mark, and {label} has none. Bind "
                "PresetValidationParameters.threshold."
            )
    return bases
