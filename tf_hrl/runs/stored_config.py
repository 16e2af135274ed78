"""A run's `config.gin`: writing it, and holding a later command's config against it."""

import dataclasses
import itertools
from collections.abc import Collection
from typing import Any

from tf_hrl.config.building import Builder
from tf_hrl.config.calls import Call
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import Plan, plan_config
from tf_hrl.config.statements import Binding, Config, Location, Reference, scoped, to_gin
from tf_hrl.core.errors import UsageError
from tf_hrl.graph.building import level_name
from tf_hrl.runs.files import write_text
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.sources import with_absolute_sources

_MAY_CHANGE = (
    "train.max_steps",
    "ScheduleParameters.improve_steps",
    "TaskParameters.apply_stop_condition",
    "train.threads",
    "train.report",
    "train.module_paths",
    "TaskParameters.device",
    "TaskParameters.eager",
    "VisualizationParameters.tensorboard",
    "VisualizationParameters.dump_gifs",
    "VisualizationParameters.dump_mp4",
)
_ADDED = Location("what the run added to its config")


def read_stored(folder: RunFolder) -> Config:
    folder.read_record()
    if not folder.config.is_file():
        raise UsageError(f"{folder.config} is missing. Restore it, or choose another --root_dir.")
    return read_config([folder.config])


def write_stored(folder: RunFolder, plan: Plan, added: list[Binding]) -> None:
    """Writes the bindings in use, grouped by what they configure, with no includes left."""
    if folders := plan.registry.folders_imported_from():
        added = [*added, Binding("", "train", "module_paths", folders, _ADDED)]
    bindings = Plan([*plan.used, *added], plan.registry).used
    ranks = dict.fromkeys(["", "train", *map(_group, bindings)])
    bindings.sort(key=lambda binding: list(ranks).index(_group(binding)))
    paragraphs = [
        ["# The resolved config of this run. `train --gin_file` on this file repeats it."],
        [f"import {module}" for module in plan.registry.module_names],
        *(list(map(str, group)) for _, group in itertools.groupby(bindings, _group)),
    ]
    write_text(folder.config, "\n\n".join("\n".join(each) for each in paragraphs if each) + "\n")


def bounds_as_bindings(graph: Any, builder: Builder) -> list[Binding]:
    """Bindings that give each goal space the bounds that the graph estimated for it."""
    bindings = []
    levels = {level_name(i): parameters for i, parameters in enumerate(graph.agents_params)}
    spaces = {name: builder.call_that_made(each.in_action_space) for name, each in levels.items()}
    scopes = [space.scope for space in spaces.values() if space]
    for name, bounds in graph.estimated_bounds.items():
        level, space = builder.call_that_made(levels[name]), spaces[name]
        if not (level and space and space.configurable.accepts("low")):
            continue  # Made by the user's code. The estimate is seeded, and is made again.
        scope, space_name = space.scope, space.configurable.name
        if scopes.count(scope) > 1:  # Levels share the scope, so each gets its own within it.
            scope = scoped(scope, name)
            reference = Reference(scope, space_name, called=True)
            owner = level.configurable.name
            bindings.append(Binding(level.scope, owner, "in_action_space", reference, _ADDED))
        for parameter, values in zip(("low", "high"), bounds, strict=True):
            bindings.append(Binding(scope, space_name, parameter, [*map(float, values)], _ADDED))
    return bindings


def plan_to_resume(wanted: Plan, folder: RunFolder, estimated: Collection[str]) -> Plan:
    """`wanted` with the bounds that the run estimated. Refuses it if it is another run's config.

    `estimated` holds the left sides of the bindings that gave those bounds.
    """
    stored = with_absolute_sources(plan_config(read_stored(folder)))
    bounds = [binding for binding in stored.used if binding.target in estimated]
    plan = Plan([*wanted.used, *bounds], wanted.registry)
    then = _meanings(stored.root)
    now = _meanings(plan.root) | {
        target: meaning
        for target, meaning in _meanings(wanted.root).items()
        if meaning.binding.parameter != "in_action_space"
    }
    differences = [
        f"  {target}: {then.get(target, 'unset')} in the run, {now.get(target, 'unset')} now"
        + (f" ({now[target].binding.location})" if target in now else "")
        for target in then | now
        if then.get(target) != now.get(target)
    ]
    if differences:
        lines = [f"The config does not fit the checkpoint in {folder.root}:", *differences]
        lines.append(
            "Undo the change to resume that run, or give another --root_dir for a new one."
        )
        raise UsageError("\n".join(lines))
    return plan


@dataclasses.dataclass(frozen=True)
class _Meaning:
    """A binding's value, whatever macros, brackets or spelling of a number it was written with."""

    value: Any
    binding: Binding = dataclasses.field(compare=False)

    def __str__(self) -> str:
        return to_gin(self.value)


def _meanings(call: Call) -> dict[str, _Meaning]:
    """Every binding from this call down that decides what is learnt, by its left side."""
    found: dict[str, _Meaning] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, Call):
            found.update(_meanings(value))
            return Reference(value.scope, value.configurable.name, value.called)
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return list(map(plain, value)) if isinstance(value, list | tuple) else value

    for parameter, value in call.arguments.items():
        if f"{call.configurable.name}.{parameter}" not in _MAY_CHANGE:
            value = plain(value)
            if binding := call.bindings.get(parameter):
                found[scoped(binding.scope, binding.setting)] = _Meaning(value, binding)
    return found


def _group(binding: Binding) -> str:
    return binding.setting.partition(".")[0] if binding.parameter else ""
