"""Measures how tf_hrl scales with environments, levels, replay and processes.

Every figure but the processor's peak comes from the `train` command. The exit status is 1 if a
part fails or misses its bound.
"""

import argparse
import itertools
import statistics
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

import gymnasium
import harness
import peers
import records
from harness import CORES, Contender, ContenderError, start_ours

from tf_hrl.core.errors import UsageError

RARE_LINES = "VisualizationParameters.log_every_steps = 1000000"
WORKERS_PRESET = "bench_td3_pendulum16"


class Row(NamedTuple):
    """One line of the table."""

    what: str
    figure: str
    met: bool = True  # whether it is within its bound


def median_rates(contenders: Sequence[Contender], args: argparse.Namespace) -> list[float]:
    """Steps per second of each, over windows taken in turn after a short one to warm up."""
    lengths = [args.seconds / 4] + [args.seconds] * args.windows
    windows = [[contender.rate(seconds) for contender in contenders] for seconds in lengths]
    return [statistics.median(rates) for rates in zip(*windows[1:], strict=True)]


def collection(stack: ExitStack, args: argparse.Namespace) -> list[Row]:
    rows = []
    for depth, mark in ((2, 1_000_000), (3, 600_000)):
        levels = [f"level_{index}/AgentParameters" for index in range(depth)]
        bindings = [
            f"HRLGraphManager.agents_params = [{', '.join(f'@{x}()' for x in levels)}]",
            f"HRLGraphManager.consecutive_steps_to_run_each_level = {[1] + [10] * (depth - 1)}",
            "EnvironmentParameters.num_envs = 1024",
            RARE_LINES,
            *(f"{level}.updates_per_step = 0" for level in levels),
            *(f"{level}.in_action_space = @GoalSpace()" for level in levels[2:]),
        ]
        contender = start_ours(stack, "hiro_point_maze", bindings, learns=False)
        contender.start_up()
        (rate,) = median_rates([contender], args)
        what = f"Collecting on the point maze, {depth} levels, 1,024 environments"
        rows.append(Row(what, f"{rate:,.0f} steps/s", rate >= mark))
    return rows


def first_step(stack: ExitStack, args: argparse.Namespace) -> list[Row]:
    contender = start_ours(stack, "hiro_point_maze")
    contender.start_up()
    peak = contender.last["megabytes"]
    return [
        Row(
            "`hiro_point_maze`, peak memory",
            f"{peak:,.0f} MB",
            peak <= 1500,
        ),
        Row("`hiro_point_maze`, training", f"{median_rates([contender], args)[0]:,.0f} steps/s"),
    ]


def filled_replays(
    stack: ExitStack, preset: str, bindings: list[str], sizes: tuple[int, int], what: str
) -> tuple[list[Contender], Row]:
    """Two runs that differ only in the size of a full replay, and what the difference weighs."""
    small, large = pair = [
        start_ours(
            stack,
            preset,
            [
                *bindings,
                RARE_LINES,
                f"AgentParameters.memory_size = {size}",
                f"ScheduleParameters.heatup_steps = {size}",
            ],
        )
        for size in sizes
    ]
    added = (large.read()["resident"] - small.read()["resident"]) * 1e6
    (row_bytes,) = large.last["row_bytes"]
    ratio = added / ((sizes[1] - sizes[0]) * row_bytes)
    what = f"Resident memory of {sizes[1]:,} {what} of {row_bytes:,} bytes"
    return pair, Row(what, f"{ratio:.2f} × capacity × row", ratio <= 1.2)


def replay(stack: ExitStack, args: argparse.Namespace) -> list[Row]:
    bindings = [
        "EnvironmentParameters.env = 'tf_hrl/PointMaze-v0'",
        "EnvironmentParameters.num_envs = 128",
        "AgentParameters.updates_per_step = 0.0078125",  # one update for each batched step
    ]
    sizes = (12_800, int(5_120_000 * args.scale))
    pair, memory = filled_replays(stack, "bench_td3_pendulum", bindings, sizes, "rows")
    small, large = median_rates(pair, args)
    what = f"Step time with that replay, against one of {sizes[0]:,} rows"
    return [memory, Row(what, f"{small / large:.2f}×", small / large <= 1.1)]


def images(stack: ExitStack, args: argparse.Namespace) -> list[Row]:
    bindings = [
        "EnvironmentParameters.env = 'noise_images:NoiseImages-v0'",
        "EnvironmentParameters.num_envs = 16",
        "AgentParameters.input_filter = [@FrameStack()]",
        "FrameStack.frames = 4",
    ]
    sizes = (1_600, int(48_000 * args.scale))
    return [filled_replays(stack, "bench_dqn_cartpole", bindings, sizes, "stacked-frame rows")[1]]


def workers(stack: ExitStack, args: argparse.Namespace) -> list[Row]:
    variants = {"one process": 1, "two processes": 2}
    chiefs = []
    for count in variants.values():
        chiefs.append(start_ours(stack, WORKERS_PRESET, [f"train.workers = {count}"]))
        chiefs[-1].start_up()
    chiefs[0].pin(CORES[:1])
    rates = median_rates(chiefs, args)
    return [
        Row(f"`{WORKERS_PRESET}`, {name}", f"{rate:,.0f} steps/s, {rate / rates[0]:.2f}×")
        for name, rate in zip(variants, rates, strict=True)
    ]


def simulators(stack: ExitStack, args: argparse.Namespace) -> list[Row]:
    bindings = [
        "EnvironmentParameters.env = 'slow_simulator:SlowCartPole-v0'",
        "EnvironmentParameters.num_envs = 8",
        "ScheduleParameters.heatup_steps = 8",
        "AgentParameters.updates_per_step = 0",
        RARE_LINES,
    ]
    contenders = []
    for count in (1, 8):
        own = [*bindings, f"EnvironmentParameters.processes = {count}"]
        contenders.append(start_ours(stack, "dqn", own, learns=False))
        contenders[-1].start_up()
    one, eight = median_rates(contenders, args)
    figure = f"{eight:,.0f} steps/s, {eight / one:.1f}×"
    return [
        Row("Eight simulators that sleep 10 ms a step, one process", f"{one:,.0f} steps/s, 1.00×"),
        Row("The same in eight processes", figure, eight >= 6 * one),
    ]


def envpool(stack: ExitStack, args: argparse.Namespace) -> list[Row]:
    contenders = []
    for source in ("minigrid", "envpool"):
        bindings = [f"EnvironmentParameters.env = '{source}:MiniGrid-DoorKey-8x8-v0'", RARE_LINES]
        contenders.append(start_ours(stack, "explore", bindings))
        contenders[-1].start_up()
    python, pool = median_rates(contenders, args)
    figure = f"{pool:,.0f} steps/s, {pool / python:.1f}×"
    return [
        Row("`explore` on MiniGrid's DoorKey-8x8", f"{python:,.0f} steps/s, 1.00×"),
        Row("The same on EnvPool's", figure, pool >= 3 * python),
    ]


def td3_operations(preset: str) -> float:
    """The floating-point operations in the matrix products of one update."""
    case = peers.read_case(preset)
    with gymnasium.make(case["env"]) as env:
        (seen,), (acted,) = env.observation_space.shape, env.action_space.shape

    def forward(inputs: int, outputs: int) -> int:
        sizes = [inputs, *case["hidden_sizes"], outputs]
        return 2 * case["batch_size"] * sum(a * b for a, b in itertools.pairwise(sizes))

    actor, critic = forward(seen, acted), forward(seen + acted, 1)
    # Three target passes and two trained critics, and on every second update the trained actor
    # through one critic. Training a network costs three passes, and going through one costs two.
    return actor + 2 * critic + 2 * 3 * critic + (3 * actor + 2 * critic) / 2


def limit(stack: ExitStack, args: argparse.Namespace) -> list[Row]:
    rows, peaks = [], {}
    for threads in sorted({1, len(CORES)}):
        variables = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), str(threads))
        # Some machines hold OpenBLAS to an old kernel, which halves the peak.
        variables |= {"OPENBLAS_CORETYPE": "", "OPENBLAS_L2_SIZE": ""}
        with closing(Contender(sys.executable, "run_matmul.py", {}, **variables)) as contender:
            peaks[threads] = contender.read()["gflops"]
        what = f"The processor's peak on {threads} of {len(CORES)} cores"
        rows.append(Row(what, f"{peaks[threads]:.0f} GFLOP/s"))
    for (record,) in records.current("peers"):
        if (preset := record["row"]).startswith("bench_td3"):
            ours = record["libraries"][0]
            used = td3_operations(preset) * ours["rate"] / 1e9
            rows.append(Row(f"Matrix products of `{preset}`", f"{used:.0f} GFLOP/s"))
    return rows


PARTS = {
    x.__name__: x
    for x in (collection, first_step, replay, workers, simulators, envpool, limit, images)
}


def run(args: argparse.Namespace) -> int:
    if unknown := [name for name in args.parts if name not in PARTS]:
        raise UsageError(f"{unknown[0]} is no part. They are {', '.join(PARTS)}.")
    status = 0
    for name in args.parts or PARTS:
        try:
            with ExitStack() as stack:
                rows = PARTS[name](stack, args)
        except ContenderError as error:
            print(error, file=sys.stderr)
            status = 1
            continue
        for row in rows:
            records.measured("scaling", row.what, row.figure)
            status |= not row.met
    return status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"run only these of {', '.join(PARTS)}")
    add("--scale", type=float, default=1.0, help="multiplies the size of the large replays")
    harness.add_arguments(parser)
    return harness.exit_status(run, parser.parse_args())


if __name__ == "__main__":
    sys.exit(main())
