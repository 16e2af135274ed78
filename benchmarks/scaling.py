"""Measures how tf_hrl scales with environments, levels, replay and processes.

Every figure but the bare loop's comes from the `train` command. The exit status is 1 if a
part fails or misses its bound.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import harness
import peers
import records
from harness import CORES, REPOSITORY, Contender, ContenderError, spread_of, start_ours

from tf_hrl.core.errors import UsageError
from tf_hrl.core.process import processor_features

RARE_LINES = "VisualizationParameters.log_every_steps = 1000000"
WORKERS_PRESET = "bench_td3_pendulum16"
RELEASE, FETCH = "90b32f9", "gymnasium_robotics:FetchPush-v4"


class Row(NamedTuple):
    """One line of the table."""

    what: str
    figure: str
    met: bool = True  # whether it is within its bound


def window_rates(contenders: Sequence[Any], args: argparse.Namespace) -> list[Sequence[float]]:
    """Steps per second of each, over windows taken in turn after a short one to warm up."""
    lengths = [args.seconds / 4] + [args.seconds] * args.windows
    windows = [[contender.rate(seconds) for contender in contenders] for seconds in lengths]
    return list(zip(*windows[1:], strict=True))


def median_rates(contenders: Sequence[Contender], args: argparse.Namespace) -> list[float]:
    return list(map(statistics.median, window_rates(contenders, args)))


def against(what: str, rates: Sequence[float], base: Sequence[float], mark: float = 0.0) -> Row:
    """Compares each window with the one of `base` that was taken beside it."""
    ratios = [x / y for x, y in zip(rates, base, strict=True)]
    figure = f"{statistics.median(rates):,.0f} steps/s"
    figure += "" if rates is base else f", {spread_of(ratios, '.2f')}×"
    return Row(what, figure, statistics.median(ratios) >= mark)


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


class Together(NamedTuple):
    """Runs that are timed at once, and whose steps are summed."""

    contenders: Sequence[Contender]

    def rate(self, seconds: float) -> float:
        with ThreadPoolExecutor() as pool:
            return sum(pool.map(lambda x: x.rate(seconds), self.contenders))


def workers(stack: ExitStack, args: argparse.Namespace) -> list[Row]:
    runs = []
    for count in (1, 1, 2):
        bindings = [f"train.workers = {count}", "EnvironmentParameters.overlap = False"]
        runs.append(start_ours(stack, WORKERS_PRESET, bindings))
        runs[-1].start_up()
    one, apart, joined = window_rates([runs[0], Together(runs[:2]), runs[2]], args)
    return [
        against(f"`{WORKERS_PRESET}`, one process", one, one),
        against("Two such runs at once, against one", apart, one),
        against("One run of two workers, against those two runs", joined, apart, 0.9),
    ]


def fetch(stack: ExitStack, args: argparse.Namespace) -> list[Row]:
    release = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", RELEASE])
    subprocess.run(["tar", "-xC", release], input=archive, check=True)
    its_her, env = str(release / "gin" / "her.gin"), f"EnvironmentParameters.env = '{FETCH}'"
    alone = ["EnvironmentParameters.processes = 1", "EnvironmentParameters.overlap = False"]
    runs = []
    for preset, bindings, checkout in [
        (its_her, [], release),
        (its_her, [], REPOSITORY),
        ("relay", alone, REPOSITORY),
        ("relay", [], REPOSITORY),
    ]:
        runs.append(start_ours(stack, preset, [env, *bindings], checkout=checkout))
        runs[-1].start_up()
    idle = [env, *alone, "AgentParameters.updates_per_step = 0"]
    runs.append(start_ours(stack, its_her, idle, learns=False))
    runs[-1].start_up()
    then, now, one, both, bare = window_rates(runs, args)
    return [
        against(f"FetchPush with `her` as it was at {RELEASE}", then, then),
        against("The same config with today's code", now, then, 3),
        against("Its simulators alone, in one process", bare, then),
        against("FetchPush with `relay`, kept to one process", one, one),
        against("The same by default", both, one),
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
    for count in (1, None):
        own = [*bindings, f"EnvironmentParameters.processes = {count}"]
        contenders.append(start_ours(stack, "dqn", own, learns=False))
        contenders[-1].start_up()
    one, spread = window_rates(contenders, args)
    return [
        against("Eight simulators that sleep 10 ms a step, one process", one, one),
        against("The same in the processes that training chooses", spread, one, 3),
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


def operations(sizes: Sequence[int], batch_size: int) -> int:
    """The floating-point operations in the matrix products of one pass through a network."""
    return 2 * batch_size * sum(a * b for a, b in itertools.pairwise(sizes))


def limit(stack: ExitStack, args: argparse.Namespace) -> list[Row]:
    rows = []
    for preset in (WORKERS_PRESET, "bench_td3_cheetah"):
        case = peers.read_case(preset)
        with gymnasium.make(case["env"]) as env:
            (seen,), (acted,) = env.observation_space.shape, env.action_space.shape
        batch, hidden = case["batch_size"], case["hidden_sizes"]
        sizes = [seen + acted, *hidden, 1]
        actor, critic = operations([seen, *hidden, acted], batch), operations(sizes, batch)
        # Three target passes and two trained critics, and on every second update the trained actor
        # through one critic. Training a network costs three passes, and going through one two.
        update = actor + 2 * critic + 2 * 3 * critic + (3 * actor + 2 * critic) / 2
        bare = Contender(sys.executable, "run_bare_loop.py", {"sizes": sizes, "batch_size": batch})
        stack.callback(bare.close)
        pair = [start_ours(stack, preset, ["train.threads = 1"]), bare]
        for each in pair:
            each.start_up()
            each.pin(CORES[-1:])
        rates = zip(window_rates(pair, args), (update, 3 * critic), strict=True)
        ours, most = ([x * work / 1e9 for x in each] for each, work in rates)
        shares = [x / y for x, y in zip(ours, most, strict=True)]
        what = f"Whole steps of `{preset}` on one core, against a bare loop"
        medians = f"{statistics.median(ours):.0f} of {statistics.median(most):.0f} GFLOP/s"
        is_met = statistics.median(shares) >= 0.85
        rows.append(Row(what, f"{medians}, {spread_of(shares, '.2f')}×", is_met))
    return rows


def bfloat16(stack: ExitStack, args: argparse.Namespace) -> list[Row]:
    if "avx512_bf16" not in processor_features():
        raise ContenderError("This processor has no bfloat16 products to time.")
    runs = []
    for wanted in (False, True):
        bindings = ["train.threads = 1", f"AgentParameters.bfloat16 = {wanted}"]
        runs.append(start_ours(stack, "bench_td3_cheetah", bindings))
        runs[-1].start_up()
    plain, rounded = window_rates(runs, args)
    return [against("`bench_td3_cheetah` in bfloat16, against float32, one thread", rounded, plain)]


PARTS = {x.__name__: x for x in (collection, first_step, replay, workers, fetch, simulators)}
PARTS |= {x.__name__: x for x in (envpool, limit, images, bfloat16)}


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
