"""Recorded episodes in memory, whatever file they came from."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.pieces import pieces

Info = dict[str, Any]


@dataclass(frozen=True)
class Episodes:
    """Episodes end to end. Each has one observation more than it has steps.

    Attributes:
        name: How messages name the dataset.
        observations: Each entry by its name, 'a/b' when nested: [steps + episodes, ...].
        actions: [steps, ...]. Until they are fitted, they may be a dict or a tuple of such arrays.
        rewards: [steps], if they were recorded.
        lengths: [episodes], the steps of each; at least 1.
        terminated: [episodes], false where an episode was only cut off.
        where: Says where in the file a step is.
        infos: Gives the info of each step in turn, or nothing if none was recorded.
        masks: [steps + episodes, choices], if action masks were recorded beside the observations.
        recorded_in: The environments that the dataset names as its own.
        corrections: What was read otherwise than the file says.
        is_scattered: Whether the steps are in no order, and so stand as episodes of their own.
        layout: The format, in words.
        notes: What is left out, or missing.
        doubt: The refusal for a level that learns from rewards, if terminations are unclear.
        is_ordered: Whether the user gave the order of the entries.
        goals: The entries that were not recorded and hold for a whole episode: [episodes, ...].
    """

    name: str
    observations: dict[str, np.ndarray]
    actions: Any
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
    layout: str = ""
    notes: Sequence[str] = ()
    doubt: str | None = None
    is_ordered: bool = False
    goals: dict[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.steps:
            raise UsageError(
                f"{self.name} has no step with an observation on both sides. Record longer "
                "episodes, or add their last observations."
            )

    def __str__(self) -> str:
        return f"{self.steps:,} steps in {len(self.lengths):,} episodes"

    @cached_property
    def steps(self) -> int:
        """How many there are in all."""
        return int(self.lengths.sum())

    @property
    def starts(self) -> np.ndarray:
        """[steps]: the observation in which each step began. It ended in the next."""
        return np.delete(np.arange(self.ends[-1] + 1), self.ends)

    @cached_property
    def ends(self) -> np.ndarray:
        """[episodes]: the last observation of each."""
        return np.cumsum(self.lengths + 1) - 1

    @property
    def succeeded(self) -> np.ndarray:
        """[episodes]: it terminated on a reward above every one after which an episode went on."""
        if self.rewards is None:
            return np.zeros_like(self.terminated)
        lasts = np.cumsum(self.lengths) - 1
        goes_on = np.ones(self.steps, bool)
        goes_on[lasts[self.terminated]] = False
        best = np.max(self.rewards, where=goes_on, initial=-np.inf)
        return self.terminated & (self.rewards[lasts] > best) & goes_on.any()

    @property
    def goal_entry(self) -> str | None:
        """The entry whose values can be goals, if it is clear which."""
        only = list(self.observations) if len(self.observations) == 1 else []
        usual = ("achieved_goal", "observation", *only)
        return next((x for x in usual if x in self.observations), None)

    def observed(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """These observations, with their episodes' goals."""
        episodes = np.searchsorted(self.ends, rows)
        goals = {name: x[episodes] for name, x in self.goals.items()}
        return {name: x[rows] for name, x in self.observations.items()} | goals

    def digest(self) -> bytes:
        """Changes with the episodes, and not with the file's name, layout or compression."""
        digest = hashlib.sha256()
        for x in self._contents():
            digest.update(np.ascontiguousarray(x, np.float32 if x.dtype == float else None).data)
        return digest.digest()

    def _contents(self) -> Iterator[np.ndarray]:
        """Every array in pieces. A goal is repeated for each observation of its episode."""
        for name in sorted({*self.observations, *self.goals}):
            if name in self.goals:
                each = self.goals[name]
                every = np.broadcast_to(each[0], (self.ends[-1] + 1, *each.shape[1:]))
                for part in pieces(every):
                    yield each[np.searchsorted(self.ends, np.arange(*part.indices(len(every))))]
            else:
                yield from (self.observations[name][x] for x in pieces(self.observations[name]))
        for x in (self.actions, self.rewards, self.lengths, self.terminated):
            yield from () if x is None else (x[part] for part in pieces(x))


def nested(flat: Mapping[str, Any], kind: Callable[[dict[str, Any]], Any] = dict) -> Any:
    """Turns values by key, 'a/b' when nested, into dicts of dicts."""
    branches: dict[str, dict[str, Any]] = {}
    for key, value in flat.items():
        head, _, rest = key.partition("/")
        branches.setdefault(head, {})[rest] = value
    return kind({head: x[""] if "" in x else nested(x, kind) for head, x in branches.items()})
