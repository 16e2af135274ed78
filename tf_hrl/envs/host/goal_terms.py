"""Works out what each step of a goal environment holds besides its goals."""

from collections.abc import Mapping

import numpy as np

from tf_hrl.envs.goals import GoalLayout
from tf_hrl.envs.host.goal_functions import Scores
from tf_hrl.envs.host.simulators import Arrays, Result, Simulators
from tf_hrl.envs.info import InfoTable

_RECORD_KEY = "info_columns"


class GoalTracker:
    """Steps are scored just as relabelling scores them, so a step's own goal gives its reward back.

    Attributes:
        info_width: The number of columns that hold a step's info.
    """

    def __init__(self, simulators: Simulators) -> None:
        self._simulators, self.contract = simulators, simulators.check_goals()
        self._names = GoalLayout(simulators.description.observation_space).names
        self._table = None if self.contract.info is None else InfoTable(self.contract.info)
        self.info_width = self._table.width if self._table else 0
        if self._table:
            simulators.keep_infos()

    def score(self, achieved: np.ndarray, desired: np.ndarray, info: np.ndarray | None) -> Scores:
        """Rewards and terminations for these goals. Without `info`, that of a first step serves."""
        if self._table is None:
            return self._simulators.score(achieved, desired, [{} for _ in achieved])
        rows = np.tile(self._table.example, (len(achieved), 1)) if info is None else info
        return self._simulators.score(achieved, desired, self._table.decode(rows))

    def terms(self, reached: Arrays, results: list[Result]) -> np.ndarray:
        """For each row of the step just taken: the rest of its reward, its own ending, its info."""
        rows = len(results)
        achieved, desired = (
            np.concatenate([reached[x].reshape(rows, -1) for x in names], 1, dtype=np.float32)
            for names in self._names
        )
        terms = np.empty((rows, 2 + self.info_width), np.float32)
        if self._table:
            entries = self._simulators.info_entries(self.contract.largest_array)
            terms[:, 2:] = [self._table.encode(each) for each in entries]
        rewards, ends = self.score(achieved, desired, terms[:, 2:])
        terms[:, :2] = [result[:2] for result in results]
        terms[:, 0] -= rewards
        if ends is not None:
            terms[ends, 1] = 0
        return terms

    def get_record(self) -> Arrays:
        """What stored infos cannot be read without."""
        return {_RECORD_KEY: self._table.get_record()} if self._table else {}

    def restore(self, record: Mapping[str, np.ndarray]) -> None:
        """The inverse of `get_record`."""
        if self._table:
            self._table.restore(record[_RECORD_KEY])
