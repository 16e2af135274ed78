"""Makes the objects of a config: at once for `@Name()`, and at each call for `@Name`."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin

from tf_hrl.config.calls import Call, checked_argument, holds_calls
from tf_hrl.config.direct_calls import BuiltOnCopy, LentBindings, Table, supplying
from tf_hrl.config.messages import located, names_binding, plain_message
from tf_hrl.config.references import BoundReference, FreshArguments, Recipe
from tf_hrl.config.registry import SINGLETON, Registry
from tf_hrl.config.statements import Binding, map_leaves, scoped, to_gin
from tf_hrl.core.errors import UsageError

# Each copy of an environment is a call with these, so each gets values of its own.
_COPIES_ARGUMENTS = ("kwargs", "eval_kwargs")


class Maker:
    """Builds values. References keep their maker, and take it with them to another process."""

    def __init__(self, direct: list[Call], has_direct_calls: bool, registry: Registry | None):
        self._direct, self._registry = direct, registry
        self._has_direct_calls = has_direct_calls or bool(direct)
        self._singletons: dict[str, Any] = {}
        self.bindings = LentBindings(self._table())
        self.used: list[Binding] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self._direct, self._has_direct_calls)

    def __deepcopy__(self, memo: Any) -> "Maker":
        return self

    def build(self, value: Any, made: list | None = None, for_built_in: bool = False) -> Any:
        """`made` collects each object with its Call."""

        def build_leaf(leaf: Any) -> Any:
            if not isinstance(leaf, Call):
                return leaf
            return self._make(leaf, made) if leaf.called else self._refer(leaf, for_built_in)

        return map_leaves(build_leaf, value)

    def _make(self, call: Call, made: list | None) -> Any:
        is_singleton = call.configurable.selector == SINGLETON
        if is_singleton and call.scope in self._singletons:
            return self._singletons[call.scope]
        arguments = {name: self._argument(call, name, made) for name in call.arguments}
        if self._direct and _takes_copies_arguments(call):
            arguments.setdefault("kwargs", FreshArguments(owner=self))
        _require_arguments(call)
        try:
            result = self._call(call, (), arguments)
        except ValueError as error:
            is_ours = call.configurable.is_built_in or _is_built_in(call.configurable.target)
            if not isinstance(error, UsageError) and not is_ours:
                raise  # The user's own code failed, and they need its traceback.
            if is_singleton:
                raise
            message = plain_message(error)
            named = [each for each in call.bindings.values() if names_binding(message, each)]
            named += [each for each in self.used if each.setting in message.rstrip(".").split()]
            raise UsageError(message + (located(named) or f"\n  in {call.location}")) from None
        if is_singleton:
            self._singletons[call.scope] = result
        if made is not None:
            made.append((result, call))
        return result

    def _refer(self, call: Call, for_built_in: bool) -> Any:
        configurable = call.configurable
        # Our code calls it later, when its scope and its config are no longer the current ones.
        needs_context = self._has_direct_calls and not configurable.is_built_in and for_built_in
        if not (call.arguments or configurable.required or needs_context):
            return configurable.target
        arguments = {
            name: self._recipe(value, self._argument, call, name)
            for name, value in call.arguments.items()
        }
        return BoundReference(call, FreshArguments(arguments), self._invoke)

    def _invoke(
        self, call: Call, bound: Mapping[str, Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """A call of `@name`. What the caller passes outranks a binding, and is not built."""
        configurable = call.configurable
        if configurable.selector == SINGLETON:
            return self._make(call, None)
        by_position = [
            name
            for name, parameter in configurable.parameters.items()
            if parameter.kind is not parameter.KEYWORD_ONLY
        ][: len(args)]
        kwargs = {name: value for name, value in kwargs.items() if value is not gin.REQUIRED}
        given = {*by_position, *kwargs}
        for name in configurable.required:
            if name not in given and name not in bound:
                target = scoped(call.scope, configurable.name)
                raise call.location.error(
                    f"{call} needs a value for {name}, which is gin.REQUIRED. Bind {target}.{name}."
                )
        with self.bindings.in_force():
            arguments = {name: bound[name] for name in bound if name not in given}
            return self._call(call, args, arguments | kwargs)

    def _call(self, call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        configurable = call.configurable
        if not self._direct:
            return configurable.target(*args, **kwargs)
        # A decorated class has gin's wrapper in its constructor.
        entry = gin.config._REGISTRY.get(configurable.selector)
        is_wrapped = (
            inspect.isclass(configurable.target) and entry and entry.wrapper is entry.wrapped
        )
        supplied = supplying(configurable.selector, list(kwargs) if is_wrapped else [])
        with gin.config_scope(call.scope.split("/") if call.scope else []), supplied:
            return configurable.target(*args, **kwargs)

    def _argument(self, call: Call, name: str, made: list | None = None) -> Any:
        written, configurable = call.arguments[name], call.configurable
        if _is_for_each_copy(call, name):
            entries = {key: self._recipe(each, self.build, each) for key, each in written.items()}
            return FreshArguments(entries, owner=self)
        value = self.build(written, made, configurable.is_built_in)
        return checked_argument(call, name, value, self._registry)

    def _recipe(self, written: Any, build: Callable[..., Any], *arguments: Any) -> Any:
        """The value itself if no call can change it, or else the way to build it."""
        if isinstance(written, list | tuple | dict) or holds_calls(written):
            return Recipe(functools.partial(build, *arguments), to_gin(written))
        return build(*arguments)

    def _table(self) -> Table:
        table: Table = {}
        for call in self._direct:
            selector = call.configurable.selector
            values = table[call.scope, selector] = {}
            for name, written in call.arguments.items():
                build = functools.partial(self._argument, call, name)
                values[name] = (
                    BuiltOnCopy(selector, name, build) if holds_calls(written) else build()
                )
        return table


def _arrive(direct: list[Call], has_direct_calls: bool) -> Maker:
    """A maker in another process. Its bindings come into force there, with new singletons."""
    maker = Maker(direct, has_direct_calls, None)
    with maker.bindings.in_force():
        return maker


def _takes_copies_arguments(call: Call) -> bool:
    # Not imported here: a simulator's process gets its maker, and must not load TensorFlow.
    target, module = call.configurable.target, sys.modules.get("tf_hrl.envs.parameters")
    if module is None or not inspect.isclass(target):
        return False
    return issubclass(target, module.EnvironmentParameters)


def _is_for_each_copy(call: Call, name: str) -> bool:
    written = call.arguments[name]
    return (
        name in _COPIES_ARGUMENTS
        and _takes_copies_arguments(call)
        and isinstance(written, dict)
        and all(isinstance(key, str) for key in written)
    )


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
