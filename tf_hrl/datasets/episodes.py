"""Recorded episodes in memory, whatever file they came from."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.core.resources import check_fits, describe_bytes

# As read, in episodes, as tensors, and at both ends of each step in a replay.
_COPIES = 5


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

    def __post_init__(self) -> None:
        if not len(self.actions):
            raise UsageError(
                f"{self.name} has no step with an observation on both sides. Record longer "
                "episodes, or add their last observations."
            )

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
            digest.update(b"" if x is None else np.ascontiguousarray(x).data)
        return digest.digest()


def check_size(name: str, size: int) -> None:
    """Refuses a dataset of `size` bytes that memory cannot hold, before it is read."""
    what = f"{name} holds {describe_bytes(size)}, and training on it"
    check_fits(_COPIES * size, what, "Use a part of its episodes.")


def numbers(values: Any, name: str, where: Callable[[int], str]) -> np.ndarray:
    """An array of one row for each step, with floats as float32. Refuses NaN and infinity."""
    x = np.asarray(values)
    if x.dtype.kind not in "biuf" or not x.ndim:
        raise UsageError(
            f"{name} must be an array of numbers with a row for each step, but it has the type "
            f"{x.dtype} and the shape {x.shape}."
        )
    if x.dtype.kind != "f":
        return x.astype(x.dtype.newbyteorder("="), copy=False)
    with np.errstate(over="ignore"):
        x = x.astype(np.float32, copy=False)
    if len(rows := np.nonzero(~np.isfinite(x))[0]):
        raise UsageError(
            f"{name} has NaN, infinity or a value too large for float32 in {where(rows[0])}. "
            "Correct that value, or leave its episode out."
        )
    return x
