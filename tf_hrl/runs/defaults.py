"""The defaults that a config leaves in force, as bindings, so that a run can record them."""

import dataclasses
import inspect
import math
from typing import Any

from tf_hrl.config.building import Builder
from tf_hrl.config.registry import PRIVATE_SETTINGS, Configurable, Registry, built_ins
from tf_hrl.config.resolving import Plan, calls_in, parameter_class
from tf_hrl.config.statements import Binding, Location, Reference, map_leaves, scoped
from tf_hrl.core.steps import EnvironmentSteps, StepUnit
from tf_hrl.filters.base import Filter
from tf_hrl.hierarchy.parameters import AgentParameters

IMPLICIT_SCOPE = "implicit"
NO_DEFAULT = inspect.Parameter.empty

_DEFAULT = Location("a default")
# What we pass by position to the `@Name` that a setting holds: an agent's spaces, a skill's
# observation, a `success_fn`'s three arguments and a condition's six.
_POSITIONAL_ARGUMENTS = {"agent": 1, "skills": 1, "success_fn": 3, "cond_fn": 6}


class _NotGinError(Exception):
    """A value cannot be written in a gin file."""


def default_bindings(plan: Plan) -> list[Binding]:
    """Returns every default of the built-ins that the plan calls, or that those imply.

    They have no scope, so any binding outranks them. Values that gin cannot write are left out.
    The user's own defaults are part of their code, whose digest the run keeps.
    """
    bindings = []
    for configurable, passed in _built_ins_called(plan).items():
        for place, (name, parameter) in enumerate(configurable.parameters.items()):
            value = default_of(configurable, name)
            is_free = parameter.kind is parameter.KEYWORD_ONLY or place >= passed
            # `train.reading_version` stands for the other private settings.
            is_private = f"{configurable.name}.{name}" in PRIVATE_SETTINGS[1:]
            # Named in gin, a function would get the config's bindings for it.
            is_bound = any(x.configurable.target is value and x.bindings for x in plan.calls)
            if is_free and not (is_private or is_bound or parameter_class(parameter.annotation)):
                bindings += as_bindings(configurable, name, value, plan.registry, "default")
    return bindings


def implicit_filters(graph: Any, builder: Builder, registry: Registry) -> list[Binding]:
    """Returns bindings for the filters that levels took from the environment or by default."""
    bindings = []
    calls = list(map(builder.call_that_made, graph.agents_params))
    scopes = [call.scope for call in calls if call]
    for level, parameters, call in zip(graph.levels, graph.agents_params, calls, strict=True):
        if call and call.configurable.target is AgentParameters and scopes.count(call.scope) == 1:
            for name in ("input_filter", "output_filter"):
                filters, inner = list(getattr(level, name, ())), scoped(IMPLICIT_SCOPE, level.name)
                if filters and getattr(parameters, name) is None:
                    owner = call.configurable
                    bindings += as_bindings(owner, name, filters, registry, inner, call.scope)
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


def _built_ins_called(plan: Plan) -> dict[Configurable, float]:
    """Returns each with the most arguments that a caller may pass by position."""
    passed: dict[Configurable, float] = {plan.root.configurable: 0}
    for holder in plan.calls:
        is_ours = holder.configurable.is_built_in
        for name, value in holder.arguments.items():
            counts = [n for end, n in _POSITIONAL_ARGUMENTS.items() if name.endswith(end)]
            for call in calls_in(value):
                count = 0 if call.called else sum(counts) if is_ours else math.inf
                passed[call.configurable] = max(count, passed.get(call.configurable, 0))
        for parameter in (
            holder.configurable.parameters.values() if is_ours and holder.called else ()
        ):
            if implied := parameter_class(parameter.annotation):
                passed.setdefault(implied, 0)
    return {each: count for each, count in passed.items() if each in built_ins()}
