"""Works out which calls a config asks for, and refuses the bindings that none of them uses."""

import contextlib
import dataclasses
import typing
from collections.abc import Sequence
from typing import Any

import gin

from tf_hrl.config.registry import PRIVATE_SETTINGS, ROOT, Configurable, Registry, built_ins
from tf_hrl.config.statements import (
    Binding,
    Config,
    Location,
    Macro,
    Reference,
    Supplied,
    did_you_mean,
    encloses,
    in_force,
    leaves_of,
    map_leaves,
    to_gin,
)
from tf_hrl.config.type_checks import WrongTypeError, conform, describe
from tf_hrl.core.errors import UsageError

_ROOT = Reference("", ROOT, called=True)


@dataclasses.dataclass(eq=False)
class Call:
    """A configurable in a scope, with its arguments, in which references are Calls too."""

    configurable: Configurable
    scope: str
    called: bool
    location: Location
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)
    bindings: dict[str, Binding] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return repr(Reference(self.scope, self.configurable.name, self.called))


def calls_in(value: Any) -> list[Call]:
    """Returns the calls in a value, without those in their own arguments."""
    return [leaf for leaf in leaves_of(value) if isinstance(leaf, Call)]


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
        self._table = {self._key(binding): binding for binding in bindings}
        self._used: set[Binding] = set()
        self.root = self._resolve(_ROOT, "", Location("the config"), ())
        self.direct = self._direct_calls()

    @property
    def used(self) -> list[Binding]:
        return [binding for binding in self._table.values() if binding in self._used]

    @property
    def unused(self) -> list[Binding]:
        return [binding for binding in self._table.values() if binding not in self._used]

    def call_in(self, scope: str, configurable: Configurable) -> Call:
        """Returns what a call from the user's own code gets in a scope. It joins no tree."""
        tree, self.calls = self.calls, []
        call = self._fill(Call(configurable, scope, False, self.root.location), ())
        self.calls = tree
        return call

    def _key(self, binding: Binding) -> tuple[str, str, str]:
        if not binding.parameter:
            return ("", binding.target, "")
        configurable = self.registry.find(binding.name, binding.location)
        if not configurable.accepts(binding.parameter):
            raise binding.location.error(_why_unbindable(binding, configurable, self.registry))
        return (binding.scope, configurable.selector, binding.parameter)

    def _direct_calls(self) -> list[Call]:
        registry, found = self.registry, []
        scopes = dict.fromkeys(call.scope for call in self.calls)
        for binding in self._table.values():
            configurable = binding.parameter and registry.find(binding.name, binding.location)
            if not (configurable and registry.may_be_called_directly(configurable)):
                continue
            # An argument's references take the scope of the call, so each scope has its own.
            inner = [scope for scope in scopes if encloses(binding.scope, scope)]
            if inner or registry.mentions(binding.scope.rpartition("/")[2]):
                found += [(scope, configurable) for scope in (binding.scope, *inner)]
        return [self.call_in(*each) for each in dict.fromkeys(found)]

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
            if selector == configurable.selector and encloses(binding.scope, scope)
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


def plan_config(config: Config, may_leave_unused: bool = False) -> Plan:
    """Imports what a config names and checks it, short of calling anything."""
    registry = Registry(config)
    bindings = list(map(registry.with_presets_names, config.bindings))
    for binding in bindings:
        if binding.setting in PRIVATE_SETTINGS and not binding.location.is_stored:
            raise binding.location.error(
                f"{binding.setting} is set only by the run that it belongs to. Remove this line."
            )
    plan = _plan_in_force(bindings, registry)
    if "graph_manager" not in plan.root.arguments:
        raise UsageError(
            "The config names nothing to train. Include a preset, or add the line "
            "train.graph_manager = @HRLGraphManager() or = @BasicRLGraphManager()."
        )
    # First, because a name in quotes also leaves that name's bindings unused.
    for call in (*plan.calls, *plan.direct):
        for name, value in call.arguments.items():
            if not calls_in(value):
                checked_argument(call, name, value, registry)
    unused = [] if may_leave_unused else plan.unused
    # What a file used, until something overrode a binding, is no mistake.
    stages = [bindings[:end] for end in config.file_ends]
    for stage in ([x for x in bindings if x.location.is_preset], *stages):
        if unused:
            macros = [x for x in bindings if not x.parameter and x not in stage]
            defined = {x.target for x in stage}
            # It may fail, as with a reference that only the override makes right.
            with contextlib.suppress(UsageError):
                earlier = [*(x for x in macros if x.target not in defined), *stage]
                used_then = _plan_in_force(earlier, registry).used
                unused = [binding for binding in unused if binding not in used_then]
    if unused:
        binding = unused[0]
        raise binding.location.error(f"Nothing uses {binding.target}. {_why_unused(binding, plan)}")
    return plan


def _plan_in_force(bindings: list[Binding], registry: Registry) -> Plan:
    def key(binding: Binding) -> tuple[Configurable, str]:
        return registry.find(binding.name, binding.location), binding.parameter

    return Plan(in_force(bindings, key), registry)


def checked_argument(call: Call, name: str, value: Any, registry: Registry | None) -> Any:
    """The value that was built for a parameter, in that parameter's type. Refuses a wrong one."""
    parameter = call.configurable.parameters.get(name)
    if parameter is None or name not in call.bindings or value is parameter.default:
        return value
    if parameter.annotation is Any and type(parameter.default) is int:
        return int(value) if isinstance(value, float) and value.is_integer() else value
    try:
        return conform(value, parameter.annotation)
    except WrongTypeError:
        binding, written = call.bindings[name], call.arguments[name]
        hint = _hint(written, value, parameter.annotation, registry)
        raise binding.location.error(
            f"{binding.target} must be {describe(parameter.annotation)}, "
            f"not {to_gin(written)}.{hint}"
        ) from None


def _hint(written: Any, value: Any, annotation: Any, registry: Registry | None) -> str:
    with contextlib.suppress(WrongTypeError):
        conform([value], annotation)
        return f" Write [{to_gin(written)}]."
    called_later = "@Name" in describe(annotation)
    for item in written if isinstance(written, list | tuple) else [written]:
        if isinstance(item, Call) and item.called == called_later:
            return (
                " Remove the (): it is called later."
                if item.called
                else f" To call it, write {item}()."
            )
        if isinstance(item, str) and registry:
            with contextlib.suppress(UsageError):
                name = item.lstrip("@").removesuffix("()")
                registry.find(name.rpartition("/")[2], Location(item))
                return f" Write @{name}{'' if called_later else '()'}, without quotes."
    return ""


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
    known = [each for each in known if f"{name}.{each}" not in PRIVATE_SETTINGS]
    hint = did_you_mean(parameter, known, f"It has {', '.join(known) or 'none'}.")
    return f"{name} has no parameter named {parameter}. {hint}"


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
    reached = [call for call in calls if encloses(binding.scope, call.scope)]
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


def _scope_of(parameter: str, outer: str) -> str:
    return "level_0" if parameter == "agent_params" else outer


def parameter_class(annotation: Any) -> Configurable | None:
    """The built-in `...Parameters` class that an annotation names, alone or beside None."""
    options = [each for each in typing.get_args(annotation) if each is not type(None)]
    optional = type(None) in typing.get_args(annotation) and len(options) == 1
    wanted = options.pop() if optional else annotation
    classes = (each for each in built_ins() if each.name.endswith("Parameters"))
    return next((each for each in classes if each.target is wanted), None)
