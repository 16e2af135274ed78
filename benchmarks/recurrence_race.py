"""Times `recurrent_ppo` and sb3-contrib's RecurrentPPO to 475 on CartPole without velocities.

The two take turns, on one thread each. The exit status is 1 if ours takes over a third of
the time.
"""

import argparse
import math
import statistics
import sys
import time
from contextlib import closing

import harness
import peers
import records
from harness import REPOSITORY, Contender

SEEDS, SOLVED, MARK = range(5), 475, 1 / 3
CASE = {"steps": 100_000, "period": 10_000, "episodes": 50}
PYTHONS = {"tf_hrl": sys.executable, "sb3-contrib": REPOSITORY / ".venv-peers" / "bin" / "python"}


def time_to_solve(library: str, seed: int) -> float:
    """Returns the seconds from the start of the process, or infinity if it fails."""
    case, began = CASE | {"library": library, "seed": seed}, time.perf_counter()
    with closing(Contender(PYTHONS[library], "run_recurrent_ppo.py", case)) as contender:
        for _ in range(CASE["steps"] // CASE["period"]):
            if contender.read()["mean"] >= SOLVED:
                return time.perf_counter() - began
    return math.inf


def run(args: argparse.Namespace) -> int:
    peers.install(".venv-peers")
    times: dict[str, list[float]] = {name: [] for name in PYTHONS}
    for seed in SEEDS:
        for name, own in times.items():
            own.append(seconds := time_to_solve(name, seed))
            figure = f"{seconds:.0f} s" if seconds < math.inf else "never"
            records.measured("race", name, figure, seed)
    ours, theirs = map(statistics.median, times.values())
    return int(not ours <= MARK * theirs)


if __name__ == "__main__":
    sys.exit(harness.exit_status(run, argparse.ArgumentParser(description=__doc__).parse_args()))
