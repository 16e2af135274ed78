"""Times tf_hrl, Stable-Baselines3 and SBX from the start of their process to a score.

They take turns, with nothing compiled before. The exit status is 1 if our median is not the least.
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from contextlib import closing
from typing import Any

import harness
import peers
import records
from harness import REPOSITORY, Contender, ContenderError

# The score, the preset that `auto` takes, the steps between evaluations, and the seconds allowed.
TASKS = {
    "CartPole-v1": {"score": 475, "preset": "ppo", "period": 4096, "patience": 45},
    "Pendulum-v1": {"score": -200, "preset": "sac", "period": 2048, "patience": 45},
    "Hopper-v5": {"score": 1500, "preset": "sac", "period": 5120, "patience": 90},
}
EPISODES = 10
ENTRANTS = {
    "tf_hrl": {"library": "tf_hrl", "workers": 1},
    "tf_hrl, two workers": {"library": "tf_hrl", "workers": 2},
    "SB3": {"library": "stable_baselines3"},
    "SBX": {"library": "sbx"},
}


def seconds_to_score(case: dict[str, Any]) -> float:
    """Returns infinity if it does not get there in time."""
    is_ours = case["library"] == "tf_hrl"
    python = sys.executable if is_ours else REPOSITORY / ".venv-peers" / "bin" / "python"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        began, case = time.perf_counter(), case | {"episodes": EPISODES, "root_dir": root}
        with closing(Contender(python, "run_to_score.py", case)) as contender:
            try:
                while (left := began + case["patience"] - time.perf_counter()) > 0:
                    if (mean := contender.read(left)["mean"]) is None:
                        break
                    if mean >= case["score"]:
                        return time.perf_counter() - began
            except ContenderError:
                if time.perf_counter() < began + case["patience"]:
                    raise
    return math.inf


def run(args: argparse.Namespace) -> int:
    peers.install(".venv-peers")
    status = 0
    for env in args.env:
        task, times = TASKS[env], {name: [] for name in args.entrants}
        for seed in args.seeds:
            for name, own in times.items():
                own.append(
                    x := seconds_to_score(task | ENTRANTS[name] | {"env": env, "seed": seed})
                )
                print(f"{env}, {name}, seed {seed}: {x:.1f} s", flush=True)
                row = f"{env} to {task['score']:,}: {name}"
                seconds = round(x, 1) if x < math.inf else None
                records.add("time_to_score", row, seed, seconds=seconds, patience=task["patience"])
        ours, *others = map(statistics.median, times.values())
        status |= not all(ours < x for x in others)
    return status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--env", nargs="+", choices=TASKS, default=list(TASKS))
    add("--entrants", nargs="+", choices=ENTRANTS, default=["tf_hrl", "SB3", "SBX"])
    add("--seeds", nargs="+", type=int, default=range(5))
    sys.exit(harness.exit_status(run, parser.parse_args()))
