"""Kills one run again and again, and checks that it ends exactly like a run left alone.

A third of the kills (SIGKILL) come during start-up, a third during training, and a third while a
checkpoint is being written.
"""

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import records

from tf_hrl.runs.checkpoints import Checkpoints
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.metrics import read_metrics

TRAIN = Path(__file__).resolve().parents[1] / "scripts/train.py"
CONFIG = """
include 'hiro_point_maze'
TD3Agent.hidden_sizes = [16]
TD3Agent.batch_size = 32
AgentParameters.memory_size = 20000
ScheduleParameters.steps_between_evaluation_periods = 100000
VisualizationParameters.log_every_steps = 2000
"""
MOMENTS = ("start-up", "training", "a save")


def start(config: Path, folder: RunFolder, steps: int) -> subprocess.Popen:
    flags = ["--gin_file", config, "--root_dir", folder.root, "--max_steps", str(steps)]
    return subprocess.Popen([sys.executable, TRAIN, *flags], stdout=subprocess.DEVNULL)


def newest_step(folder: RunFolder) -> int:
    return max(Checkpoints(folder.checkpoints).paths(), default=0)


def partial_files(folder: RunFolder) -> set[tuple[Path, int]]:
    with contextlib.suppress(FileNotFoundError):
        return {(path, path.stat().st_mtime_ns) for path in folder.checkpoints.glob("*.partial")}
    return set()


def wait_until(condition: Callable[[], object], process: subprocess.Popen) -> None:
    while not condition():
        if process.poll() is not None:
            sys.exit(f"The run ended by itself, with status {process.returncode}. Raise --steps?")
        time.sleep(0.001)


def kill_during(moment: str, process: subprocess.Popen, folder: RunFolder) -> bool:
    """Returns whether the kill left a checkpoint half written."""
    leftovers, step = partial_files(folder), newest_step(folder)
    if moment == "start-up":
        time.sleep(random.uniform(0, 8))
    elif moment == "training":
        wait_until(lambda: newest_step(folder) > step, process)
        time.sleep(random.uniform(0, 0.5))
    else:
        wait_until(lambda: partial_files(folder) - leftovers, process)
    process.kill()
    if process.wait() >= 0:
        sys.exit(f"The run had ended by itself, with status {process.returncode}.")
    if newest_step(folder) < step:
        sys.exit(f"The checkpoint at step {step} was lost.")
    return bool(partial_files(folder) - leftovers)


def result(folder: RunFolder) -> dict[str, object]:
    store = Checkpoints(folder.checkpoints)
    lines = [line | {"wall_seconds": None} for line in read_metrics(folder.metrics)]
    return {"metrics": lines} | {
        f"{which} weights": {name: w.tobytes() for name, w in store.weights(which)[0].items()}
        for which in ("last", "best")
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--steps", type=int, default=800_000)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    args = parser.parse_args()
    random.seed(args.seed)
    moments = random.sample([MOMENTS[i % 3] for i in range(args.kills)], args.kills)
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "kills.gin")
        config.write_text(CONFIG)
        killed, unbroken = RunFolder(Path(scratch, "killed")), RunFolder(Path(scratch, "unbroken"))
        mid_save = 0
        for number, moment in enumerate(moments, start=1):
            mid_save += kill_during(moment, start(config, killed, args.steps), killed)
            print(f"kill {number} during {moment}: at step {newest_step(killed):,}", flush=True)
        for folder in (killed, unbroken):
            if status := start(config, folder, args.steps).wait():
                return status
        expected = result(unbroken)
        differing = [name for name, value in result(killed).items() if value != expected[name]]
    print(f"{args.kills} kills, {mid_save} of which left a half-written checkpoint.")
    what = f"Weights and metrics after {args.kills} kills, against an unbroken run"
    figure = f"different {', '.join(differing)}" if differing else "identical"
    records.measured("long_runs", what, figure)
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main())
