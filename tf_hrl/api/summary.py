"""How an environment is read and what training on it takes, in words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from tf_hrl.core.actions import nested_space
from tf_hrl.core.resources import describe_bytes
from tf_hrl.core.spaces import bounds
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.training.collector import Collector


class MemoryUse(NamedTuple):
    """In bytes, for one process. Networks include their targets and optimisers."""

    replay: float
    networks: float
    environments: float

    def __str__(self) -> str:
        return ", ".join(f"{name} {describe_bytes(x)}" for name, x in self._asdict().items())


def summarize(collector: Collector, dataset: str | None = None) -> list[str]:
    """The lines with which training opens."""
    levels, env = collector.stack.levels, collector.env
    lines = [
        f"{title}: " + "; ".join(_entry(name, text, len(entries)) for name, text in entries.items())
        for title, entries in observation_readings(levels).items()
    ]
    mask = f"; masked by {env.mask_source}" if env.mask_name else ""
    return [
        *lines,
        f"Actions: {describe_actions(levels[-1])}{mask}",
        f"Time limit: {describe_limit(env)}",
        *([f"Dataset: {dataset}"] if dataset else []),
        f"Memory: {memory_use(collector)}",
    ]


def memory_use(collector: Collector) -> MemoryUse:
    """What a built graph takes. A replay buffer takes all of its size from the start."""
    variables = [x for level in collector.stack.levels for x in level.variables().values()]
    return MemoryUse(
        sum(trainer.replay.size_in_bytes for trainer in collector.trainers.values()),
        sum(x.shape.num_elements() * x.dtype.size for x in variables),
        collector.env.size_in_bytes,
    )


def observation_readings(levels: Sequence[LevelManager]) -> dict[str, dict[str, str]]:
    """What becomes of each entry, under a title. Levels that read alike share one."""
    readers = [x for x in levels if x.agent is not None and x.parameters.planner is None]
    readings = {x.name: x.input.describe() for x in readers}
    first = next(iter(readings.values()))
    if all(reading == first for reading in readings.values()):
        return {"Observation": first}
    return {f"Observation of {name}": reading for name, reading in readings.items()}


def describe_actions(bottom: LevelManager) -> str:
    """The action space, and what the bottom level makes of it."""
    space = describe_space(nested_space(bottom.real_environment.action_space))
    return (
        f"{space}, from the skills {', '.join(bottom.in_action_space.names())}"
        if bottom.agent is None
        else f"{space}, as {bottom.output.describe()}"
    )


def describe_limit(env: BatchedEnvironment) -> str:
    """The time limit of a batch of environments."""
    if env.max_frames is None:
        return "none"
    if env.step_limit is None:
        return f"{env.max_frames:,} steps, counted inside the wrappers"
    return f"{env.max_frames:,} steps"


def describe_space(space: spaces.Space) -> str:
    """A space of one array, without a long list of bounds."""
    if isinstance(space, spaces.Box):
        low, high = bounds(space)
        extent = describe_range(low.min(initial=np.inf), high.max(initial=-np.inf))
        return f"Box({extent}, {space.shape}, {space.dtype})"
    with np.printoptions(threshold=8, edgeitems=2):
        return " ".join(str(space).split())


def describe_range(low: float, high: float) -> str:
    """Two numbers, or one if they are equal."""
    return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"


def _entry(name: str, text: str, among: int) -> str:
    return text if among == 1 else f"{name}: {text}"
