"""Lends gin a config's bindings, for the configurables that the user's own code calls.

Gin has one table for the whole process, so one config is in force at a time: the one whose block
is open, or else the one that was used last. Its entries leave the table when another takes over.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import gin.config

Table = dict[tuple[str, str], dict[str, Any]]
"""Gin's layout: the arguments by scope and selector."""

_thread = threading.local()


class BuiltOnCopy:
    """A value in gin's table. Gin deep-copies its values for each call, which builds this one."""

    def __init__(self, selector: str, parameter: str, build: Callable[[], Any]):
        self._key, self._build = (selector, parameter), build

    def __deepcopy__(self, memo: Any) -> Any:
        supplied: set[tuple[str, str]] = getattr(_thread, "supplied", set())
        if self._key in supplied:
            supplied.remove(self._key)
            return None
        return self._build()


@contextlib.contextmanager
def supplying(selector: str, parameters: list[str]) -> Iterator[None]:
    """Keeps gin's wrapper from building, and then discarding, the arguments that it is given."""
    _thread.supplied = {(selector, parameter) for parameter in parameters}
    try:
        yield
    finally:
        _thread.supplied = set()


class LentBindings:
    """One config's entries for gin's table."""

    _lock: ClassVar = threading.RLock()
    _open: ClassVar[list["LentBindings"]] = []
    _current: ClassVar["LentBindings | None"] = None

    def __init__(self, table: Table):
        self._table = table
        self._displaced: Table = {}
        # A config that is read for another, as by `load_level`, gives way to that one.
        self._outer = self._open[:1]

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        with self._lock:
            self._open.append(self)
            self._take_over()
            depth = len(self._open)
        try:
            yield
        finally:
            with self._lock:
                self._open.pop(min(depth, len(self._open)) - 1)
                (self._open or self._outer or [self])[-1]._take_over()

    def _take_over(self) -> None:
        table, previous = gin.config._CONFIG, LentBindings._current
        if previous is self:
            return
        if previous:
            for key in previous._table:
                table.pop(key, None)
            table.update(previous._displaced)
        self._displaced = {key: table[key] for key in self._table if key in table}
        table.update({key: table.get(key, {}) | values for key, values in self._table.items()})
        LentBindings._current = self
