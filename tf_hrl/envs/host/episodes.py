"""Seeds, clocks and resets of gymnasium environments, and the record that restores them."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import derive_seed
from tf_hrl.core.spaces import ACTION_MASK
from tf_hrl.envs.host.simulators import Arrays, Result, Simulators, WrapperGroup
from tf_hrl.envs.masks import MaskLayout

MAX_RECORDED_STEPS = 100_000

_LOG = logging.getLogger(__name__)


class EpisodeRunner:
    """Runs episode after episode in each of the first `rows` simulators; by default, in all.

    A simulator's state cannot be saved in general. So each reset has a seed of its own, and the
    actions since then are kept: replaying them rebuilds the state.

    Attributes:
        more_results: If set, gives further columns for a step's results, before any row resets.
        reward_origin: What is subtracted from every reward.
        asked_limit: A `max_frames` that a limit of the environment's own may undercut.
        quotas: If set, a row that has played this many episodes is no longer stepped.
    """

    def __init__(
        self,
        group: Simulators,
        max_frames: int | None,
        rows: int | None = None,
        mask: MaskLayout | None = None,
        seed_once: bool = False,
    ) -> None:
        self._group, self._max_frames, self._mask = group, max_frames, mask
        self._seed_once = seed_once
        self._rows = np.arange(rows or group.rows)
        self._seed = 0
        self._resets = np.zeros(len(self._rows), np.int64)
        self._clock = [0] * len(self._rows)
        self._actions: list[list[np.ndarray]] = [[] for _ in self._rows]
        self._episode_starts: list[list[int]] = [[] for _ in self._rows]
        self._most_recorded = 0 if seed_once else MAX_RECORDED_STEPS
        self._returns = [0.0] * len(self._rows)
        self._lengths: Counter[int] = Counter()  # of the episodes that the environment has ended
        self.reward_origin, self.asked_limit = 0.0, 0
        self.observation: Arrays = {}
        self.quotas: list[int] | None = None
        self.more_results: Callable[..., np.ndarray] | None = None

    def reset(self, seed: int) -> None:
        """Starts every row afresh."""
        self._seed, self._resets[:] = seed, 0
        if self._seed_once:
            self._group.on_all(WrapperGroup.forget_seeds)
        self.restart()

    def restart(self) -> None:
        """Starts the next episode in every row."""
        firsts = self._reset_rows(self._rows.tolist())
        self.observation = {name: np.concatenate([x[name] for x in firsts]) for name in firsts[0]}
        if self._mask:
            self._check_masks(self._mask)

    def step(
        self, action: np.ndarray, end_episode: np.ndarray, reset_env: np.ndarray
    ) -> tuple[Arrays, np.ndarray]:
        """Returns where the actions led, and each row's `Result`. `observation` is then the next.

        It loops in plain Python, because after XLA's kernels every NumPy call starts cold.
        """
        reached, results, rows = self._step_rows(action)
        more = self.more_results(reached, results) if self.more_results else None
        self.observation, over = reached, []
        taken, ends, resets = action.copy(), end_episode.tolist(), reset_env.tolist()
        for row in rows:
            self._clock[row] += 1
            if self._clock[row] <= self._most_recorded:
                self._actions[row].append(taken[row])
            result = results[row]
            self._returns[row] += float(result[0])
            if (result[1] or result[2]) and (self.reward_origin or self.asked_limit):
                self._check_length(self._clock[row], terminated=result[1])
            if self._max_frames is not None and self._clock[row] >= self._max_frames:
                result = results[row] = *result[:2], True, *result[3:]
            if result[1] or result[2] or resets[row]:
                over.append(row)
            elif ends[row]:
                self._go_on_from(reached, row, self._new_episode(row))
        if over:
            for row, first in zip(over, self._reset_rows(over), strict=True):
                self._go_on_from(reached, row, first)
        if self._mask:
            self._check_masks(self._mask)
        matrix = np.array(results, np.float64)
        if self.reward_origin:
            matrix[:, 0] -= self.reward_origin
        if more is not None:
            matrix = np.concatenate([matrix, more], axis=1)
        return reached, matrix

    def seed_of(self, row: int, resets: int) -> int:
        """The seed of a row's reset, after that many others."""
        return derive_seed(self._seed, row, resets) % 2**32

    def own_states(self) -> list[tuple[str, str]]:
        """Gives each row's own state: before its latest reset, and now."""
        groups = self._group.on_all(WrapperGroup.get_states)
        return [pair for group in groups for pair in group][: len(self._rows)]

    def set_own_states(self, states: Sequence[tuple[str, str]], at_reset: bool = False) -> None:
        """Restores one half of what `own_states` gave."""
        chosen = np.array([pair[0 if at_reset else 1] for pair in states], object)
        self._group.set_states(self._rows[: len(states)], chosen)

    def get_record(self) -> dict[str, np.ndarray]:
        """All that `replay` needs."""
        starts = [(row, at) for row in self._rows for at in self._episode_starts[row]]
        own = {}
        if self._group.description.has_own_state:
            own["own_states"] = np.frombuffer(json.dumps(self.own_states()).encode(), np.uint8)
        return own | {
            "returns": np.array(self._returns),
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
        self._seed, self._resets[:] = int(record["seed"]), record["resets"]
        names = sorted(x for x in record if x.startswith("observation") or x == ACTION_MASK)
        failed = (record["lengths"] != record["clock"]) | self._seed_once
        self.observation = {name: record[name].copy() for name in names}
        rows = np.flatnonzero(~failed).tolist()
        self._resets[rows] -= 1
        has_states = "own_states" in record and self._group.description.has_own_state
        states = json.loads(record["own_states"].tobytes()) if has_states else []
        self.set_own_states(states, at_reset=True)
        for row, first in zip(rows, self._reset_rows(rows), strict=True):
            self._put(row, first)
        self._replay_actions(record, failed)
        self.set_own_states(states)
        failed |= record.get("returns", self._returns) != np.array(self._returns)
        for name, x in self.observation.items():
            failed |= (x != record[name]).reshape(len(x), -1).any(axis=1)
        rows = np.flatnonzero(failed).tolist()
        for row, first in zip(rows, self._reset_rows(rows), strict=True):
            self._put(row, first)
        return failed

    def _step_rows(self, action: np.ndarray) -> tuple[Arrays, list[Result], Sequence[int]]:
        """Also gives the rows that it stepped. The others see the same again, and get zeros."""
        every, rows = range(len(self._rows)), self._rows
        if self.quotas and not self.more_results:
            rows = np.flatnonzero(self._resets <= self.quotas)
        if len(rows) in (0, len(every)):
            return *self._group.step(self._rows, action), every
        stepped, own = self._group.step(rows, action[rows])
        reached = {name: x.copy() for name, x in self.observation.items()}
        for name, x in stepped.items():
            reached[name][rows] = x
        found, nothing = dict(zip(rows.tolist(), own, strict=True)), (0.0,) * len(own[0])
        return reached, [found.get(row, nothing) for row in every], list(found)

    def _replay_actions(self, record: Mapping[str, np.ndarray], failed: np.ndarray) -> None:
        """Steps the rows together, so that those in processes take no longer than one."""
        lengths, starts = record["lengths"], set(map(tuple, record["episode_starts"].tolist()))
        offsets = np.cumsum(lengths) - lengths
        for clock in range(1, lengths.max() + 1):
            rows = np.flatnonzero(~failed & (lengths >= clock))
            actions = record["actions"][offsets[rows] + clock - 1]
            if self._mask:  # A row that has diverged must not be made to break the rules.
                masks = self.observation[self._mask.name][rows]
                failed[rows] = [not allowed for allowed in map(self._mask.allows, masks, actions)]
                rows, actions = rows[~failed[rows]], actions[~failed[rows]]
            if not len(rows):
                return
            reached, results = self._group.step(rows, actions)
            for name, x in reached.items():
                self.observation[name][rows] = x
            for row, action, result in zip(rows.tolist(), actions, results, strict=True):
                self._clock[row] = clock
                self._returns[row] += float(result[0])
                self._actions[row].append(action)
                if result[1] or result[2]:  # It did not end the first time, so it has diverged.
                    failed[row] = True
                elif (row, clock) in starts:
                    self._put(row, self._new_episode(row))

    def _reset_rows(self, rows: Sequence[int]) -> list[Arrays]:
        seeds = [self.seed_of(row, int(self._resets[row])) for row in rows]
        for row in rows:
            self._resets[row] += 1
            self._returns[row] = 0.0
            self._clock[row], self._actions[row], self._episode_starts[row] = 0, [], []
        return self._group.reset_rows(np.array(rows, int), np.array(seeds, int))

    def _new_episode(self, row: int) -> Arrays | None:
        if self._clock[row] <= self._most_recorded:
            self._episode_starts[row].append(self._clock[row])
        return self._group.new_episode(row)

    def _check_length(self, length: int, terminated: bool) -> None:
        if self.reward_origin and terminated and set(self._lengths) - {length}:
            raise UsageError(
                f"Rewards lie so close to {self.reward_origin:.6g} that float32 cannot tell them "
                "apart, and subtracting it would change a task whose episodes terminate at "
                "different steps. Subtract what does not matter in the environment, or set "
                "EnvironmentParameters.origins without 'reward' to round them."
            )
        self._lengths[length] += 1
        if not terminated and length < self.asked_limit and self._lengths[length] > 1:
            _LOG.warning(
                "The environment truncates episodes after %d steps by its own count, so "
                "EnvironmentParameters.max_frames has no effect. Raise its own limit in kwargs.",
                length,
            )
            self.asked_limit = 0

    def _check_masks(self, mask: MaskLayout) -> None:
        empty = mask.is_empty(self.observation[mask.name])
        if empty.any():
            row = int(empty.argmax())
            step, episode = self._clock[row], self._resets[row]
            raise mask.empty_error(f"at step {step:,} of episode {episode:,} of environment {row}")

    def _go_on_from(self, reached: Arrays, row: int, observation: Arrays | None) -> None:
        if self.observation is reached:  # which must still say where the action led
            self.observation = {name: x.copy() for name, x in reached.items()}
        self._put(row, observation)

    def _put(self, row: int, observation: Arrays | None) -> None:
        for name, x in (observation or {}).items():
            self.observation[name][row] = x[0]
