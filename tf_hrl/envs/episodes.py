"""Seeds, clocks and resets of gymnasium environments, and the record that restores them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_hrl.core.random import derive_seed
from tf_hrl.envs.simulators import Arrays, WrapperGroup

MAX_RECORDED_STEPS = 100_000


class Episodes:
    """Runs episode after episode in each row.

    A simulator's state cannot be saved in general. So each reset has a seed of its own, and the
    actions since then are kept: replaying them rebuilds the state.
    """

    def __init__(self, group: WrapperGroup, max_frames: int | None) -> None:
        self._group, self._max_frames = group, max_frames
        self._rows: Any = np.arange(len(group.members))
        self._seed = 0
        self._resets = np.zeros(len(self._rows), np.int64)
        self._clock = np.zeros(len(self._rows), np.int64)
        self._actions: list[list[np.ndarray]] = [[] for _ in self._rows]
        self._episode_starts: list[list[int]] = [[] for _ in self._rows]
        self.observation: Arrays = {}

    def reset(self, seed: int) -> None:
        """Starts every row afresh."""
        self._seed, self._resets[:] = seed, 0
        firsts = [self._reset_row(row) for row in self._rows]
        self.observation = {name: np.concatenate([x[name] for x in firsts]) for name in firsts[0]}

    def step(self, action: np.ndarray, end_episode: np.ndarray, reset_env: np.ndarray) -> list:
        """The fields of an `EnvStep` in order, flat and without flags."""
        reached, reward, terminated, truncated, success = self._group.step(self._rows, action)
        self._clock += 1
        if self._max_frames is not None:
            truncated = truncated | (self._clock >= self._max_frames)
        for taken, record in zip(action.copy(), self._actions, strict=True):
            if len(record) < MAX_RECORDED_STEPS:
                record.append(taken)
        self.observation = reached
        resets = terminated | truncated | reset_env
        if ended := (resets | end_episode).nonzero()[0].tolist():
            self.observation = {name: x.copy() for name, x in reached.items()}
        for row in ended:
            self._put(row, self._reset_row(row) if resets[row] else self._new_episode(row))
        reward, success = np.asarray(reward, np.float32), np.asarray(success, np.float32)
        following = self.observation.values()
        return [*reached.values(), reward, terminated, truncated, success, *following]

    def get_record(self) -> dict[str, np.ndarray]:
        """All that `replay` needs."""
        starts = [(row, at) for row in self._rows for at in self._episode_starts[row]]
        return {
            "seed": np.array(self._seed),
            "resets": self._resets.copy(),
            "clock": self._clock.copy(),
            "lengths": np.array([len(record) for record in self._actions]),
            "actions": np.array([action for record in self._actions for action in record]),
            "episode_starts": np.array(starts, np.int64).reshape(-1, 2),
            **{name: x.copy() for name, x in self.observation.items()},
        }

    def replay(self, record: Mapping[str, np.ndarray]) -> np.ndarray:
        """Rebuilds each row's state. Returns the mask of the rows that had to restart."""
        self._seed = int(record["seed"])
        self.observation = {n: x.copy() for n, x in record.items() if n.startswith("observation")}
        self.observation = dict(sorted(self.observation.items()))
        actions = np.split(record["actions"], np.cumsum(record["lengths"])[:-1])
        failed = np.zeros(len(self._rows), bool)
        for row in self._rows:
            self._resets[row] = record["resets"][row] - 1
            starts = {at for owner, at in record["episode_starts"].tolist() if owner == row}
            is_whole = len(actions[row]) == record["clock"][row]
            reached = self._replay_row(row, actions[row] if is_whole else actions[row][:0], starts)
            failed[row] = not is_whole or not all(
                np.array_equal(reached[name][0], x[row]) for name, x in self.observation.items()
            )
            if failed[row]:
                self._put(row, self._reset_row(row))
        return failed

    def _replay_row(self, row: int, actions: np.ndarray, starts: set[int]) -> Arrays:
        observation = self._reset_row(row)
        for action in actions:
            observation, _, terminated, truncated, _ = self._group.step(
                self._rows[row : row + 1], action[None]
            )
            self._clock[row] += 1
            self._actions[row].append(action)
            if terminated[0] or truncated[0]:  # it did not the first time, so it has diverged
                return {name: np.full(x.shape, np.nan) for name, x in observation.items()}
            if self._clock[row] in starts:
                observation = self._new_episode(row) or observation
        return observation

    def _reset_row(self, row: int) -> Arrays:
        seed = derive_seed(self._seed, int(row), int(self._resets[row])) % 2**32
        self._resets[row] += 1
        self._clock[row], self._actions[row], self._episode_starts[row] = 0, [], []
        return self._group.reset(row, seed)

    def _new_episode(self, row: int) -> Arrays | None:
        if self._clock[row] <= MAX_RECORDED_STEPS:
            self._episode_starts[row].append(int(self._clock[row]))
        return self._group.new_episode(row)

    def _put(self, row: int, observation: Arrays | None) -> None:
        for name, x in (observation or {}).items():
            self.observation[name][row] = x[0]
