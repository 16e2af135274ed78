"""Works out which calls a config asks for, and refuses the bindings that none of them uses."""

import typing
from collections.abc import Iterator, Sequence
from typing import Any

import gin

from tf_hrl.config.calls import Call, checked_argument, holds_calls
from tf_hrl.config.messages import no_such_parameter
from tf_hrl.config.registry import ROOT, Configurable, Registry, built_ins
from tf_hrl.config.statements import (
    UNBOUND,
    Binding,
    Config,
    Location,
    Macro,
    Reference,
    Supplied,
    did_you_mean,
    map_leaves,
)
from tf_hrl.core.errors import UsageError

_ROOT = Reference("", ROOT, called=True)


class Plan:
    """The tree of calls from `train` down that a sequence of bindings describes.

    Attributes:
        root: The call of `train`.
        calls: Every call in that tree.
        direct: The bindings, as a Call for each scope, of what the user's own code may call.
    """

    def __init__(self, bindings: Sequence[Binding], registry: Registry):
        self.registry = registry
        self.calls: list[Call] = []
        self._table: dict[tuple[str, str, str], Binding] = {}
        for binding in bindings:
            self._table[self._key(binding)] = binding
        self._table = {key: b for key, b in self._table.items() if b.value is not UNBOUND}
        self._used: set[Binding] = set()
        self.root = self._resolve(_ROOT, "", Location("the config"), ())
        in_tree = list(self.calls)
        self.direct = self._direct_calls()
        self.calls = in_tree

    @property
    def used(self) -> list[Binding]:
        return [binding for binding in self._table.values() if binding in self._used]

    @property
    def unused(self) -> list[Binding]:
        return [binding for binding in self._table.values() if binding not in self._used]

    def _key(self, binding: Binding) -> tuple[str, str, str]:
        if not binding.parameter:
            return ("", binding.target, "")
        configurable = self.registry.find(binding.name, binding.location)
        if not configurable.accepts(binding.parameter):
            raise binding.location.error(_why_unbindable(binding, configurable, self.registry))
        return (binding.scope, configurable.selector, binding.parameter)

    def _direct_calls(self) -> list[Call]:
        registry, found = self.registry, {}
        scopes = dict.fromkeys(call.scope for call in self.calls)
        for binding in self._table.values():
            configurable = binding.parameter and registry.find(binding.name, binding.location)
            if not (configurable and registry.may_be_called_directly(configurable)):
                continue
            # An argument's references take the scope of the call, so each scope has its own.
            inner = [scope for scope in scopes if _encloses(binding.scope, scope)]
            if inner or registry.is_named_in_code(binding.scope.rpartition("/")[2]):
                for scope in (binding.scope, *inner):
                    found[scope, configurable] = Call(configurable, scope, False, binding.location)
        return [self._fill(call, ()) for call in found.values()]

    def _resolve(self, value: Any, scope: str, at: Location, path: tuple[Any, ...]) -> Any:
        """Replaces the macros and references in a value. `path` holds those being replaced."""

        def resolve_leaf(leaf: Any) -> Any:
            if not isinstance(leaf, Macro | Reference):
                return leaf.value if isinstance(leaf, Supplied) else leaf
            if (leaf, scope) in path:
                raise at.error(f"{leaf} is defined in terms of itself.")
            deeper = (*path, (leaf, scope))
            if isinstance(leaf, Macro):
                return self._expand(leaf, scope, at, deeper)
            configurable = self.registry.find(leaf.name, at)
            return self._fill(Call(configurable, leaf.scope or scope, leaf.called, at), deeper)

        return map_leaves(resolve_leaf, value)

    def _expand(self, macro: Macro, scope: str, at: Location, path: tuple[Any, ...]) -> Any:
        if binding := self._table.get(("", macro.name, "")):
            self._used.add(binding)
            return self._resolve(binding.value, scope, binding.location, path)
        constants = self.registry.constants(macro.name)
        if len(constants) > 1:
            raise at.error(f"{macro} is ambiguous. Write %{' or %'.join(sorted(constants))}.")
        for value in constants.values():
            if value is gin.REQUIRED:
                raise at.error(f"{macro} was never overridden. Bind a value after this line.")
            return value
        macros = (name for _, name, parameter in self._table if not parameter)
        hint = did_you_mean(macro.name, macros, f"Add a line {macro.name} = ...")
        raise at.error(f"The macro {macro} has no value. {hint}")

    def _applying(self, configurable: Configurable, scope: str) -> dict[str, Binding]:
        """The binding in force for each parameter: the one of the longest enclosing scope."""
        return {
            parameter: binding
            for (_, selector, parameter), binding in sorted(self._table.items())
            if selector == configurable.selector and _encloses(binding.scope, scope)
        }

    def _fill(self, call: Call, path: tuple[Any, ...]) -> Call:
        self.calls.append(call)
        call.bindings = self._applying(call.configurable, call.scope)
        self._used.update(call.bindings.values())
        for name, binding in call.bindings.items():
            value, at = binding.value, binding.location
            if name == "agents_params" and isinstance(value, list | tuple):
                levels = enumerate(value)
                value = [self._resolve(each, f"level_{i}", at, path) for i, each in levels]
            else:
                value = self._resolve(value, _scope_of(name, call.scope), at, path)
            call.arguments[name] = value
        for name, parameter in call.configurable.parameters.items():
            inner, scope = parameter_class(parameter.annotation), _scope_of(name, call.scope)
            if name in call.bindings or inner is None or not call.called:
                continue
            if parameter.default is parameter.empty or self._applying(inner, scope):
                reference = Reference("", inner.selector, called=True)
                call.arguments[name] = self._resolve(reference, scope, call.location, path)
        return call


def plan_config(config: Config) -> Plan:
    """Imports what a config names and checks it, short of calling anything."""
    registry = Registry(config)
    bindings = list(map(registry.with_presets_names, config.bindings))
    plan = Plan(bindings, registry)
    if "graph_manager" not in plan.root.arguments:
        raise UsageError(
            "The config names nothing to train. Include a preset, or add the line "
            "train.graph_manager = @HRLGraphManager() or = @BasicRLGraphManager()."
        )
    # First, because a name in quotes also leaves that name's bindings unused.
    for call in (*plan.calls, *plan.direct):
        for name, value in call.arguments.items():
            if not holds_calls(value):
                checked_argument(call, name, value, registry)
    unused = plan.unused
    for end in config.file_ends:
        # What a file used, until something after it overrode a binding, is no mistake.
        if unused:
            used_then = _used_by(bindings[:end], bindings[end:], registry)
            unused = [binding for binding in unused if binding not in used_then]
    if unused:
        binding = unused[0]
        raise binding.location.error(f"Nothing uses {binding.target}. {_why_unused(binding, plan)}")
    return plan


def _used_by(bindings: list[Binding], later: list[Binding], registry: Registry) -> list[Binding]:
    later_macros = [binding for binding in later if not binding.parameter]
    try:
        return Plan([*later_macros, *bindings], registry).used
    except UsageError:  # Such as a reference that only the later override makes right.
        return []


def _why_unbindable(binding: Binding, configurable: Configurable, registry: Registry) -> str:
    name, parameter = configurable.name, binding.parameter
    if configurable.forbids(parameter):
        reason = (
            "its allowlist leaves it out" if configurable.allowlist else "it is on its denylist"
        )
        return (
            f"{name}.{parameter} cannot be bound: {reason}. Remove this line, or change that list "
            "in its @gin.configurable."
        )
    hidden = registry.built_in_named(binding.name)
    if hidden and hidden.accepts(parameter):
        return (
            f"{binding.name} means your {configurable.selector}, which has no parameter named "
            f"{parameter}. For the built-in one, write {hidden.selector}.{parameter}."
        )
    known = list(filter(configurable.accepts, configurable.parameters))
    return no_such_parameter(name, parameter, known)


def _why_unused(binding: Binding, plan: Plan) -> str:
    if not binding.parameter:
        return (
            f"It defines a macro, and no value says %{binding.target}. Remove it, or write "
            f"Name.{binding.name} to set a parameter."
        )
    configurable = plan.registry.find(binding.name, binding.location)
    name = configurable.name
    calls = [call for call in plan.calls if call.configurable == configurable]
    if not calls and plan.registry.may_be_called_directly(configurable):
        hint = did_you_mean(binding.scope, (call.scope for call in plan.calls))
        return f"No reference and no gin.config_scope opens {binding.scope}. {hint}".strip()
    if not calls:
        with_parameter = {
            plan.registry.name_of(call.configurable): None
            for call in plan.calls
            if binding.parameter in call.configurable.parameters
        }
        hint = "".join(f" Did you mean {each}.{binding.parameter}?" for each in with_parameter)
        uncalled = "" if configurable.is_built_in else ", and your modules never call it"
        advice = hint or " Add a reference, or remove this line."
        return f"No value in use refers to @{name}{uncalled}.{advice}"
    reached = [call for call in calls if _encloses(binding.scope, call.scope)]
    if reached:
        winners = dict.fromkeys(call.bindings[binding.parameter].target for call in reached)
        return f"A narrower scope outranks it: bind {' and '.join(winners)} instead."
    scopes = list(dict.fromkeys(call.scope for call in calls if call.scope))
    if not scopes:
        return f"{name} is used without a scope: remove {binding.scope}/."
    hint = did_you_mean(binding.scope, scopes)
    return (
        f"{name} is used in the scope {' and '.join(scopes)}, not {binding.scope}. {hint}".strip()
    )


def _encloses(outer: str, scope: str) -> bool:
    return not outer or f"{scope}/".startswith(f"{outer}/")


def _scope_of(parameter: str, outer: str) -> str:
    return "level_0" if parameter == "agent_params" else outer


def parameter_class(annotation: Any) -> Configurable | None:
    """The built-in `...Parameters` class that an annotation names, alone or beside None."""
    options = [each for each in typing.get_args(annotation) if each is not type(None)]
    optional = type(None) in typing.get_args(annotation) and len(options) == 1
    wanted = options.pop() if optional else annotation
    matches: Iterator[Configurable] = (
        each for each in built_ins() if each.target is wanted and each.name.endswith("Parameters")
    )
    return next(matches, None)
