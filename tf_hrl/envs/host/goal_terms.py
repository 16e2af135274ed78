"""Holds a goal environment's functions against its real steps, before training and during it."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.core.spaces import goal_leaves, pick
from tf_hrl.envs.goals import GOAL_KEYS, GoalLayout
from tf_hrl.envs.host.goal_functions import (
    REWARD,
    TERMINATED,
    GoalFunctions,
    InfoNeededError,
    Scores,
    state_of,
)
from tf_hrl.envs.host.inspection import (
    BOOKKEEPING_WRAPPERS,
    declared_by,
    layers_around,
    python_hooks,
)
from tf_hrl.envs.host.simulators import Arrays, Result, Simulators, WrapperGroup
from tf_hrl.envs.host.trials import Trial
from tf_hrl.envs.info import InfoEntry, InfoTable, entries_of
from tf_hrl.envs.wrappers import GymWrapper

_RECORD_KEY = "info_columns"
_SMALL_ARRAY = 64  # A larger one in an info is stored only if the functions are seen to need it.
# Whether each trial's achieved and desired goal is the step's achieved one. There are more trials
# than most goals have numbers, so that a function which mistakes the axes shows it.
_TRIALS = np.array([[1, 0], [1, 1], [0, 1], [0, 0]] * 2 + [[1, 1], [1, 0], [1, 0]], bool)
_PLAIN_WRAPPERS = (*BOOKKEEPING_WRAPPERS, gymnasium.ActionWrapper, gymnasium.RewardWrapper)
_REMEDY = (
    "so relabelled rewards would be wrong. Give the wrapper a compute_reward of its own, or do its "
    "work with a filter, such as ObservationNormalization or RewardRescale."
)


class GoalContract(NamedTuple):
    """What a trial showed."""

    info: list[InfoEntry] | None  # of the step, or None if the functions do not read it
    largest_array: float  # of those in an info that they may need
    can_terminate: bool
    suspects: list[str]  # the wrappers that may change what the goal pays


class GoalTracker:
    """Steps are scored just as relabelling scores them, so a step's own goal gives its reward back.

    Attributes:
        info_width: The number of columns that hold a step's info.
    """

    def __init__(self, simulators: Simulators, layout: GoalLayout, store_info: bool | None) -> None:
        self._simulators, self._layout = simulators, layout
        self.contract: GoalContract = simulators.on_first(_try_functions, store_info)
        self._table = None if self.contract.info is None else InfoTable(self.contract.info)
        self.info_width = self._table.width if self._table else 0
        if self._table:
            simulators.on_all(WrapperGroup.keep_infos)

    def score(self, achieved: np.ndarray, desired: np.ndarray, info: np.ndarray | None) -> Scores:
        """Scores these goals. Without `info`, that of a first step serves."""
        infos = None
        if self._table:
            rows = np.tile(self._table.example, (len(achieved), 1)) if info is None else info
            infos = self._table.decode(rows)
        return self._simulators.on_first(WrapperGroup.score, achieved, desired, infos)

    def encode(self, infos: Iterable[Mapping[str, Any]]) -> np.ndarray:
        """Gives the rows [n, info_width] that `score` takes for these infos."""
        return self._rows([entries_of(info, self.contract.largest_array) for info in infos])

    def terms(self, reached: Arrays, results: list[Result], stepped: Any = ...) -> np.ndarray:
        """Gives for each row of a step: the rest of its reward, its own ending, and its info.

        `stepped` indexes the rows that took a real step.
        """
        entries: list[Any] = [()] * len(results)
        if self._table:
            groups = self._simulators.on_all(_info_entries, self.contract.largest_array)
            entries = [each for group in groups for each in group]
        infos, goals = self._rows(entries), self._layout.goals_in(reached)
        rewards, ends = self.score(*goals, infos)
        paid, ended = np.array([result[:2] for result in results], np.float64).T
        if self.contract.suspects:
            real = [x[stepped] for x in (paid, rewards, *goals, infos)]
            self._check_rewards(real[0], real[1], real[2:4], real[4])
        return np.column_stack([paid - rewards, ended if ends is None else ended * ~ends, infos])

    def get_record(self) -> Arrays:
        """Gives what stored infos cannot be read without."""
        return {_RECORD_KEY: self._table.get_record()} if self._table else {}

    def restore(self, record: Mapping[str, np.ndarray]) -> None:
        """Restores what `get_record` gave."""
        if self._table and _RECORD_KEY in record:
            self._table.restore(record[_RECORD_KEY])

    def _rows(self, entries: list[Any]) -> np.ndarray:
        rows = [self._table.encode(each) if self._table else () for each in entries]
        return np.array(rows, np.float32).reshape(len(entries), self.info_width)

    def _check_rewards(
        self, paid: np.ndarray, computed: np.ndarray, goals: Sequence[Any], infos: np.ndarray
    ) -> None:
        """A wrapper's cost looks just like its scaling the goal's reward, so both are refused."""
        if not (differs := ~_agree(paid, computed)).any():
            return
        # Rounding to float32 may have moved a goal across the edge of its tolerance, or off zero.
        achieved, desired = goals
        slack = np.sign(achieved - desired) * 1e-6 * np.maximum(abs(achieved), abs(desired))
        nearby = np.sort([self.score(achieved + x, desired, infos)[0] for x in (slack, -slack)], 0)
        if (differs := differs & ((paid < nearby[0]) | (paid > nearby[1]))).any():
            raise UsageError(
                f"A step paid {paid[differs][0]:.4g} where compute_reward gives "
                f"{computed[differs][0]:.4g}. {' or '.join(self.contract.suspects)} lies around "
                f"compute_reward and may scale or sum the goal's reward, {_REMEDY}"
            )


def can_terminate(group: WrapperGroup) -> bool:
    """Tells whether the group's `score` gives terminations."""
    return TERMINATED in group.goal_functions.functions


def _agree(first: np.ndarray, second: np.ndarray | float) -> np.ndarray:
    return np.isclose(first, second, rtol=1e-4, atol=0, equal_nan=True)


def _info_entries(group: WrapperGroup, largest: float) -> list[list[InfoEntry]]:
    return [list(entries_of(info, largest)) for info in group.infos()]


def _try_functions(group: WrapperGroup, store_info: bool | None) -> GoalContract:
    """Fits the group's goal functions to the environment, or says why they cannot serve."""
    wrapper = group.members[0]
    with Trial(group) as trial:
        changed = {name: _changed_goals(wrapper, name, trial.seed) for name in (REWARD, TERMINATED)}
        trial.reset()
        observation, reward = trial.step()
        functions = group.goal_functions
    around = _wrappers_that_may_interfere(wrapper, REWARD)
    names = [type(x).__name__ for x in around]
    if "achieved_goal" in (changed[REWARD] or ()):
        raise _changed_by(names, "achieved_goal")
    if "achieved_goal" in (changed[TERMINATED] or ()):
        functions.functions.pop(TERMINATED, None)  # It would misread them, so real endings decide.
    goals = functions.layout.goals_in(observation)
    trials = [np.where(is_achieved[:, None], *goals) for is_achieved in _TRIALS.T]
    _isolate_side_effects(functions, trials, wrapper.info)
    info, largest = _needed_info(functions, trials, wrapper.info, store_info)
    if changed[REWARD] and not _agree(functions.score(*goals, [wrapper.info])[0], reward).all():
        raise _changed_by(names, "desired_goal")
    if changed[REWARD] == []:  # Those that only pass observations on are then harmless.
        names = [type(x).__name__ for x in around if not _only_changes_observations(x)]
    if getattr(wrapper.internal_env.unwrapped, "hides_wrappers", False):
        names.append("A wrapper of the vector environment or of its copies")
    return GoalContract(info, largest, can_terminate(group), names)


def _wrappers_that_may_interfere(wrapper: GymWrapper, function: str) -> list[Any]:
    around, _ = layers_around(wrapper, function)
    hooked = around[:1] if python_hooks(wrapper) else []
    return hooked + [x for x in around[1:] if not isinstance(x, _PLAIN_WRAPPERS)]


def _only_changes_observations(layer: Any) -> bool:
    return type(layer).step in (gymnasium.ObservationWrapper.step, GymWrapper.step)


def _changed_goals(wrapper: GymWrapper, function: str, seed: int | None) -> list[str] | None:
    """Lists the goals that reach training other than as the layer with `function` gives them.

    Returns None if that cannot be told.
    """
    if declared_by(wrapper, function) is None:
        return []
    if not (around := _wrappers_that_may_interfere(wrapper, function)):
        return []
    _, layer = layers_around(wrapper, function)

    def goals(owner: Any, observation: Any) -> list[dict[Any, np.ndarray]]:
        arrays = (goal_leaves(owner.observation_space, key).values() for key in GOAL_KEYS)
        return [{x.path: np.array(pick(observation, x.path), float) for x in xs} for xs in arrays]

    def is_same(first: Mapping[Any, np.ndarray], second: Mapping[Any, np.ndarray]) -> bool:
        return first.keys() == second.keys() and all(
            x.size == second[path].size and _agree(x.ravel(), second[path].ravel()).all()
            for path, x in first.items()
        )

    outer, own = goals(wrapper, wrapper.reset(seed)), layer.reset(seed=seed)[0]
    if not all(inner := goals(layer, own)):
        return None
    if is_direct := all(map(_only_changes_observations, around)):
        drawn = copy.deepcopy(layer.observation_space["achieved_goal"])
        drawn.seed(0)
        seen = {**own, "achieved_goal": drawn.sample()}  # A start at 0 would hide any scaling.
        inner = goals(layer, seen)
        for each in around[::-1]:
            seen = (each.preprocess_obs if each is wrapper else each.observation)(seen)
        outer = goals(wrapper, seen)
    elif not all(map(is_same, inner, goals(layer, layer.reset(seed=seed)[0]))):
        return None
    changed = [
        key for key, *pair in zip(GOAL_KEYS, inner, outer, strict=True) if not is_same(*pair)
    ]
    # Another kind of wrapper may simply start its episodes elsewhere.
    return changed if is_direct or changed != ["achieved_goal"] else None


def _changed_by(wrappers: list[str], goal: str) -> UsageError:
    return UsageError(
        f"{' or '.join(wrappers)} changes {goal}, but compute_reward lies beneath it, {_REMEDY}"
    )


def _isolate_side_effects(functions: GoalFunctions, trials: list[np.ndarray], info: Any) -> None:
    """Tries the functions on stand-ins, and leaves them there if they change anything."""
    stand_ins, functions.needs_stand_ins = functions.stand_ins, True
    (achieved, desired), originals = trials, state_of(stand_ins.originals)
    try:
        functions.score(achieved, desired, [info] * len(achieved))
    except Exception as error:
        raise UserEnvironmentError(
            f"{_names(functions)} raised {error!r} when called as relabelling calls it: with "
            "(achieved_goal, desired_goal, info), where info is that of a real step and the goals "
            "may be others. It has to give one number for each pair of goals."
        ) from error
    if state_of(stand_ins.originals) != originals:
        raise UsageError(
            f"{_names(functions)} changes the environment, so relabelling would disturb its "
            "episode. Make it a method of the environment, or have it change nothing."
        )
    functions.needs_stand_ins = stand_ins.were_changed


def _needed_info(
    functions: GoalFunctions, trials: list[np.ndarray], info: Any, store_info: bool | None
) -> tuple[list[InfoEntry] | None, float]:
    """Gives the entries of `info` to store, and the size of the largest array to look for."""
    (achieved, desired), rows = trials, len(_TRIALS)
    try:
        if not store_info:
            functions.score(achieved, desired, None)
            return None, 0
    except InfoNeededError:
        if store_info is False:
            raise
    wanted, _ = functions.score(achieved, desired, [info] * rows)
    usable, failure = [], None
    for largest in (_SMALL_ARRAY, math.inf):
        table = InfoTable(entries := list(entries_of(info, largest)))
        try:
            rewards, _ = functions.score(
                achieved, desired, table.decode(table.example[None]) * rows
            )
        except Exception as error:
            failure = error
            continue
        if np.allclose(rewards, wanted, rtol=1e-3, atol=1e-5):
            return entries, largest
        usable.append((entries, largest))
    if usable:  # What they miss is in the difference from the real reward, which is stored too.
        return usable[0]
    raise UsageError(
        f"{_names(functions)} raised {failure!r} when given only the numbers, flags and arrays in "
        "a step's info, which are all that replay keeps of it. Put what it needs there as a number."
    )


def _names(functions: GoalFunctions) -> str:
    return "The environment's " + " or ".join(functions.functions)
