"""Calls a goal environment's `compute_reward` and `compute_terminated`, in NumPy."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import gymnasium
import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import Leaf
from tf_hrl.envs.goals import GoalLayout, map_nested
from tf_hrl.envs.host.inspection import declared_by, layers_around, layers_of
from tf_hrl.envs.host.stand_ins import StandIns
from tf_hrl.envs.wrappers import GymWrapper

REWARD, TERMINATED = "compute_reward", "compute_terminated"

Scores = tuple[np.ndarray, np.ndarray | None]  # rewards, and terminations if it can tell


class InfoNeededError(UsageError):
    """A function has read an info that was not kept."""


class GoalFunctions:
    """The functions of one copy. Each may take a batch, one pair of goals, or either.

    Attributes:
        functions: Those that the environment implements, by name.
        stand_ins: Copies of all that the functions are likely to change.
        needs_stand_ins: Whether they run on those.
    """

    def __init__(
        self, wrapper: GymWrapper, space: gymnasium.Space, origins: Mapping[str, np.ndarray]
    ) -> None:
        self.layout = GoalLayout(space, origins)
        declared = {name: declared_by(wrapper, name) for name in (REWARD, TERMINATED)}
        self.functions = {name: x for name, x in declared.items() if x is not None}
        if REWARD not in self.functions:
            raise UsageError(
                "Relabelling goals needs the environment's compute_reward(achieved_goal, "
                "desired_goal, info). Add that method, or remove the relabeller."
            )
        around, _ = layers_around(wrapper, REWARD)
        self._rescalings = [
            x.reward for x in around[::-1] if isinstance(x, gymnasium.RewardWrapper)
        ]
        owners = [x.__self__ for x in self.functions.values() if inspect.ismethod(x)]
        objects = [*layers_of(wrapper), *(x for x in owners if not inspect.isclass(x))]
        self.stand_ins, self.needs_stand_ins = StandIns(objects), False
        self._takes_batches: dict[str, bool] = {}
        self._drop_placeholder(wrapper.info)

    def score(
        self, achieved: np.ndarray, desired: np.ndarray, infos: Sequence[Any] | None
    ) -> Scores:
        """Gives the answers for flat goals [B, n]. Without `infos`, a function must read none."""
        missing = _MissingInfo()
        each = np.array([missing] * len(achieved) if infos is None else infos, object)
        arguments = self._nested(achieved), self._nested(desired), each
        try:
            answers = {name: self._ask(name, *arguments) for name in self.functions}
        finally:
            if missing.was_read:  # even if the function caught the error
                missing.refuse()
        rewards, ends = answers[REWARD], answers.get(TERMINATED)
        for rescale in map(self._detached, self._rescalings):
            rewards = np.array([rescale(x) for x in rewards])
        return rewards.astype(np.float64), None if ends is None else ends.astype(bool)

    def _drop_placeholder(self, info: Any) -> None:
        """Forgets a `compute_terminated` that a base class declares and nothing implements."""
        if TERMINATED not in self.functions:
            return
        goal = _row(self._nested(np.zeros((1, self.layout.size))), 0)
        answer: Any = False
        with suppress(Exception):  # `score` reports any other failure
            try:
                answer = self.stand_ins.call(self.functions[TERMINATED], goal, goal, info)
            except NotImplementedError:
                answer = None
        if answer is None:
            del self.functions[TERMINATED]

    def _nested(self, goals: np.ndarray) -> Any:
        return self.layout.nest(goals.reshape(len(goals), -1), _shaped)

    def _detached(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return partial(self.stand_ins.call, function) if self.needs_stand_ins else function

    def _ask(self, name: str, achieved: Any, desired: Any, infos: np.ndarray) -> np.ndarray:
        """Asks for the whole batch at once, if the first time that gave the same answers."""
        function, rows = self._detached(self.functions[name]), len(infos)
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


class _MissingInfo(dict):
    """Stands for an info that was not kept, and notices any look into it."""

    was_read = False

    def refuse(self, *_: Any) -> NoReturn:
        self.was_read = True
        raise InfoNeededError(
            "The environment's compute_reward or compute_terminated read its info, which it did "
            "not do when tried before training, so replay has none. Start a new run with "
            "EnvironmentParameters.store_info = True."
        )

    __getitem__ = __contains__ = __iter__ = __len__ = refuse
    get = keys = values = items = copy = pop = setdefault = refuse


def _shaped(columns: np.ndarray, leaf: Leaf, origin: np.ndarray | None) -> np.ndarray:
    goals = columns.reshape(-1, *leaf.shape)
    return (goals if origin is None else goals + origin).astype(leaf.space.dtype)


def _row(goals: Any, index: int) -> Any:
    return goals[index] if isinstance(goals, np.ndarray) else map_nested(lambda x: x[index], goals)
