"""What is compared between a GPU and the CPU, by `gpu_check.py` and by `stablehlo.py`."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

_ON_THE_MAZE = ["EnvironmentParameters.env = 'tf_hrl/PointMaze-v0'"]
# Between them, every agent and every relabeller. Each is on a tensor task, and so one program.
CASES = {
    "hiro_point_maze": [],
    "hiro_point_maze_gpu": [],
    "hac": [],
    "sac": _ON_THE_MAZE,
    "ppo": _ON_THE_MAZE,
    "dqn_four_rooms": [],
    "hdqn_four_rooms": [],
    "bootstrapped_dqn_deep_sea": [],
}
HEATUP_STEPS, CHECKED_STEPS = 20, 10  # batched
TOLERANCE = 1e-3


def start_tensorflow() -> None:
    """Sets the process up as `train` does."""
    sys.path.insert(1, str(Path(__file__).resolve().parents[1]))
    from tf_hrl.core import process

    process.quiet_tensorflow()
    process.import_tensorflow()
    process.use_threads(process.DEFAULT_THREADS)


def build(gin_file: str, bindings: Sequence[str], device: str) -> Any:
    """A config's graph, with its first actions chosen."""
    import tensorflow as tf

    from tf_hrl.config.building import Builder
    from tf_hrl.config.reading import read_config
    from tf_hrl.config.resolving import plan_config

    plan = plan_config(read_config([gin_file], bindings))
    settings = Builder(plan).build(plan.root)
    graph = settings.graph_manager.create_graph(settings.task(device))
    with tf.device(graph.device):
        graph.collector.start(heatup=True)
    return graph


def checked_steps(graph: Any) -> int:
    """Enough batched steps for every level to learn."""
    return max(CHECKED_STEPS, *(level.agent.rollout_steps or 0 for level in graph.levels))


def difference(got: Sequence[Any], wanted: Sequence[Any]) -> float:
    """The largest difference, relative to its array's largest value if that is over 1."""
    pairs = ((np.float64(a), np.float64(b)) for a, b in zip(got, wanted, strict=True))
    gaps = [np.abs(a - b).max(initial=0) / np.abs(b).max(initial=1) for a, b in pairs]
    return float(np.max(gaps))


def rate(take: Callable[[int], Any], steps: int, rows: int, seconds: float) -> float:
    """Environment steps a second: the median of three windows, each a multiple of `steps` long."""

    def timed(count: int) -> float:
        start = time.perf_counter()
        take(count)
        return time.perf_counter() - start

    steps *= max(round(seconds / timed(steps)), 1)
    return statistics.median(steps * rows / timed(steps) for _ in range(3))


def print_row(*cells: str) -> None:
    """A line of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)
