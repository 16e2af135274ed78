"""Makes the objects of a plan: at once for `@Name()`, and at each call for `@Name`."""

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import gin.config

from tf_hrl.config.registry import SINGLETON
from tf_hrl.config.resolving import Call, Plan, checked_argument
from tf_hrl.config.statements import Binding, map_leaves, scoped
from tf_hrl.core.errors import UsageError, UserEnvironmentError

Table = dict[tuple[str, str], dict[str, Any]]
"""Gin's layout: the arguments by scope and selector."""


class Builder:
    """Turns Calls into objects. A reference without `()` becomes a partial with its bindings.

    References keep their builder. In another process it has new singletons, and no plan.
    """

    def __init__(self, plan: Plan | None, direct: Iterable[Call] = ()):
        self._plan, self._direct = plan, list(plan.direct if plan else direct)
        self._singletons: dict[str, Any] = {}
        self._made: list[tuple[Any, Call]] = []
        self._table: Table = {
            (call.scope, call.configurable.selector): {
                name: self._argument(call, name)
                if isinstance(value, int | float | str | None)
                else _BuiltByGin(self, call, name)
                for name, value in call.arguments.items()
            }
            for call in self._direct
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self._direct,)

    def __deepcopy__(self, memo: Any) -> "Builder":
        return self

    def build(self, value: Any) -> Any:
        with self.in_force():
            return self._build(value, self._made)

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        """Gives this config's bindings to the configurables that the user's own code calls.

        Gin has one table for the process, so they stay until an outer or a later block takes over.
        """
        with _LOCK:
            _OPEN.append(self)
            _lend(self._table)
        try:
            yield
        finally:
            with _LOCK:
                del _OPEN[-1 - _OPEN[::-1].index(self)]
                _lend((_OPEN or [self])[-1]._table)

    def call_that_made(self, made: Any) -> Call | None:
        return next((call for each, call in self._made if each is made), None)

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Adds to a refusal the lines of the bindings that its message names."""
        try:
            with self.in_force():
                yield
        except UserEnvironmentError:
            raise
        except UsageError as error:
            message = _plain_message(error)
            levels = re.findall(r"\blevel_\d+\b", message)
            named = [
                binding
                for call in (self._plan.calls if self._plan else ())
                if not levels or not call.scope or call.scope in levels
                for binding in call.bindings.values()
                if _is_named(binding, message, among_many=True)
            ]
            raise type(error)(message + _located(named, message)) from None

    def _build(self, value: Any, made: list | None = None, for_built_in: bool = False) -> Any:
        """`made` collects each object with its Call."""

        def build_leaf(leaf: Any) -> Any:
            if not isinstance(leaf, Call):
                return leaf
            if leaf.called:
                return self._make(leaf, made)
            # Our code calls it later, when its scope and its config are no longer the current ones.
            needs_context = for_built_in and not leaf.configurable.is_built_in
            is_plain = not (leaf.arguments or leaf.configurable.required or needs_context)
            return leaf.configurable.target if is_plain else BoundReference(leaf, self)

        return map_leaves(build_leaf, value)

    def _make(self, call: Call, made: list | None) -> Any:
        if call.configurable.selector == SINGLETON:
            if call.scope not in self._singletons:
                self._singletons[call.scope] = self._prepare(call, (), {})()
            return self._singletons[call.scope]
        make = self._prepare(call, (), {}, made)
        try:
            result = make()
        except ValueError as error:
            is_ours = call.configurable.target.__module__.startswith("tf_hrl.")
            if not (isinstance(error, UsageError) or is_ours or call.configurable.is_built_in):
                raise  # The user's own code failed, and they need its traceback.
            message = _plain_message(error)
            named = [each for each in call.bindings.values() if _is_named(each, message)]
            used = self._plan.used if self._plan else []
            named += [each for each in used if each.setting in message.rstrip(".").split()]
            raise UsageError(message + (_located(named) or f"\n  in {call.location}")) from None
        if made is not None:
            made.append((result, call))
        return result

    def _prepare(
        self, call: Call, args: tuple, kwargs: dict[str, Any], made: list | None = None
    ) -> Callable[[], Any]:
        """Builds the arguments of a call. What the caller passes outranks a binding."""
        configurable, parameters = call.configurable, call.configurable.parameters
        kwargs = {name: value for name, value in kwargs.items() if value is not gin.REQUIRED}
        by_position = [name for name, x in parameters.items() if x.kind is not x.KEYWORD_ONLY]
        given = {*by_position[: len(args)], *kwargs}
        needed = [name for name, x in parameters.items() if call.called and x.default is x.empty]
        for name in (*needed, *configurable.required):
            if name not in given and name not in call.arguments:
                written = scoped(call.scope, configurable.name)
                later = f" or, if it is called later as agents are, write @{written} without ()"
                raise call.location.error(
                    f"{call} needs a value for {name}. Bind {written}.{name}{later * call.called}."
                )
        # A decorated class asks gin for its arguments, which must not be built twice.
        if not (configurable.asks_gin and (call.scope, configurable.selector) in self._table):
            kwargs |= {x: self._argument(call, x, made) for x in call.arguments if x not in given}
        if self._direct and _is_environment_parameters(call):  # to carry us to other processes
            kwargs.setdefault("kwargs", FreshArguments({}, self._build))

        def make() -> Any:
            with gin.config_scope(call.scope.split("/") if call.scope else []):
                return configurable.target(*args, **kwargs)

        return make

    def _argument(self, call: Call, name: str, made: list | None = None) -> Any:
        written = call.arguments[name]
        # Each copy of an environment is a call with these, so each gets values of its own.
        is_for_copies = name in ("kwargs", "eval_kwargs") and _is_environment_parameters(call)
        if is_for_copies and isinstance(written, dict) and all(type(x) is str for x in written):
            return FreshArguments(written, self._build)
        value = self._build(written, made, call.configurable.is_built_in)
        return checked_argument(call, name, value, self._plan.registry if self._plan else None)


class FreshArguments(dict):
    """Keyword arguments that are built anew at each lookup, as gin builds them for each call."""

    def __init__(self, written: Any = (), build: Callable[[Any], Any] = lambda value: value):
        super().__init__(written)
        self._build = build

    def __getitem__(self, name: str) -> Any:
        return self._build(super().__getitem__(name))

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # Overriding this makes ** and dict() use __getitem__.

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[Any, ...]:
        return FreshArguments, (dict(super().items()), self._build)

    __eq__, get, items, values = Mapping.__eq__, Mapping.get, Mapping.items, Mapping.values  # type: ignore[assignment]


class BoundReference(functools.partial):
    """`@name`: a partial whose `keywords` are built for each call, in the reference's scope."""

    _call: Call
    _builder: Builder

    def __new__(cls, call: Call, builder: Builder) -> "BoundReference":
        self = super().__new__(cls, call.configurable.target)
        self._call, self._builder = call, builder
        return self

    @property
    def keywords(self) -> dict[str, Any]:
        build = functools.partial(self._builder._argument, self._call)
        return FreshArguments({name: name for name in self._call.arguments}, build)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._builder.in_force():
            if self._call.configurable.selector == SINGLETON:
                return self._builder._make(self._call, None)
            return self._builder._prepare(self._call, args, kwargs)()

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundReference, (self._call, self._builder)

    def __repr__(self) -> str:
        return repr(self._call)


class _BuiltByGin:
    """A value in gin's table. Gin deep-copies its values for each call, which builds this one."""

    def __init__(self, builder: Builder, call: Call, name: str):
        self._build = functools.partial(builder._argument, call, name)

    def __deepcopy__(self, memo: Any) -> Any:
        return self._build()


_LOCK = threading.RLock()
_OPEN: list[Builder] = []
_lent: Table = {}
_displaced: Table = {}


def no_bindings() -> contextlib.AbstractContextManager[None]:
    """Leaves gin's table without any config's bindings when the block ends."""
    return Builder(None).in_force()


def _lend(entries: Table) -> None:
    """Puts entries into gin's table, in place of those that were lent to it before."""
    global _lent, _displaced
    if entries is _lent:  # A simulator's thread may be reading them.
        return
    table = gin.config._CONFIG
    for key in _lent:
        table.pop(key, None)
    table.update(_displaced)
    _lent, _displaced = entries, {key: table[key] for key in entries if key in table}
    table.update({key: table.get(key, {}) | values for key, values in entries.items()})


def _arrive(direct: list[Call]) -> Builder:
    with (builder := Builder(None, direct)).in_force():
        return builder


def _is_environment_parameters(call: Call) -> bool:
    # By name, since a simulator's process gets a builder and must not load TensorFlow.
    bases = getattr(call.configurable.target, "__mro__", ())
    return any(base.__name__ == "EnvironmentParameters" for base in bases)


def _plain_message(error: Exception) -> str:
    """Returns the message without what gin's wrapper around a user's class adds to it."""
    return str(error).partition("\n  In call to configurable")[0]


def _is_named(binding: Binding, message: str, among_many: bool = False) -> bool:
    """Tells whether a message speaks of a binding. Among many, a word such as `low` is too weak."""
    word = re.escape(binding.parameter)
    strong = rf"\b{re.escape(binding.setting)}\b|`{word}`|\b{word} [-\[\d]"
    return bool(re.search(strong if among_many and "_" not in word else rf"\b{word}\b", message))


def _located(bindings: Iterable[Binding], said: str = "") -> str:
    lines = dict.fromkeys(str(each.location) for each in bindings)
    return "".join(f"\n  in {line}" for line in lines if line not in said)
