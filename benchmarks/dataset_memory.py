"""Measures the peak memory of training `gcbc` on a dataset, against the dataset's own size.

The peak of the same run on a tiny dataset, which is TensorFlow's own, is taken off. The exit status
is 1 if a run takes more than three times the float32 data. It needs Linux.
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import harness
import numpy as np
import records

MARK = 3
TINY, EVEN, SHORT = 5000, 1000, 10
# Rows, whether episodes are even, and the numbers in an observation and in an action.
CASES = [(rows, is_even, 17, 6) for rows in (10**6, 10**7) for is_even in (True, False)]
CASES += [(10**7, True, 2, 2)]


def write(path: Path, rows: int, is_even: bool, observed: int, acted: int) -> int:
    """Saves random walks in OGBench's layout, and returns their bytes.

    Uneven ones are one episode of a tenth of the rows, and then very short ones.
    """
    rng, length = np.random.default_rng(0), EVEN if is_even else SHORT
    observations = rng.random((rows, observed), np.float32) - np.float32(0.5)
    first = length if is_even else rows // 10
    for walks in observations[None, :first], observations[first:].reshape(-1, length, observed):
        walks[:, 0] *= 1000
        np.cumsum(walks, axis=1, out=walks)
    actions, terminals = rng.random((rows, acted), np.float32), np.zeros(rows, bool)
    terminals[first - 1 :: length] = True
    np.savez(path, observations=observations, actions=actions, terminals=terminals)
    return observations.nbytes + actions.nbytes


def train(path: Path) -> int:
    """Runs the train command to its export, and returns this process's peak in bytes."""
    from tf_hrl.cli.main import main

    flags = [f"--dataset={path}", f"--root_dir={path.parent / 'run'}", "--max_steps=100"]
    if main(["train", "--gin_file=gcbc", "--device=cpu", *flags]):
        raise RuntimeError(f"Training on {path} failed.")
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(rows: int, is_even: bool, observed: int, acted: int) -> tuple[int, int]:
    """Returns the bytes of the data, and the peak of a new process that trains on it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        size = write(path := Path(folder, "walks.npz"), rows, is_even, observed, acted)
        return size, process.submit(train, path).result()


def run(args: argparse.Namespace) -> int:
    os.environ["TF_HRL_CACHE"] = ""  # so that every run compiles
    base, worst = measure(TINY, *CASES[0][1:])[1], 0.0
    records.measured("dataset_memory", f"{TINY:,} rows", f"{base / 1e6:,.0f} MB in all")
    for rows, is_even, observed, acted in (CASES[index] for index in args.cases):
        size, peak = measure(rows, is_even, observed, acted)
        more, kind = peak - base, "even" if is_even else "uneven"
        what = f"{rows:,} rows of {observed} + {acted} numbers ({size / 1e6:,.0f} MB), {kind}"
        records.measured("dataset_memory", what, f"{more / 1e6:,.0f} MB more: {more / size:.1f}×")
        worst = max(worst, more / size)
    return int(worst > MARK)


if __name__ == "__main__":
    parser, every = argparse.ArgumentParser(description=__doc__), range(len(CASES))
    parser.add_argument("--cases", type=int, nargs="+", choices=every, default=every)
    sys.exit(harness.exit_status(run, parser.parse_args()))
