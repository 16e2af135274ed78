"""Takes a preset's whole training step to any XLA runtime, as StableHLO.

`write` needs TensorFlow. It heats a preset up, and saves the training loop, its inputs, and what
TensorFlow makes of them. `run` needs only JAX and NumPy. It compiles the loop for JAX's default
device, compares its result with TensorFlow's, and times it; the exit status is 1 if they differ.
"""

import argparse
import json
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np

CHECKED_STEPS = 10
TOLERANCE = 1e-3


def write(args: argparse.Namespace) -> int:
    sys.path.insert(1, str(Path(__file__).resolve().parents[1]))
    from tf_hrl.core import process

    process.quiet_tensorflow()
    import tensorflow as tf

    from tf_hrl.config.building import Builder
    from tf_hrl.config.reading import read_config
    from tf_hrl.config.resolving import plan_config
    from tf_hrl.core.errors import UsageError

    by_handle = {}

    def note_variable(create, **options):
        variable = create(**options)
        by_handle[id(variable.handle)] = variable
        return variable

    try:
        plan = plan_config(read_config([args.gin_file], args.gin_param))
        settings = Builder(plan).build(plan.root)
        with tf.variable_creator_scope(note_variable):
            graph = settings.graph_manager.create_graph(settings.task("cpu"))
        collector = graph.collector
        if not collector.env.in_graph or any(x.needs_host for x in collector.trainers.values()):
            raise UsageError("Only a tensor task with its replay on the device is one program.")
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    heatup = graph.schedule_params.heatup_steps
    graph.heatup(heatup if heatup.num_steps else 1)
    never = tf.fill([collector.scheduled.shape[1]], tf.constant(tf.int64.max, tf.int64))
    arguments = (tf.constant(CHECKED_STEPS, tf.int64), tf.constant(False), never)
    program = collector.loop.program
    traced = program.get_concrete_function(*arguments)
    held = [by_handle.get(id(x), x) for x in traced.captured_inputs]

    args.folder.mkdir(parents=True, exist_ok=True)
    text = program.experimental_get_compiler_ir(*arguments)(stage="stablehlo")
    (args.folder / "step.mlir").write_text(text)
    held = [x for x in held if x.shape.num_elements()]  # XLA makes constants of empty ones.
    np.savez_compressed(args.folder / "inputs.npz", *(x.numpy() for x in (*arguments, *held)))
    program(*arguments)
    np.savez_compressed(args.folder / "expected.npz", *(x.numpy() for x in (*arguments, *held)))
    about = {"config": args.gin_file, "rows": collector.env.rows}
    (args.folder / "about.json").write_text(json.dumps(about))
    print(f"Wrote {len(text.splitlines()):,} lines of StableHLO and their inputs to {args.folder}")
    return 0


def carried_outputs(text: str) -> dict[int, int]:
    """For each input that the program changes, the output that holds its next value."""
    pairs = re.findall(r"parameter_number = (\d+) : i64}, output_index = array<i64: (\d+)>", text)
    return {int(place): int(output) for place, output in pairs}


def difference(got: np.ndarray, wanted: np.ndarray) -> float:
    """The largest difference, relative to the array's largest value if that is over 1."""
    got, wanted = np.asarray(got, np.float64), np.asarray(wanted, np.float64)
    return float(np.abs(got - wanted).max(initial=0) / np.abs(wanted).max(initial=1))


def run(args: argparse.Namespace) -> int:
    import jax
    from jax.extend import backend

    jax.config.update("jax_enable_x64", True)  # Counters and random numbers have 64 bits.
    text = (args.folder / "step.mlir").read_text()
    about = json.loads((args.folder / "about.json").read_text())
    inputs, expected = (
        list(np.load(args.folder / f"{x}.npz").values()) for x in ("inputs", "expected")
    )
    device, carried, began = jax.devices()[0], carried_outputs(text), time.perf_counter()
    program = device.client.compile_and_load(text, [device], backend.get_compile_options(1, 1))
    print(
        f"Compiled {about['config']} for {device.platform} in {time.perf_counter() - began:.1f} s."
    )
    state = [jax.device_put(x, device) for x in inputs]

    def take(steps: int) -> float:
        state[0], start = jax.device_put(np.int64(steps), device), time.perf_counter()
        outputs = jax.block_until_ready(program.execute(state))
        for place, output in carried.items():
            state[place] = outputs[output]
        if int(outputs[0]) != steps:
            sys.exit("error: The loop stopped early, as it does at a value that is not finite.")
        return time.perf_counter() - start

    take(CHECKED_STEPS)
    changed = sum(not np.array_equal(a, b) for a, b in zip(inputs, expected, strict=True))
    worst = np.max([difference(a, b) for a, b in zip(state, expected, strict=True)])
    print(
        f"{CHECKED_STEPS} batched steps change {changed} of {len(state)} arrays. The largest "
        f"difference from TensorFlow's result is {worst:.2g}, and {TOLERANCE:g} is allowed."
    )
    steps = CHECKED_STEPS * max(round(args.seconds / take(CHECKED_STEPS)), 1)
    rates = [steps * about["rows"] / take(steps) for _ in range(3)]
    print(f"{statistics.median(rates):,.0f} steps/s ({min(rates):,.0f} to {max(rates):,.0f}).")
    return int(not worst <= TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    writing, running = (commands.add_parser(name) for name in ("write", "run"))
    for command, function in ((writing, write), (running, run)):
        command.add_argument("folder", type=Path, help="holds the program and its inputs")
        command.set_defaults(function=function)
    writing.add_argument("--gin_file", default="hiro_point_maze_gpu", help="a file or a preset")
    writing.add_argument("--gin_param", action="append", default=[], help="repeatable")
    running.add_argument("--seconds", type=float, default=2.0, help="the length of a timed window")
    args = parser.parse_args()
    return args.function(args)


if __name__ == "__main__":
    sys.exit(main())
