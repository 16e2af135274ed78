"""Makes the calls of a plan, and points errors at the bindings behind them."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gin

from tf_hrl.config.calls import Call, checked_argument
from tf_hrl.config.resolving import Plan
from tf_hrl.config.statements import Binding, map_leaves, scoped
from tf_hrl.core.errors import UsageError, UserEnvironmentError


class Builder:
    """Turns Calls into objects. A reference without `()` becomes a partial with its bindings."""

    def __init__(self, plan: Plan):
        self._plan = plan
        self._made: list[tuple[Any, Call]] = []

    def build(self, value: Any) -> Any:
        return map_leaves(lambda leaf: self._make(leaf) if isinstance(leaf, Call) else leaf, value)

    def call_that_made(self, made: Any) -> Call | None:
        return next((call for each, call in self._made if each is made), None)

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Adds to a refusal the bindings that its message names."""
        try:
            yield
        except UserEnvironmentError:
            raise
        except UsageError as error:
            message = _message(error)
            levels = re.findall(r"\blevel_\d+\b", message)
            named = [
                binding
                for call in self._plan.calls
                if not levels or not call.scope or call.scope in levels
                for binding in call.bindings.values()
                if _names(message, binding, among_many=True)
            ]
            raise type(error)(message + _lines(named)) from None

    def _make(self, call: Call) -> Any:
        target = call.configurable.target
        arguments = {
            name: checked_argument(call, name, self.build(value), self._plan.registry)
            for name, value in call.arguments.items()
        }
        if not call.called:
            return functools.partial(target, **arguments) if arguments else target
        _require_arguments(call)
        try:
            made = target(**arguments)
        except ValueError as error:
            if not isinstance(error, UsageError) and not _is_built_in(target):
                raise  # The user's own code failed, and they need its traceback.
            message = _message(error)
            named = [each for each in call.bindings.values() if _names(message, each)]
            named += [
                each for each in self._plan.used if each.setting in message.rstrip(".").split()
            ]
            raise UsageError(message + (_lines(named) or f"\n  in {call.location}")) from None
        self._made.append((made, call))
        return made


def _require_arguments(call: Call) -> None:
    missing = [
        name
        for name, parameter in call.configurable.parameters.items()
        if name not in call.arguments
        and (parameter.default is parameter.empty or parameter.default is gin.REQUIRED)
    ]
    if not missing:
        return
    name = scoped(call.scope, call.configurable.name)
    raise call.location.error(
        f"{call} needs a value for {', '.join(missing)}. Bind {name}.{missing[0]} or, if it is an "
        f"agent or a condition, which are called later, write @{name} without ()."
    )


def _is_built_in(target: Callable[..., Any]) -> bool:
    return target.__module__.startswith("tf_hrl.")


def _message(error: Exception) -> str:
    """The message without what gin's wrapper around a user's class adds to it."""
    return str(error).partition("\n  In call to configurable")[0]


def _names(message: str, binding: Binding, among_many: bool = False) -> bool:
    """Whether a message speaks of a binding. Among many, a plain word such as `low` is too weak."""
    word = re.escape(binding.parameter)
    if among_many and "_" not in binding.parameter:
        return bool(
            re.search(rf"\b{re.escape(binding.setting)}\b|`{word}`|\b{word} [-\[\d]", message)
        )
    return bool(re.search(rf"\b{word}\b", message))


def _lines(bindings: Iterable[Binding]) -> str:
    return "".join(dict.fromkeys(f"\n  in {binding.location}" for binding in bindings))
