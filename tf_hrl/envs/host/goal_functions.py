"""Calls a goal environment's `compute_reward` and `compute_terminated`, in NumPy."""

import copy
import dis
import inspect
import threading
import types
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import gymnasium
import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import Leaf
from tf_hrl.envs.goals import GoalLayout, map_nested
from tf_hrl.envs.host.inspection import declared_by, layers_around, layers_of
from tf_hrl.envs.wrappers import GymWrapper

_DEPTH = 3  # of containers in containers, which may also contain themselves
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
        self._constant = {name for name, x in self.functions.items() if _returns_constant(x)}
        self._drop_placeholder(wrapper.info)

    def score(
        self, achieved: np.ndarray, desired: np.ndarray, infos: Sequence[Any] | None
    ) -> Scores:
        """Gives the answers for flat goals [B, n]. Without `infos`, a function must read none."""
        missing = _MissingInfo()
        # `np.array` would look into each info, which takes longer than most rewards do.
        each = np.fromiter([missing] * len(achieved) if infos is None else infos, object)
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
        if name in self._constant:
            return np.full(rows, function(achieved, desired, infos))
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


class StandIns:
    """Copies of some objects as they are now, which refer to each other as the originals do.

    Containers, arrays and random generators are copied. Other objects, a physics engine among
    them, stay shared.

    Attributes:
        originals: The objects.
        were_changed: Whether any call has changed a stand-in.
    """

    def __init__(self, objects: Iterable[Any]) -> None:
        self.originals = list({id(x): x for x in objects if hasattr(x, "__dict__")}.values())
        self._copies = [object.__new__(type(x)) for x in self.originals]
        self._by_id = dict(zip(map(id, self.originals), self._copies, strict=True))
        self._attributes = [_copied(vars(x)) for x in self.originals]
        self._lock, self.were_changed = threading.Lock(), False  # With overlap, two threads call.
        self._refresh()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a method of one of the objects on its stand-in, and then undoes any change."""
        with self._lock:
            try:
                return self._of(function)(*arguments)
            finally:
                if state_of(self._copies) != self._state:
                    self.were_changed = True
                    self._refresh()

    def _refresh(self) -> None:
        for stand_in, attributes in zip(self._copies, self._attributes, strict=True):
            vars(stand_in).clear()
            vars(stand_in).update({key: self._of(x) for key, x in _copied(attributes).items()})
        self._state = state_of(self._copies)

    def _of(self, value: Any) -> Any:
        if inspect.ismethod(value) and id(value.__self__) in self._by_id:
            return types.MethodType(value.__func__, self._by_id[id(value.__self__)])
        return self._by_id.get(id(value), value)


def _returns_constant(function: Any) -> bool:
    """As the `compute_terminated` of a task that never ends does, which takes no batch."""
    code = getattr(function, "__code__", None)
    steps = {x.opname for x in dis.get_instructions(code)} if code else {""}
    return steps <= {"RESUME", "LOAD_CONST", "RETURN_CONST", "RETURN_VALUE"}


def state_of(objects: Iterable[Any]) -> list[Any]:
    """Gives something that compares equal for as long as the objects stay the same."""
    return [_contents(vars(x)) for x in objects]


def _copied(value: Any, depth: int = _DEPTH) -> Any:
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return copy.deepcopy(value)
    if depth == 0 or not isinstance(value, dict | list | set | deque | np.ndarray):
        return value
    result = copy.copy(value)
    if isinstance(result, dict | list):
        for key in result.keys() if isinstance(result, dict) else range(len(result)):
            result[key] = _copied(result[key], depth - 1)
    return result


def _contents(value: Any, depth: int = _DEPTH) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tobytes()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return _contents(value.get_state())
    if depth and isinstance(value, dict):
        return {key: _contents(x, depth - 1) for key, x in value.items()}
    if depth and isinstance(value, list | tuple | set | deque):
        return [_contents(x, depth - 1) for x in value]
    if inspect.ismethod(value):
        return value
    return repr(value) if isinstance(value, int | float | str) else id(value)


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
