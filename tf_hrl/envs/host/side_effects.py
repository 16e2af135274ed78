"""Lets methods run on a copy of their objects' attributes, so that what they change is dropped."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_DEPTH = 3  # of containers in containers, which may also contain themselves


class FrozenAttributes:
    """The attributes of some objects as they are now.

    Containers, arrays and random generators are copied. Other objects, a physics engine among
    them, stay shared.
    """

    def __init__(self, owners: Iterable[Any]) -> None:
        self._owners = list({id(x): x for x in owners if hasattr(x, "__dict__")}.values())
        self._attributes = [_copied(vars(owner)) for owner in self._owners]

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Gives the objects a fresh copy of those attributes, and afterwards their own back."""
        own = [vars(owner) for owner in self._owners]
        for owner, attributes in zip(self._owners, self._attributes, strict=True):
            owner.__dict__ = _copied(attributes)
        try:
            yield
        finally:
            for owner, attributes in zip(self._owners, own, strict=True):
                owner.__dict__ = attributes

    def are_changed_by(self, call: Callable[[], Any]) -> bool:
        """Whether `call` would change them."""
        with self.in_place():
            before = [_contents(vars(owner)) for owner in self._owners]
            call()
            return before != [_contents(vars(owner)) for owner in self._owners]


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
    """Something that compares equal for as long as the value stays the same."""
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
    return repr(value) if isinstance(value, int | float | str) else id(value)
