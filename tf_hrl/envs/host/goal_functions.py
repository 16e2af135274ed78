"""Calls a goal environment's `compute_reward` and `compute_terminated`, in NumPy."""

import dis
import inspect
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

import gymnasium
import numpy as np

from tf_hrl.core.spaces import Leaf
from tf_hrl.envs.goals import GoalLayout, map_nested
from tf_hrl.envs.host.inspection import declared_by, layers_of
from tf_hrl.envs.host.side_effects import FrozenAttributes
from tf_hrl.envs.wrappers import GymWrapper

REWARD, TERMINATED = "compute_reward", "compute_terminated"

Scores = tuple[np.ndarray, np.ndarray | None]  # rewards, and terminations if it can tell


class GoalFunctions:
    """The functions of one copy. Each may take a batch, one pair of goals, or either.

    Attributes:
        functions: Those that the environment implements, by name.
        reward_wrappers: What to apply to `compute_reward`'s answer, innermost first.
        frozen: If set, the attributes that the functions see in place of the environment's own.
    """

    def __init__(self, wrapper: GymWrapper) -> None:
        self.layout, self._layers = GoalLayout(wrapper.observation_space), layers_of(wrapper)
        declared = {name: declared_by(wrapper, name) for name in (REWARD, TERMINATED)}
        self.functions = {name: x for name, x in declared.items() if x is not None}
        self.reward_wrappers: list[gymnasium.RewardWrapper] = []
        self.frozen: FrozenAttributes | None = None
        self._takes_batches: dict[str, bool] = {}

    def score(self, achieved: np.ndarray, desired: np.ndarray, infos: Sequence[Any]) -> Scores:
        """The functions' answers for flat goals [B, n]."""
        arguments = self._nested(achieved), self._nested(desired), np.array(infos)
        with self.frozen.in_place() if self.frozen else nullcontext():
            answers = {name: self._ask(name, *arguments) for name in self.functions}
            rewards, ends = answers[REWARD], answers.get(TERMINATED)
            for wrapper in self.reward_wrappers:
                rewards = np.array([wrapper.reward(x) for x in rewards])
        return rewards.astype(np.float32), None if ends is None else ends.astype(bool)

    def drop_unimplemented(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> None:
        """Forgets a `compute_terminated` that is only a base class's placeholder."""
        if TERMINATED not in self.functions:
            return
        pair = (_row(self._nested(goals), 0) for goals in (achieved, desired))
        answer: Any = False
        with self.freeze().in_place(), suppress(Exception):  # `score` reports any other failure
            try:
                answer = self.functions[TERMINATED](*pair, info)
            except NotImplementedError:
                answer = None
        if answer is None:
            del self.functions[TERMINATED]

    def freeze(self) -> FrozenAttributes:
        """The present attributes of all that the functions are likely to change."""
        owners = [x.__self__ for x in self.functions.values() if inspect.ismethod(x)]
        return FrozenAttributes([*self._layers, *(x for x in owners if not inspect.isclass(x))])

    def may_read_info(self) -> bool:
        """False if no function so much as mentions its third argument."""
        return any(map(_may_use_third_argument, self.functions.values()))

    def _nested(self, goals: np.ndarray) -> Any:
        return self.layout.nest(goals.reshape(len(goals), -1), _shaped)

    def _ask(self, name: str, achieved: Any, desired: Any, infos: np.ndarray) -> np.ndarray:
        """Asks for the whole batch at once, if the first time that gave the same answers."""
        function, rows = self.functions[name], len(infos)
        if self._takes_batches.get(name):
            return np.reshape(function(achieved, desired, infos), rows)
        whole = np.zeros(0)
        if name not in self._takes_batches:
            with suppress(Exception):  # any failure just means one at a time
                whole = np.reshape(function(achieved, desired, infos), rows)
        try:
            each = [function(_row(achieved, i), _row(desired, i), x) for i, x in enumerate(infos)]
            answers = np.reshape(each, rows)
        except Exception:
            if not whole.size:
                raise
            answers = whole  # It takes nothing but batches.
        self._takes_batches.setdefault(name, np.array_equal(whole, answers))
        return answers


def _shaped(columns: np.ndarray, leaf: Leaf) -> np.ndarray:
    return columns.reshape(-1, *leaf.shape).astype(leaf.space.dtype)


def _row(goals: Any, index: int) -> Any:
    return goals[index] if isinstance(goals, np.ndarray) else map_nested(lambda x: x[index], goals)


def _may_use_third_argument(function: Any) -> bool:
    code, place = getattr(function, "__code__", None), 2 + inspect.ismethod(function)
    if code is None or code.co_argcount <= place:
        return True
    name = code.co_varnames[place]
    used = (step.argval for step in dis.get_instructions(code) if "FAST" in step.opname)
    return name in code.co_cellvars or any(name in np.ravel(names) for names in used)
