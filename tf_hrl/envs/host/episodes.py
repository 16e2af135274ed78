"""Seeds, clocks and resets of gymnasium environments, and the record that restores them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_hrl.core.random import derive_seed
from tf_hrl.envs.host.simulators import Arrays, WrapperGroup

MAX_RECORDED_STEPS = 100_000


class EpisodeRunner:
    """Runs episode after episode in each row.

    A simulator's state cannot be saved in general. So each reset has a seed of its own, and the
    actions since then are kept: replaying them rebuilds the state.
    """

    def __init__(self, group: WrapperGroup, max_frames: int | None) -> None:
        self._group, self._max_frames = group, max_frames
        self._rows: Any = np.arange(len(group.members))
        self._seed = 0
        self._resets = np.zeros(len(self._rows), np.int64)
        self._clock = [0] * len(self._rows)
        self._actions: list[list[np.ndarray]] = [[] for _ in self._rows]
        self._episode_starts: list[list[int]] = [[] for _ in self._rows]
        self.observation: Arrays = {}

    def reset(self, seed: int) -> None:
        """Starts every row afresh."""
        self._seed, self._resets[:] = seed, 0
        firsts = [self._reset_row(row) for row in self._rows]
        self.observation = {name: np.concatenate([x[name] for x in firsts]) for name in firsts[0]}

    def step(self, action: np.ndarray, end_episode: np.ndarray, reset_env: np.ndarray) -> list:
        """The observation's arrays, each row's `Result` as a matrix, and the arrays to act on next.

        It loops in plain Python, because after XLA's kernels every NumPy call starts cold.
        """
        reached, results = self._group.step(self._rows, action)
        self.observation = reached
        orders = zip(action.copy(), end_episode.tolist(), reset_env.tolist(), strict=True)
        for row, (taken, ends, resets) in enumerate(orders):
            self._clock[row] += 1
            if self._clock[row] <= MAX_RECORDED_STEPS:
                self._actions[row].append(taken)
            reward, terminated, truncated, success = results[row]
            if self._max_frames is not None and self._clock[row] >= self._max_frames:
                results[row] = reward, terminated, (truncated := True), success
            if terminated or truncated or resets:
                self._go_on_from(reached, row, self._reset_row(row))
            elif ends:
                self._go_on_from(reached, row, self._new_episode(row))
        return [*reached.values(), np.array(results, np.float32), *self.observation.values()]

    def get_record(self) -> dict[str, np.ndarray]:
        """All that `replay` needs."""
        starts = [(row, at) for row in self._rows for at in self._episode_starts[row]]
        return {
            "seed": np.array(self._seed),
            "resets": self._resets.copy(),
            "clock": np.array(self._clock, np.int64),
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
            observation, [(_, terminated, truncated, _)] = self._group.step(
                self._rows[row : row + 1], action[None]
            )
            self._clock[row] += 1
            self._actions[row].append(action)
            if terminated or truncated:  # it did not the first time, so it has diverged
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
            self._episode_starts[row].append(self._clock[row])
        return self._group.new_episode(row)

    def _go_on_from(self, reached: Arrays, row: int, observation: Arrays | None) -> None:
        if self.observation is reached:  # which must still say where the action led
            self.observation = {name: x.copy() for name, x in reached.items()}
        self._put(row, observation)

    def _put(self, row: int, observation: Arrays | None) -> None:
        for name, x in (observation or {}).items():
            self.observation[name][row] = x[0]
