"""Stand-ins on which a method that changes its object can run without disturbing that object."""

import copy
import inspect
import threading
import types
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

_DEPTH = 3  # of containers in containers, which may also contain themselves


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
