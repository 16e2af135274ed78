"""Trains for ten times a preset's length, and checks that memory is flat and nothing is retraced.

Replay has to be full within the first fifth, where the comparison starts. The exit status is also 1
if checkpoints take over 5% of the time. Needs Linux, for the resident memory.
"""

import argparse
import gc
import resource
import statistics
import sys
import tempfile
from pathlib import Path

import records
import tensorflow as tf

from tf_hrl.api.training import train
from tf_hrl.config.building import Builder
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import plan_config
from tf_hrl.graph import Callback
from tf_hrl.runs.folder import RunFolder

ALLOWED_GROWTH, ALLOWED_SAVING = 0.02, 0.05


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def traces() -> int:
    """How often all the `tf.function`s that are alive have been traced."""
    kind = type(tf.function(lambda: None))
    functions = (each for each in gc.get_objects() if type(each) is kind)
    return sum(function.experimental_get_tracing_count() for function in functions)


class Watch(Callback):
    """Keeps the resident memory within each tenth of the run, and the traces at its start."""

    def __init__(self, steps: int):
        self.steps = steps
        self.memory: dict[int, list[float]] = {}
        self.traces: dict[int, int] = {}

    def on_progress(self, model) -> None:
        tenth = min(model.env_steps * 10 // self.steps, 9)
        self.memory.setdefault(tenth, []).append(resident_megabytes())
        if tenth not in self.traces:
            self.traces[tenth] = traces()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gin_file", default="td3_pendulum")
    parser.add_argument("--gin_param", action="append", default=[])
    parser.add_argument("--memory_size", type=int, help="a hundredth of the steps by default")
    args = parser.parse_args()
    config = read_config([args.gin_file], args.gin_param)
    plan = plan_config(config)
    steps = 10 * Builder(plan).build(plan.root).graph_manager.planned_steps()
    config.override("train.max_steps", steps, "the benchmark")
    memory_size = args.memory_size or steps // 100
    config.override("AgentParameters.memory_size", memory_size, "the benchmark")

    watch = Watch(steps)
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(scratch)
        train(config, folder, callbacks=[watch])
        record = folder.read_record()
    memory = {tenth: statistics.median(samples) for tenth, samples in watch.memory.items()}
    for tenth, megabytes in memory.items():
        start = tenth * steps // 10
        print(f"from step {start:>10,}: {megabytes:6.0f} MB, {watch.traces[tenth]} traces")
    growth, retraced = memory[9] / memory[2] - 1, watch.traces[9] - watch.traces[2]
    saving = record["seconds"]["checkpoint"] / record["wall_seconds"]
    print(f"After the first fifth: memory {growth:+.1%}, {retraced} new traces.")
    run = f"a run of {steps:,} steps"
    figure = f"{memory[2]:,.0f} MB, {memory[9]:,.0f} MB"
    records.measured("long_runs", f"Resident memory, early and late in {run}", figure)
    records.measured("long_runs", f"Checkpoints' share of {run}", f"{saving:.1%}")
    return growth > ALLOWED_GROWTH or retraced > 0 or saving > ALLOWED_SAVING


if __name__ == "__main__":
    sys.exit(main())
