"""Compares the config of a command with that of the run which it resumes, by effective values."""

import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from tf_hrl.config.calls import Call
from tf_hrl.config.resolving import Plan
from tf_hrl.config.statements import Binding, scoped, to_gin
from tf_hrl.core.steps import EnvironmentSteps, StepUnit
from tf_hrl.runs.defaults import IMPLICIT_SCOPE, NO_DEFAULT, calls_in, default_of

# These say how long and where a run trains, and not what it learns.
MAY_CHANGE = (
    "train.max_steps",
    "ScheduleParameters.improve_steps",
    "TaskParameters.apply_stop_condition",
    "train.threads",
    "train.report",
    "train.module_paths",
    "TaskParameters.device",
    "TaskParameters.eager",
    "EnvironmentParameters.processes",
    "DatasetParameters.path",  # A checkpoint knows its episodes, wherever they lie.
    "VisualizationParameters.tensorboard",
    "VisualizationParameters.dump_gifs",
    "VisualizationParameters.dump_mp4",
    "VisualizationParameters.landmarks",
)


@dataclasses.dataclass(frozen=True)
class Difference:
    """One setting's values in the run and now, with the bindings that give them, if any do."""

    then: Any
    now: Any
    stored: Binding | None
    wanted: Binding | None

    @property
    def target(self) -> str:
        """The setting, with its scope."""
        binding = self.wanted or self.stored
        assert binding is not None
        return scoped(binding.scope, binding.setting)

    @property
    def changes_parts(self) -> bool:
        """Whether it names other classes or functions, and not just other numbers."""
        return any(_length(x) is None and calls_in(x) for x in (self.then, self.now))

    def __str__(self) -> str:
        where = f" ({self.wanted.location})" if self.wanted else ""
        return f"{self.target}: {_written(self.then)} in the run, {_written(self.now)} now{where}"


def differences(stored: Plan, wanted: Plan) -> list[Difference]:
    """Each setting in which two plans differ, apart from those of `MAY_CHANGE`.

    Defaults, macros, scopes, brackets and the spelling of numbers make no difference.
    """
    found = list(_compare(stored.root, wanted.root))
    direct = {(call.configurable, call.scope): call for call in stored.direct}
    for call in wanted.direct:
        match = direct.get((call.configurable, call.scope)) or direct.get((call.configurable, ""))
        found += _compare(match or _unbound(call), call)
    return list({str(each): each for each in found}.values())


def is_same(then: Any, now: Any) -> bool:
    """Whether two values are equal, apart from the arguments of the calls in them."""
    if _length(then) is not None and _length(now) is not None:
        return _length(then) == _length(now)
    return _outline(then) == _outline(now)


def _compare(stored: Call | None, wanted: Call) -> Iterator[Difference]:
    """`stored` is None for a call that the run does not make."""
    configurable, arguments = wanted.configurable, stored.arguments if stored else {}
    for name in wanted.arguments | arguments:
        if f"{configurable.name}.{name}" in MAY_CHANGE:
            continue
        default = default_of(configurable, name)
        then = arguments.get(name, default if stored else NO_DEFAULT)
        now = wanted.arguments.get(name, default)
        bindings = stored.bindings.get(name) if stored else None, wanted.bindings.get(name)
        if not any(bindings):  # a parameter class that its own bindings bring in
            blank = _unbound(now if isinstance(now, Call) else then)
            yield from _compare(*(x if isinstance(x, Call) else blank for x in (then, now)))
        elif now is None and _is_implicit(then):
            continue
        elif _outline(then) == _outline(now):
            yield from _compare_all(calls_in(then), calls_in(now))
        elif not is_same(then, now):
            yield Difference(then, now, *bindings)
            yield from _compare_all(calls_in(then), calls_in(now))


def _compare_all(stored: list[Call], wanted: list[Call]) -> Iterator[Difference]:
    """Pairs each wanted call with the run's next one of the same class or function."""
    for call in wanted:
        match = next((each for each in stored if each.configurable == call.configurable), None)
        if match:
            stored.remove(match)
        yield from _compare(match, call)


def _unbound(call: Call) -> Call:
    return dataclasses.replace(call, arguments={}, bindings={})


def _is_implicit(value: Any) -> bool:
    return any(call.scope.startswith(f"{IMPLICIT_SCOPE}/") for call in calls_in(value))


def _outline(value: Any) -> Any:
    if isinstance(value, Call):
        return (value.configurable.target, value.called)
    if isinstance(value, dict):
        return {key: _outline(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):  # a constant, or a default
        return value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_outline, value))
    return (value, False) if callable(value) else value


def _length(value: Any) -> tuple[type, Any] | None:
    """The unit and the count, if it can be the length of a phase."""
    if isinstance(value, StepUnit):
        return type(value), value.num_steps
    if isinstance(value, Call) and inspect.isclass(unit := value.configurable.target):
        return (unit, value.arguments.get("num_steps")) if issubclass(unit, StepUnit) else None
    return (EnvironmentSteps, value) if isinstance(value, int | float) else None


def _written(value: Any) -> str:
    if value is NO_DEFAULT:
        return "unset"
    return f"@{value.__name__}" if inspect.isfunction(value) else to_gin(value)
