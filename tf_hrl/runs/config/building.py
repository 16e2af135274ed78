"""Makes the calls of a plan, and points errors at the bindings behind them."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gin

from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.runs.config.resolving import Call, Plan
from tf_hrl.runs.config.statements import Binding, map_leaves, scoped, to_gin
from tf_hrl.runs.config.type_checks import WrongTypeError, conform, describe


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
        arguments = {name: self._argument(call, name) for name in call.arguments}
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
            raise UsageError(message + (_lines(named) or f"\n  in {call.location}")) from None
        self._made.append((made, call))
        return made

    def _argument(self, call: Call, name: str) -> Any:
        written = call.arguments[name]
        value = self.build(written)
        parameter = call.configurable.parameters.get(name)
        if parameter is None or name not in call.bindings or value is parameter.default:
            return value
        if parameter.annotation is Any and type(parameter.default) is int:
            return int(value) if isinstance(value, float) and value.is_integer() else value
        try:
            return conform(value, parameter.annotation)
        except WrongTypeError:
            binding = call.bindings[name]
            raise binding.location.error(
                f"{binding.target} must be {describe(parameter.annotation)}, not "
                f"{to_gin(written)}.{self._type_hint(written, value, parameter.annotation)}"
            ) from None

    def _type_hint(self, written: Any, value: Any, annotation: Any) -> str:
        with contextlib.suppress(WrongTypeError):
            conform([value], annotation)
            return f" Write [{to_gin(written)}]."
        for item in written if isinstance(written, list | tuple) else [written]:
            if isinstance(item, Call) and not item.called and "@" not in describe(annotation):
                return f" To call it, write {item}()."
            if isinstance(item, Call) and item.called and "@" in describe(annotation):
                return " Remove the (): it is called later."
            if isinstance(item, str):
                with contextlib.suppress(UsageError):
                    name = item.lstrip("@").removesuffix("()")
                    self._plan.registry.find(name.rpartition("/")[2], self._plan.root.location)
                    call = "" if "@" in describe(annotation) else "()"
                    return f" Write @{name}{call}, without quotes."
        return ""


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
