"""Times this checkout in turn with the first release, which it takes from git's history.

The exit status is 1 if a mark is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import harness
from harness import REPOSITORY, Contender
from scaling import median_rates

from tf_hrl.core.errors import UsageError
from tf_hrl.report.tables import markdown_table
from tf_hrl.runs.metrics import read_metrics

RELEASE, MAZE, SOLVED, STARTS, SEEDS = "071b02d", "hiro_point_maze", 0.9, 3, range(5)
# What is measured, its unit, the release's figure, this checkout's, and the most for their ratio.
Row = tuple[str, str, float, float, float | None]


def start(
    stack: ExitStack, checkout: Path, preset: str, cache: str = "", *bindings: str
) -> Contender:
    root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    arguments = harness.train_arguments(str(checkout / "gin" / f"{preset}.gin"), root, bindings)
    contender = Contender(
        sys.executable,
        str(checkout / "benchmarks" / "contenders" / "run_tf_hrl.py"),
        {"arguments": arguments, "learns": True},
        PYTHONPATH=str(checkout),
        TF_HRL_CACHE=cache,
    )
    return stack.enter_context(closing(contender))


def start_up(release: Path, args: argparse.Namespace) -> list[Row]:
    def timed(checkout: Path, cache: str) -> float:
        with ExitStack() as stack:
            return start(stack, checkout, MAZE, cache).start_up()

    timed(release, "")  # for Python's bytecode
    rounds = []
    for _ in range(STARTS):
        with tempfile.TemporaryDirectory() as cache:
            rounds.append([timed(x, cache) for x in (release, REPOSITORY, REPOSITORY)])
    then, first, second = map(statistics.median, zip(*rounds, strict=True))
    return [
        (f"`{MAZE}`, command to first update", "s", then, first, 0.7),
        ("The same on a second run", "s", then, second, 0.4),
    ]


def speed(release: Path, args: argparse.Namespace) -> list[Row]:
    rows: list[Row] = []
    for preset, threads, mark in (("bench_td3_pendulum", 1, 0.85), ("bench_td3_cheetah", 2, None)):
        with ExitStack() as stack:
            pair, binding = [], f"train.threads = {threads}"
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            for checkout in (release, REPOSITORY):
                pair.append(start(stack, checkout, preset, cache, binding))
                pair[-1].start_up()
            then, now = median_rates(pair, args)
            rows.append((f"`{preset}`, one step", "µs", 1e6 / then, 1e6 / now, None))
            then, now = (contender.last["megabytes"] for contender in pair)
            rows.append(("Its peak memory", "MB", then, now, mark))
            again = start(stack, REPOSITORY, preset, cache, binding)
            again.start_up()
            median_rates([again], args)
            rows.append(("The same on a second run", "MB", then, again.last["megabytes"], mark))
    return rows


def seconds_to_solve(checkout: Path, seed: int, *flags: str) -> tuple[float, float]:
    """From the command to its first evaluation at the mark, and to its end."""
    with tempfile.TemporaryDirectory() as root:
        command = [sys.executable, "scripts/train.py", f"--root_dir={root}", f"--seed={seed}"]
        variables = os.environ | {"PYTHONPATH": str(checkout), "TF_HRL_CACHE": ""}
        began = time.perf_counter()
        subprocess.run([*command, *flags], cwd=checkout, env=variables, check=True)
        whole, lines = time.perf_counter() - began, read_metrics(Path(root, "metrics.jsonl"))
    solved = (x for x in lines if x["phase"] == "eval" and x["success_rate"] >= SOLVED)
    return next(((x["wall_seconds"], whole) for x in solved), (float("inf"), float("inf")))


def solving(release: Path, args: argparse.Namespace) -> list[Row]:
    planner = ["--gin_file=planner", "--env=tf_hrl/PointMaze-v0", "--max_steps=32000"]
    runs = [
        seconds_to_solve(release, seed, f"--gin_file=gin/{MAZE}.gin")
        + seconds_to_solve(REPOSITORY, seed, *planner)
        for seed in SEEDS
    ]
    print(*runs, sep="\n")
    solved_then, whole_then, solved, whole = map(statistics.median, zip(*runs, strict=True))
    return [
        ("Command to a solved point maze", "s", solved_then, solved, 0.5),
        ("The same to the end, with the export and the report", "s", whole_then, whole, None),
    ]


PARTS = {x.__name__: x for x in (start_up, speed, solving)}


def run(args: argparse.Namespace) -> int:
    if unknown := [name for name in args.parts if name not in PARTS]:
        raise UsageError(f"{unknown[0]} is no part. They are {', '.join(PARTS)}.")
    results = harness.Results(args.results)
    with tempfile.TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=REPOSITORY)
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        for name in [] if args.table_only else args.parts or PARTS:
            results.keep(name, PARTS[name](Path(release), args))
    table, missed = [["What", "Release", "Now", "Ratio", "Mark"]], False
    for what, unit, then, now, mark in (row for name in PARTS for row in results.get(name, [])):
        is_met = mark is None or now <= mark * then
        verdict = f"{mark}×, {'met' if is_met else '**missed**'}" if mark else ""
        figures = (f"{x:,.{int(unit == 's')}f} {unit}" for x in (then, now))
        table.append([what, *figures, f"{now / then:.2f}×", verdict])
        missed |= not is_met
    harness.publish(args.page, "release", markdown_table(table))
    return int(missed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"run only these of {', '.join(PARTS)}")
    harness.add_arguments(parser, "release")
    sys.exit(harness.exit_status(run, parser.parse_args()))
