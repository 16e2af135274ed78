"""What an uncalled reference becomes: as in gin, each call gets arguments of its own."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tf_hrl.config.calls import Call


class Recipe(NamedTuple):
    """A value that is still to be built."""

    build: Callable[[], Any]
    written: str

    def __repr__(self) -> str:
        return self.written


class FreshArguments(dict):
    """Keyword arguments. Each lookup of one that holds a Recipe builds it anew.

    `owner` is only carried along, so that it reaches a process to which these are sent.
    """

    def __init__(self, entries: Any = (), owner: Any = None):
        super().__init__(entries)
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        return value.build() if isinstance(value, Recipe) else value

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # Overriding this makes ** and dict() use __getitem__.

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return FreshArguments, (dict(super().items()), self._owner)

    __eq__, get, items, values = Mapping.__eq__, Mapping.get, Mapping.items, Mapping.values  # type: ignore[assignment]


class BoundReference(functools.partial):
    """`@name`: a partial whose `keywords` are built for each call, in the reference's scope."""

    call: Call
    _arguments: FreshArguments
    _invoke: Callable[..., Any]

    def __new__(cls, call: Call, arguments: FreshArguments, invoke: Callable[..., Any]) -> Any:
        self = super().__new__(cls, call.configurable.target)
        self.call, self._arguments, self._invoke = call, arguments, invoke
        return self

    @property
    def keywords(self) -> dict[str, Any]:
        return self._arguments

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._invoke(self.call, self._arguments, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundReference, (self.call, self._arguments, self._invoke)

    def __repr__(self) -> str:
        return repr(self.call)
