"""Takes a preset's training and evaluation loops to any XLA runtime, as StableHLO.

`write` needs TensorFlow. It saves the loops, their state at the start, and what TensorFlow makes of
a few steps. The other two need only JAX and NumPy, and use JAX's default device. `run` compares
those steps with TensorFlow's and times the loop; the exit status is 1 if they differ. `train`
follows the preset's schedule, and prints each evaluation.
"""

import argparse
import json
import re
import sys
import time
from pathlib import Path
from typing import Any

import gpu_cases as cases
import numpy as np

NEVER = np.iinfo(np.int64).max


def write(args: argparse.Namespace) -> int:
    cases.start_tensorflow()
    import tensorflow as tf

    from tf_hrl.core.errors import UsageError
    from tf_hrl.xla import private

    private.xla_optimization_barrier = None  # as in a process that has a GPU
    tf.config.experimental.enable_tensor_float_32_execution(args.tf32)
    held: dict[int, Any] = {}

    def note_variable(create: Any, **options: Any) -> Any:
        variable = create(**options)
        held[id(variable.handle)] = variable
        return variable

    try:
        with tf.variable_creator_scope(note_variable):
            bindings = [*cases.CASES.get(args.gin_file, ()), *args.gin_param]
            graph = cases.build(args.gin_file, bindings, "cpu")
            collector = graph.collector
            if not collector.env.in_graph or any(x.needs_host for x in collector.trainers.values()):
                raise UsageError("Only a tensor task with its replay on the device is one program.")
            loops = {"train": _training(graph), "evaluate": _evaluation(graph)}
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    args.folder.mkdir(parents=True, exist_ok=True)
    state: dict[int, Any] = {}
    inputs = {}
    for name, (loop, arguments) in loops.items():
        text = loop.experimental_get_compiler_ir(*arguments)(stage="stablehlo")
        (args.folder / f"{name}.mlir").write_text(text)
        captured = {id(x): held.get(id(x), x) for x in _captured(loop, arguments)}
        # XLA makes constants of empty arrays.
        state |= (captured := {key: x for key, x in captured.items() if x.shape.num_elements()})
        inputs[name] = [list(state).index(key) for key in captured]
    about = _schedule(graph) | {"config": args.gin_file, "inputs": inputs}
    (args.folder / "about.json").write_text(json.dumps(about))
    np.savez_compressed(args.folder / "start.npz", *(x.numpy() for x in state.values()))
    if not args.no_check:
        for steps, heatup in ((cases.HEATUP_STEPS, True), (about["checked_steps"], False)):
            loops["train"][0](tf.constant(steps, tf.int64), tf.constant(heatup))
        np.savez_compressed(args.folder / "expected.npz", *(x.numpy() for x in state.values()))
    print(f"Wrote {args.folder}")
    return 0


def _training(graph: Any) -> tuple[Any, tuple[Any, ...]]:
    import tensorflow as tf

    from tf_hrl.core.tensors import compiled

    @compiled
    def train(steps: tf.Tensor, heatup: tf.Tensor) -> tf.Tensor:
        ends = tf.fill([graph.collector.scheduled.shape[1]], NEVER)
        return graph.collector.loop.program.python_function(steps, heatup, ends)[0]

    return train, (tf.constant(1, tf.int64), tf.constant(False))


def _evaluation(graph: Any) -> tuple[Any, tuple[Any, ...]]:
    import tensorflow as tf

    from tf_hrl.core.tensors import compiled
    from tf_hrl.graph import EnvironmentEpisodes
    from tf_hrl.training.evaluation import Evaluator
    from tf_hrl.training.players import StackPlayer

    mark = graph.preset_validation_params
    player, length = StackPlayer(graph.collector.stack), EnvironmentEpisodes(mark.episodes)
    evaluator = Evaluator(player, graph.env_params, length, like=graph.collector.env)

    @compiled
    def evaluate(seed: tf.Tensor) -> tf.Tensor:
        before = evaluator.tally.total(mark.metric)
        evaluator.start(seed)
        evaluator.loop.program.python_function(tf.constant(NEVER))
        total, count = tf.unstack(evaluator.tally.total(mark.metric) - before)
        return total / count

    return evaluate, (tf.constant(0, tf.int64),)


def _captured(loop: Any, arguments: tuple[Any, ...]) -> list[Any]:
    return loop.get_concrete_function(*arguments).captured_inputs


def _schedule(graph: Any) -> dict[str, Any]:
    """In batched steps. Only a schedule in environment steps is right for `train`."""
    schedule, rows = graph.schedule_params, graph.collector.env.rows
    return {
        "rows": rows,
        "seed": graph.task_parameters.seed,
        "metric": graph.preset_validation_params.metric,
        "checked_steps": cases.checked_steps(graph),
        "heatup": -(-schedule.heatup_steps.num_steps // rows),
        "period": -(-schedule.steps_between_evaluation_periods.num_steps // rows),
        "periods": -(
            -schedule.improve_steps.num_steps // schedule.steps_between_evaluation_periods.num_steps
        ),
    }


class Loops:
    """A folder's loops on JAX's default device, and the state that they share."""

    def __init__(self, folder: Path, *names: str) -> None:
        import jax
        from jax.extend import backend

        jax.config.update("jax_enable_x64", True)  # Counters and random numbers have 64 bits.
        self._jax, self._folder, self.device = jax, folder, jax.devices()[0]
        self.about = json.loads((folder / "about.json").read_text())
        self._programs, began = {}, time.perf_counter()
        for name in names:
            text, options = (folder / f"{name}.mlir").read_text(), backend.get_compile_options(1, 1)
            carried = re.findall(
                r"parameter_number = (\d+) : i64}, output_index = \D+64: (\d+)", text
            )
            program = self.device.client.compile_and_load(text, [self.device], options)
            self._programs[name] = program, [(int(a), int(b)) for a, b in carried]
        self.compile_seconds = time.perf_counter() - began
        self.rewind()

    def rewind(self) -> None:
        start = np.load(self._folder / "start.npz").values()
        self.state = [self._jax.device_put(x, self.device) for x in start]

    def train(self, steps: int, heatup: bool = False) -> None:
        if int(self.call("train", np.int64(steps), np.bool_(heatup))) != steps:
            sys.exit("error: The loop stopped early, as it does at a value that is not finite.")

    def call(self, name: str, *arguments: Any) -> Any:
        (program, carried), places = self._programs[name], self.about["inputs"][name]
        given = [self._jax.device_put(x, self.device) for x in arguments]
        outputs = program.execute([*given, *(self.state[place] for place in places)])
        for parameter, output in carried:
            self.state[places[parameter - len(given)]] = outputs[output]
        return self._jax.block_until_ready(outputs)[0]


def run(args: argparse.Namespace) -> int:
    cases.print_row("Preset", "Largest difference", "Repeats", "Compiling", "Steps/s")
    cases.print_row(*["---"] * 5)
    agreed = [_compare(folder, args.seconds) for folder in args.folders]
    return int(not all(agreed))


def _compare(folder: Path, seconds: float) -> bool:
    loops, states = Loops(folder, "train"), []
    steps = loops.about["checked_steps"]
    for _ in range(2):
        loops.rewind()
        loops.train(cases.HEATUP_STEPS, heatup=True)
        loops.train(steps)
        states.append([np.array(x) for x in loops.state])
    worst = cases.difference(states[0], list(np.load(folder / "expected.npz").values()))
    cases.print_row(
        f"`{loops.about['config']}`",
        f"{worst:.1e}",
        "no" if cases.difference(*states) else "bit for bit",
        f"{loops.compile_seconds:.0f} s",
        f"{cases.rate(loops.train, steps, loops.about['rows'], seconds):,.0f}",
    )
    return worst <= cases.TOLERANCE


def train(args: argparse.Namespace) -> int:
    for folder in args.folders:
        loops = Loops(folder, "train", "evaluate")
        about, began, lines = loops.about, time.perf_counter(), []
        loops.train(about["heatup"], heatup=True)
        for period in range(1, about["periods"] + 1):
            loops.train(about["period"])
            steps = (about["heatup"] + period * about["period"]) * about["rows"]
            value = float(loops.call("evaluate", np.int64(steps + about["seed"])))
            lines.append(f"{steps:,}: {value:.2f} ({time.perf_counter() - began:.1f} s)")
        compiled = f"compiled for {loops.device.device_kind} in {loops.compile_seconds:.0f} s"
        print(f"{folder}, {compiled}. {about['metric']} at {'; '.join(lines)}", flush=True)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    writing, running, training = (commands.add_parser(x) for x in ("write", "run", "train"))
    for command, function in ((writing, write), (running, run), (training, train)):
        command.set_defaults(function=function)
    writing.add_argument("folder", type=Path, help="gets the loops and their state")
    writing.add_argument("--gin_file", default="hiro_point_maze_gpu", help="a file or a preset")
    writing.add_argument("--gin_param", action="append", default=[], help="repeatable")
    writing.add_argument("--tf32", action="store_true", help="let products round to TF32")
    writing.add_argument("--no_check", action="store_true", help="write only what `train` needs")
    for command in (running, training):
        command.add_argument("folders", type=Path, nargs="+", help="from `write`")
    running.add_argument("--seconds", type=float, default=2.0, help="the length of a timed window")
    args = parser.parse_args()
    return args.function(args)


if __name__ == "__main__":
    sys.exit(main())
