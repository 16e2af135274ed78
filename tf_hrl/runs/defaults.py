"""The defaults that a config leaves in force, as bindings, so that a run can record them."""

import dataclasses
import inspect
import math
from collections.abc import Iterator
from typing import Any

from tf_hrl.config.building import Builder
from tf_hrl.config.registry import PRIVATE_SETTINGS, SINGLETON, Configurable, Registry, built_ins
from tf_hrl.config.resolving import Call, Plan, calls_in, parameter_class
from tf_hrl.config.statements import Binding, Location, Reference, map_leaves, scoped
from tf_hrl.config.type_checks import WrongTypeError, conform
from tf_hrl.core.steps import EnvironmentSteps, StepUnit
from tf_hrl.filters.base import Filter
from tf_hrl.hierarchy.parameters import AgentParameters

IMPLICIT_SCOPE = "implicit"
NO_DEFAULT = inspect.Parameter.empty

_DEFAULT = Location("a default")
# How many arguments we pass by position to the `@Name` that a setting holds.
_POSITIONAL_ARGUMENTS = {
    "env": 0,
    "torso": 0,
    "agent": 1,
    "skills": 1,
    "success_fn": 3,
    **dict.fromkeys(("step_cond_fn", "reset_episode_cond_fn", "reset_env_cond_fn"), 6),
    "end_run_cond_fn": 6,
}


class _NotGinError(Exception):
    """A value cannot be written in a gin file."""


def default_bindings(plan: Plan) -> list[Binding]:
    """Every default of all that the plan calls, and of the parameter classes that this implies.

    They have no scope, so any binding outranks them. Values that gin cannot write are left out.
    """
    bindings = []
    for configurable, passed in _configurables(plan).items():
        if configurable.selector == SINGLETON:
            continue
        for name in _own_parameters(configurable, passed):
            # `train.reading_version` stands for the other private settings.
            if f"{configurable.name}.{name}" in PRIVATE_SETTINGS[1:]:
                continue
            value = default_of(configurable, name)
            if _has_bindings(value, plan) or not _reads_back(value, configurable, name):
                continue
            bindings += as_bindings(configurable, name, value, plan.registry, "default")
    return bindings


def implicit_filters(graph: Any, builder: Builder, registry: Registry) -> list[Binding]:
    """Bindings that name the filters which levels took from the environment or by default."""
    bindings = []
    for level, parameters in zip(graph.levels, graph.agents_params, strict=True):
        call = builder.call_that_made(parameters)
        if call is None or call.configurable.target is not AgentParameters:
            continue
        for name in ("input_filter", "output_filter"):
            filters = list(getattr(level, name, ()))
            if filters and getattr(parameters, name) is None:
                # All levels share the default input filter. Only the bottom has an output filter.
                is_shared = name == "input_filter" and name not in call.bindings
                scope = "" if is_shared else call.scope
                bindings += as_bindings(
                    call.configurable, name, filters, registry, IMPLICIT_SCOPE, scope
                )
    return bindings


def default_of(configurable: Configurable, name: str) -> Any:
    """A parameter's default, or `NO_DEFAULT`."""
    field = getattr(configurable.target, "__dataclass_fields__", {}).get(name)
    if field and field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    parameter = configurable.parameters.get(name)
    return parameter.default if parameter else NO_DEFAULT


def as_bindings(
    owner: Configurable,
    parameter: str,
    value: Any,
    registry: Registry,
    inner_scope: str,
    scope: str = "",
) -> list[Binding]:
    """Bindings that give a parameter this value, or none if gin cannot write it.

    Each object in the value gets a scope of its own within `inner_scope`, with all its arguments.
    """
    if not (found := as_gin_value(value, scoped(inner_scope, parameter), registry)):
        return []
    written, inner = found
    return [Binding(scope, registry.name_of(owner), parameter, written, _DEFAULT), *inner]


def as_gin_value(value: Any, scope: str, registry: Registry) -> tuple[Any, list[Binding]] | None:
    """The value as gin writes it and the bindings of its objects' arguments, if it can be written.

    Each object gets a scope whose name begins with `scope`.
    """
    inner: list[Binding] = []
    scopes: list[str] = []

    def write(leaf: Any) -> Any:
        if _is_literal(leaf):
            return leaf
        if type(leaf) is EnvironmentSteps:
            return leaf.num_steps
        configurable, arguments = _as_call(leaf)
        name = registry.name_of(configurable)
        if arguments is None:
            return Reference("", name, called=False)
        own = f"{scope}_{len(scopes)}" if value is not leaf else scope
        scopes.append(own)
        for key, argument in arguments.items():
            inner.append(Binding(own, name, key, map_leaves(write, argument), _DEFAULT))
        return Reference(own, name, called=True)

    try:
        return map_leaves(write, value), inner
    except _NotGinError:
        return None


def _as_call(value: Any) -> tuple[Configurable, dict[str, Any] | None]:
    """The built-in that `value` is, or the one that made it together with its arguments."""
    for configurable in built_ins():
        if configurable.target is value:
            return configurable, None
        if configurable.target is type(value) and isinstance(value, StepUnit):
            return configurable, vars(value)
        if configurable.target is type(value) and isinstance(value, Filter):
            args, kwargs = value._arguments
            defaults = {name: each.default for name, each in configurable.parameters.items()}
            return configurable, defaults | dict(zip(defaults, args, strict=False)) | kwargs
    raise _NotGinError


def _is_literal(value: Any) -> bool:
    if type(value) is float:
        return not math.isnan(value)
    return value is None or type(value) in (bool, int, str)


def _configurables(plan: Plan) -> dict[Configurable, float]:
    """All that is called, each with the most arguments that a caller may pass by position."""
    passed: dict[Configurable, float] = {plan.root.configurable: 0}
    for holder in plan.calls:
        for name, value in holder.arguments.items():
            known = _POSITIONAL_ARGUMENTS if holder.configurable.is_built_in else {}
            for call in calls_in(value):
                count = 0 if call.called else known.get(name, math.inf)
                passed[call.configurable] = max(count, passed.get(call.configurable, 0))
        for implied in _implied_classes(holder):
            passed.setdefault(implied, 0)
    return passed


def _implied_classes(call: Call) -> Iterator[Configurable]:
    # To the user's own function, an instance in place of None might mean something else.
    if call.called and call.configurable.is_built_in:
        for name, parameter in call.configurable.parameters.items():
            if name not in call.arguments and (inner := parameter_class(parameter.annotation)):
                yield inner


def _own_parameters(configurable: Configurable, passed: float) -> Iterator[str]:
    """Those that can be bound. Not a base class's, since the subclass may supply them."""
    target = configurable.target
    is_class = inspect.isclass(target)
    signature = inspect.signature(target.__init__ if is_class else target)
    for place, each in enumerate(list(signature.parameters.values())[is_class:]):
        known = configurable.parameters.get(each.name)
        is_free = each.kind is each.KEYWORD_ONLY or place >= passed
        has_own_fields = known and parameter_class(known.annotation)
        if known and is_free and configurable.accepts(each.name) and not has_own_fields:
            yield each.name


def _has_bindings(value: Any, plan: Plan) -> bool:
    """Whether it is a function that, named in gin, would get the config's bindings for it."""
    return any(call.configurable.target is value and call.bindings for call in plan.calls)


def _reads_back(value: Any, configurable: Configurable, name: str) -> bool:
    """Whether it passes the check of types, as a default need not."""
    try:
        conform(value, configurable.parameters[name].annotation)
    except WrongTypeError:
        return value is None
    return True
