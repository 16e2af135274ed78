"""Times `recurrent_ppo` and sb3-contrib's RecurrentPPO to 475 on CartPole without velocities.

The two take turns, on one thread each. The exit status is 1 if the mark is missed.
"""

import argparse
import statistics
import sys
import time
from contextlib import closing
from pathlib import Path

import harness
import peers
from harness import REPOSITORY, Contender

from tf_hrl.report.tables import markdown_table

SEEDS, SOLVED, MARK = range(5), 475, 1 / 3
CASE = {"steps": 100_000, "period": 10_000, "episodes": 50}
PYTHONS = {"tf_hrl": sys.executable, "sb3-contrib": REPOSITORY / ".venv-peers" / "bin" / "python"}


def time_to_solve(library: str, seed: int) -> tuple[float, int | None]:
    """The seconds from the start of the process, and the steps. Those are None if it fails."""
    case, began = CASE | {"library": library, "seed": seed}, time.perf_counter()
    with closing(Contender(PYTHONS[library], "run_recurrent_ppo.py", case)) as contender:
        for steps in range(CASE["period"], CASE["steps"] + 1, CASE["period"]):
            if contender.read()["mean"] >= SOLVED:
                return time.perf_counter() - began, steps
        return time.perf_counter() - began, None


def run(args: argparse.Namespace) -> int:
    peers.install(".venv-peers")
    results = harness.Results(args.results)
    for seed in SEEDS:
        if str(seed) not in results:
            results.keep(str(seed), {name: time_to_solve(name, seed) for name in PYTHONS})
    rows, medians = [["Library", "Median", *(f"Seed {seed}" for seed in SEEDS)]], []
    for name in PYTHONS:
        runs = [results[str(seed)][name] for seed in SEEDS]
        medians.append(statistics.median(seconds for seconds, _ in runs))
        cells = [f"{seconds:.0f} s, {f'{n // 1000}k' if n else 'no'}" for seconds, n in runs]
        rows.append([name, f"{medians[-1]:.0f} s", *cells])
    harness.publish(args.page, "race", markdown_table(rows))
    return int(medians[0] > MARK * medians[1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=REPOSITORY / "runs/benchmarks/race.json")
    parser.add_argument("--page", type=Path, default=REPOSITORY / "docs" / "networks.md")
    sys.exit(harness.exit_status(run, parser.parse_args()))
