"""Which config is in force when a command resumes a run: the run's own, if the two agree."""

import inspect
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from tf_hrl.config.building import Builder
from tf_hrl.config.registry import PRIVATE_SETTINGS
from tf_hrl.config.resolving import Call, Plan, calls_in, parameter_class
from tf_hrl.config.statements import Binding, scoped, to_gin
from tf_hrl.core.errors import UsageError
from tf_hrl.core.steps import EnvironmentSteps, StepUnit
from tf_hrl.runs.defaults import IMPLICIT_SCOPE, NO_DEFAULT, as_bindings, default_of
from tf_hrl.runs.digests import INCIDENTAL, LENGTH
from tf_hrl.runs.folder import RunFolder

# A checkpoint knows its episodes, wherever they lie and however they were read.
_SAME_EPISODES = ("DatasetParameters.path", "DatasetParameters.episode_ends")
_KEPT_UNLESS_GIVEN = ("train.threads", "train.module_paths", *PRIVATE_SETTINGS)


class Setting(NamedTuple):
    """One argument of one call. Without a binding, the value is its default."""

    call: Call
    name: str
    value: Any
    binding: Binding | None

    def __str__(self) -> str:
        if self.value is NO_DEFAULT:
            return "unset"
        if isinstance(self.value, Call | StepUnit) and (length := _length(self.value)):
            return f"{length[0].__name__}({length[1]})"
        return f"@{self.value.__name__}" if inspect.isfunction(self.value) else to_gin(self.value)


def resumed_plan(stored: Plan, wanted: Plan, folder: RunFolder, estimated: Collection[str]) -> Plan:
    """Returns the run's plan, with the settings that may change as `wanted` has them.

    Refuses any other difference. `estimated` holds the left sides of what the run worked out.
    """
    bindings, refused = stored.used, []
    for then, now in differences(stored, wanted):
        setting = f"{now.call.configurable.name}.{now.name}"
        is_worked_out = (then.binding and then.binding.target in estimated) or any(
            call.scope.startswith(f"{IMPLICIT_SCOPE}/") for call in calls_in(then.value)
        )
        is_open = now.binding is None or _outline(now.value) in (None, "auto")
        if is_open and (is_worked_out or setting in _KEPT_UNLESS_GIVEN):
            continue
        has_moved = setting in _SAME_EPISODES and then.value and now.value
        if has_moved or setting in (*LENGTH, *INCIDENTAL):
            made = Builder(wanted).build(now.value)
            bindings = [each for each in bindings if each.setting != setting]
            bindings += as_bindings(
                now.call.configurable, now.name, made, stored.registry, "resumed"
            )
        else:
            target = scoped(x.scope, setting) if (x := now.binding or then.binding) else setting
            where = now.binding.location if now.binding else "the default"
            refused.append(f"\n  {target}: {then} in the run, {now} now ({where})")
    if refused:
        raise UsageError(
            f"The config does not fit the checkpoint in {folder.root}:"
            f"{''.join(dict.fromkeys(refused))}\nTo resume that run, give its root_dir alone, with "
            "no gin file and no such change. For a new run, give another root_dir."
        )
    return Plan(bindings, stored.registry)


def differences(stored: Plan, wanted: Plan) -> list[tuple[Setting, Setting]]:
    """Returns the settings in which two plans differ.

    Defaults, macros, scopes, brackets and the spelling of numbers make no difference.
    """
    old, new = (_calls_by_place(x, [*stored.direct, *wanted.direct]) for x in (stored, wanted))
    pairs = [
        (_setting(old[place], name), _setting(call, name))
        for place, call in new.items()
        if place in old  # Otherwise the setting that holds the call differs.
        for name in call.bindings | old[place].bindings
        if not _holds_parameters(call, name) or not _holds_parameters(old[place], name)
    ]
    return [(then, now) for then, now in pairs if _outline(then.value) != _outline(now.value)]


def _calls_by_place(plan: Plan, direct: list[Call]) -> dict[tuple, Call]:
    """Flattens a plan. A call's place is the way to it from the root, or from a direct call."""
    found: dict[tuple, Call] = {}

    def visit(call: Call, place: tuple) -> None:
        found[place := (*place, call.configurable)] = call
        for name, parameter in call.configurable.parameters.items():
            if name not in call.arguments and (implied := parameter_class(parameter.annotation)):
                visit(Call(implied, call.scope, True, call.location), (*place, name, 0))
        for name, value in call.arguments.items():
            for index, inner in enumerate([] if _length(value) else calls_in(value)):
                visit(inner, (*place, name, index))

    visit(plan.root, ())
    for scope, configurable in dict.fromkeys((x.scope, x.configurable) for x in direct):
        visit(plan.call_in(scope, configurable), (scope,))
    return found


def _setting(call: Call, name: str) -> Setting:
    value = call.arguments[name] if name in call.arguments else default_of(call.configurable, name)
    return Setting(call, name, value, call.bindings.get(name))


def _holds_parameters(call: Call, name: str) -> bool:
    """Tells whether an argument is a built-in parameter class, whether or not it is referred to."""
    parameter, value = call.configurable.parameters.get(name), call.arguments.get(name)
    implied = parameter and parameter_class(parameter.annotation)
    return bool(implied) and getattr(value, "configurable", value or implied) == implied


def _outline(value: Any) -> Any:
    """Returns a value without the arguments of its calls, in a form that == compares."""
    if length := _length(value):
        return length
    if isinstance(value, Call):
        return value.configurable.target, value.called
    if isinstance(value, dict):
        return {key: _outline(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(_outline, value.tolist() if isinstance(value, np.ndarray) else value))
    return (value, False) if callable(value) else value


def _length(value: Any) -> tuple[type, Any] | None:
    """Returns the unit and the count, if it can be the length of a phase."""
    if isinstance(value, StepUnit):
        return type(value), value.num_steps
    if isinstance(value, Call) and inspect.isclass(unit := value.configurable.target):
        return (unit, value.arguments.get("num_steps")) if issubclass(unit, StepUnit) else None
    return (EnvironmentSteps, value) if isinstance(value, int | float) else None
