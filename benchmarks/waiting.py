"""Times whole commands: a first run against a later one, and a sweep against separate commands.

The exit status is 1 if a ratio is above its mark.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import harness
import records
from harness import CORES, REPOSITORY, spread_of

from tf_hrl.runs.checkpoints import Checkpoints

PAIRS, SEEDS = 3, range(10)


def seconds_of(script: str, cache: Path, *flags: object, cores: list[int] = CORES) -> float:
    line = [sys.executable, REPOSITORY / "scripts" / script, *map(str, flags)]
    variables = os.environ | {"TF_HRL_CACHE": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
    pin = partial(os.sched_setaffinity, 0, cores) if harness.CAN_PIN else None
    began = time.perf_counter()
    subprocess.run(line, env=variables, preexec_fn=pin, capture_output=True, check=True)
    return time.perf_counter() - began


def new_seed(root: Path) -> bool:
    flags, times = ["--gin_file=hiro_point_maze", "--max_steps=20000"], []
    for seed in range(2 * PAIRS):  # Each pair begins with an empty cache.
        own = f"--seed={seed}", f"--root_dir={root / str(seed)}"
        times.append(seconds_of("train.py", root / f"cache{seed // 2}", *flags, *own))
    ratios = [warm / cold for cold, warm in zip(times[::2], times[1::2], strict=True)]
    what = "20,000 steps of `hiro_point_maze`, with nothing compiled before"
    records.measured("waiting", what, f"{spread_of(times[::2], '.1f')} s")
    figure = f"{spread_of(times[1::2], '.1f')} s, {spread_of(ratios, '.2f')}×"
    records.measured("waiting", "The same with a new seed, afterwards", figure)
    return sorted(ratios)[PAIRS // 2] <= 0.6


def sweep(root: Path) -> bool:
    timed, preset = partial(seconds_of, cores=CORES[-1:]), "--gin_file=td3_pendulum"
    apart = [root / "apart" / str(seed) for seed in SEEDS]
    commands = sum(
        timed("train.py", root / "cache0", preset, f"--seed={seed}", f"--root_dir={folder}")
        for seed, folder in zip(SEEDS, apart, strict=True)
    )
    seeds = f"--seeds={SEEDS[0]}-{SEEDS[-1]}"
    whole = timed("sweep.py", root / "cache1", preset, seeds, f"--root_dir={root / 'sweep'}")
    swept = [root / "sweep" / "td3_pendulum" / f"seed{seed}" for seed in SEEDS]
    is_same = all(itertools.starmap(_same_weights, zip(apart, swept, strict=True)))
    what = "Ten seeds of `td3_pendulum` on one core, as ten commands"
    records.measured("waiting", what, f"{commands:.0f} s")
    figure = f"{whole:.0f} s, {whole / commands:.2f}×, {'the same' if is_same else 'other'} weights"
    records.measured("waiting", "The same as one sweep, which also scores each export", figure)
    return is_same and whole <= commands / 2


def _same_weights(*roots: Path) -> bool:
    first, second = (Checkpoints(x / "checkpoints").weights("last")[0] for x in roots)
    return all(x.tobytes() == second[name].tobytes() for name, x in first.items())


def run(args: argparse.Namespace) -> int:
    met = []
    for part in (new_seed, sweep):
        with tempfile.TemporaryDirectory() as root:
            met.append(part(Path(root)))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(harness.exit_status(run, argparse.ArgumentParser(description=__doc__).parse_args()))
