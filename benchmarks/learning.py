"""Runs experiments of docs/results.md, and adds a row's records as it ends.

It can be stopped and started again, and skips the seeds that this commit already has a record of.
"""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import records
from experiments import TABLES, Experiment
from harness import REPOSITORY, exit_status

from tf_hrl.core.errors import UsageError
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.loading import load_task
from tf_hrl.runs.metrics import read_metrics
from tf_hrl.serving.evaluation import evaluate_export
from tf_hrl.sweep import pool
from tf_hrl.sweep.trials import Trial, parse_seeds

# What a record keeps of a sweep's result, and under which name.
KEPT = {
    "error": "error",
    "threshold": "threshold",
    "value": "score",
    "passed": "passed",
    "env_steps": "steps",
    "steps_to_mark": "steps_to_pass",
    "bsuite_episode": "bsuite_episode",
}


def figures_of(trial: Trial, experiment: Experiment | None = None) -> dict[str, Any]:
    result, folder = trial.stored(), RunFolder(trial.root)
    figures = {name: result[key] for key, name in KEPT.items() if key in result}
    if "error" not in result and folder.metrics.exists():
        # An export hides its levels, so this is from the evaluation that chose its weights.
        chosen = ("eval", folder.read_record()["exported"]["env_steps"])
        for line in read_metrics(folder.metrics):
            if (line["phase"], line["env_steps"]) == chosen and line.get("levels"):
                figures["turn_length"] = line["levels"][-1].get("turn_length")
    if "error" not in result and experiment and experiment.mark is not None:
        task, validation = load_task(folder.root)
        played = evaluate_export(folder.policy, replace(task, **experiment.judged_with), 100, 1)
        score, mark = played.metrics[validation.metric], experiment.mark
        figures |= {"threshold": mark, "score": score, "passed": score >= mark}
    return figures


def wanted(args: argparse.Namespace, root: Path) -> list[tuple[Experiment, list[Trial]]]:
    """Lists the chosen rows, each with its runs that have no record yet."""
    everything = list(TABLES[args.table](root))
    chosen = [x for x in everything if all(word in x.row for word in args.words)]
    if not chosen:
        rows = "\n".join(dict.fromkeys(x.row for x in everything))
        raise UsageError(f"No row has all of {args.words}. The rows are:\n{rows}")
    done = {(x["row"], x["seed"]) for x in records.read(args.table) if x["commit"] == root.name}
    seeds = parse_seeds(args.seeds) if args.seeds else [x for y in chosen for x in y.seeds]
    return [
        (each, [x for x in each.trials(root) if x.seed in seeds and (each.row, x.seed) not in done])
        for each in chosen
    ]


def run(args: argparse.Namespace) -> int:
    # The runs' processes import tasks and controllers from these folders.
    paths = [str(REPOSITORY / "benchmarks"), str(REPOSITORY / "examples")]
    sys.path.append(paths[1])
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.getenv("PYTHONPATH")]))
    for experiment, trials in wanted(args, args.root_dir.resolve() / records.commit()):
        if not trials:
            continue
        experiment.prepare()
        if signal := pool.run_trials(trials, 1):  # together, so that they share their start-up
            return 128 + signal
        for trial in trials:
            records.add(args.table, experiment.row, trial.seed, **figures_of(trial, experiment))
    print("Commit benchmarks/records, with the pages that benchmarks/tables.py then writes.")
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("table", choices=TABLES)
    add("words", nargs="*", help="run only the rows whose task or method has all of these")
    add("--seeds", nargs="+", help="run only these of each row's seeds")
    add("--root_dir", type=Path, default=REPOSITORY / "runs" / "benchmarks")
    return exit_status(run, parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
