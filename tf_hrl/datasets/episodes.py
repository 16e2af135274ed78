"""Recorded episodes in memory, whatever file they came from."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from tf_hrl.core.errors import UsageError
from tf_hrl.core.resources import check_fits, describe_bytes

# As read, in episodes, as tensors, and at both ends of each step in a replay.
_COPIES = 5

Info = dict[str, Any]


@dataclass(frozen=True)
class Episodes:
    """Episodes end to end. Each has one observation more than it has steps.

    Attributes:
        name: How messages name the dataset.
        observations: Each entry by its name, 'a/b' when nested: [steps + episodes, ...].
        actions: [steps, ...]
        rewards: [steps], if they were recorded.
        lengths: [episodes], the steps of each; at least 1.
        terminated: [episodes], false where an episode was only cut off.
        where: Says where in the file a step is.
        infos: Gives the info of each step in turn, or nothing if none was recorded.
        masks: [steps + episodes, choices], if action masks were recorded beside the observations.
        recorded_in: The environments that the dataset names as its own.
        corrections: What was read otherwise than the file says.
        is_scattered: Whether the steps are in no order, and so stand as episodes of their own.
    """

    name: str
    observations: dict[str, np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray | None
    lengths: np.ndarray
    terminated: np.ndarray
    observation_space: spaces.Space
    action_space: spaces.Space
    where: Callable[[int], str]
    infos: Callable[[], Iterator[Info]]
    masks: np.ndarray | None = None
    recorded_in: Sequence[EnvSpec] = ()
    corrections: Sequence[str] = ()
    is_scattered: bool = False

    def __post_init__(self) -> None:
        if not len(self.actions):
            raise UsageError(
                f"{self.name} has no step with an observation on both sides. Record longer "
                "episodes, or add their last observations."
            )

    def __str__(self) -> str:
        return f"{len(self.actions):,} steps in {len(self.lengths):,} episodes"

    @property
    def episode_of_step(self) -> np.ndarray:
        """[steps]"""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def starts(self) -> np.ndarray:
        """[steps]: the observation in which each step began. It ended in the next."""
        return np.arange(len(self.actions)) + self.episode_of_step

    @property
    def ends(self) -> np.ndarray:
        """[episodes]: the last observation of each."""
        return np.cumsum(self.lengths + 1) - 1

    @property
    def goal_entry(self) -> str | None:
        """The entry whose values can be goals, if it is clear which."""
        return next((x for x in ("achieved_goal", "observation") if x in self.observations), None)

    def digest(self) -> bytes:
        """Changes with the episodes, and not with the file's name, layout or compression."""
        arrays = [self.observations[name] for name in sorted(self.observations)]
        digest = hashlib.sha256()
        for x in (*arrays, self.actions, self.rewards, self.lengths, self.terminated):
            if x is not None:
                digest.update(
                    np.ascontiguousarray(x, np.float32 if x.dtype == float else None).data
                )
        return digest.digest()


def check_size(name: str, size: int) -> None:
    """Refuses a dataset of `size` bytes that memory cannot hold, before it is read."""
    what = f"{name} holds {describe_bytes(size)}, and training on it"
    check_fits(_COPIES * size, what, "Use a part of its episodes.")


def numbers(values: Any, key: str, source: str, where: Callable[[int], str]) -> np.ndarray:
    """Checks an array with a row for each step. Floats come back as float32 or float64.

    Only an observation may be infinite, as a reading of "out of range".
    """
    x, name = np.asarray(values), f"{key!r} in {source}"
    if x.dtype.kind not in "biuf" or not x.ndim:
        raise UsageError(
            f"{name} must be an array of numbers with a row for each step, but it has the type "
            f"{x.dtype} and the shape {x.shape}."
        )
    if x.dtype.kind != "f":
        return x.astype(x.dtype.newbyteorder("="), copy=False)
    x = x.astype(np.float32 if x.dtype.itemsize <= 4 else np.float64, copy=False)
    is_usable = np.abs(x) <= np.finfo(np.float32).max
    if "observations" in key:
        is_usable |= np.isinf(x)
    if len(rows := np.nonzero(~is_usable)[0]):
        raise UsageError(
            f"{name} has NaN, infinity or a value too large for float32 in {where(rows[0])}. "
            "Correct that value, or leave its episode out."
        )
    return x


def infos_by_row(arrays: Mapping[str, Any]) -> Iterator[Info]:
    """Turns arrays by key, 'a/b' when nested, into a dict for each row."""
    for values in zip(*arrays.values(), strict=True):
        info: Info = {}
        for key, value in zip(arrays, values, strict=True):
            *parents, last = key.split("/")
            parent = info
            for name in parents:
                parent = parent.setdefault(name, {})
            parent[last] = value
        yield info
