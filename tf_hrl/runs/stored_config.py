"""A run's `config.gin`: writing it, and reading it so that the run keeps its behaviour."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable
from typing import Any

from tf_hrl.config.building import Builder
from tf_hrl.config.calls import Call
from tf_hrl.config.reading import read_config
from tf_hrl.config.registry import Registry
from tf_hrl.config.resolving import Plan, plan_config
from tf_hrl.config.statements import (
    SUPPLIED,
    UNBOUND,
    Binding,
    Config,
    Import,
    Location,
    Reference,
    Supplied,
    scoped,
)
from tf_hrl.core.errors import UsageError
from tf_hrl.graph.building import level_name
from tf_hrl.runs.defaults import IMPLICIT_SCOPE, default_bindings, leaves_of
from tf_hrl.runs.files import write_text
from tf_hrl.runs.folder import FORMAT_VERSION, RunFolder
from tf_hrl.runs.migrations import old_settings, since
from tf_hrl.runs.resuming import Resumption
from tf_hrl.runs.sources import with_absolute_sources

_ADDED = Location("what the run added to its config")
_MIGRATED = Location("what keeps the behaviour of an older run")
# The parameters through which levels and the environment's parameters reach the graph.
_HOLDERS = {"graph_manager", "agents_params", "agent_params", "env_params"}
_HOLDERS |= {"in_action_space", "skills", "parameters"}
# What the task, and the graph manager that holds it, are made of.
_TASK = re.compile(r"(Environment|PresetValidation)Parameters\..*|train\..*|.*_params")


def read_stored(folder: RunFolder) -> Config:
    """The run's config as it is written. `plan_run` gives it the run's behaviour."""
    folder.read_record()
    if not folder.config.is_file():
        raise UsageError(f"{folder.config} is missing. Restore it, or choose another --root_dir.")
    return read_config([folder.config])


def format_of(config: Config) -> int:
    """The oldest format among the runs whose config.gin this config reads, or else today's."""
    versions = [FORMAT_VERSION]
    for path in config.files:
        if (folder := RunFolder(path.parent)).config == path:
            with contextlib.suppress(UsageError):  # the user's own file of that name
                versions.append(folder.read_record()["format_version"])
    return min(versions)


def plan_run(config: Config, version: int | None = None) -> Plan:
    """Plans a config. That of an older run gets the bindings that keep its behaviour."""
    version = format_of(config) if version is None else version
    if missing := _not_given_again(config):
        raise UsageError(
            "The run was given Python values that its config.gin cannot hold. Pass them again, to "
            "tf_hrl.load as env or in settings, or to the train command as --gin_param. Its "
            "exported policy needs none of them."
            + "".join(f"\n  {each.target}, in {each.location}" for each in missing)
        )
    plan = plan_config(_migrated(config, version))
    return Plan([*_old_behaviour(plan, version), *plan.used], plan.registry)


def plan_stored(folder: RunFolder, beside: Plan | None = None) -> Plan:
    """The run's own plan. Its modules may also lie where those of `beside` were found."""
    # The version first: a run that is being resumed writes its config before its record.
    version = folder.read_record()["format_version"]
    config = read_stored(folder)
    if beside:
        missing = {each.target for each in _not_given_again(config)}
        config.bindings += [each for each in beside.used if each.target in missing]
        config.imports += [Import(name, _ADDED) for name in beside.registry.module_names]
        folders = [
            *config.value("train.module_paths", ()),
            *beside.registry.folders_imported_from(),
        ]
        if folders:
            config.override("train.module_paths", list(dict.fromkeys(folders)), _ADDED.text)
    return plan_run(config, version)


def plan_task(folder: RunFolder) -> Plan:
    """The run's plan as far as its task needs it, so without Python values that only levels use."""
    config = read_stored(folder)
    for binding in _not_given_again(config):
        if not _TASK.fullmatch(binding.setting):
            config.bindings.append(dataclasses.replace(binding, value=UNBOUND))
    return plan_run(config)


def plan_to_resume(wanted: Plan, folder: RunFolder, estimated: Collection[str]) -> Plan:
    """The run's plan, with what `wanted` may change. Refuses `wanted` if it changes anything else.

    `estimated` holds the left sides of the bindings that gave the run's estimated bounds.
    """
    stored = with_absolute_sources(plan_stored(folder, wanted))
    resumption = Resumption(stored, wanted, {"estimated": estimated})
    resumption.check(folder)
    return resumption.plan()


def write_stored(folder: RunFolder, plan: Plan, added: list[Binding]) -> None:
    write_text(folder.config, config_text(plan, added))


def config_text(plan: Plan, added: list[Binding]) -> str:
    """The bindings in use and then every default, grouped by what they configure."""
    registry = plan.registry
    if folders := registry.folders_imported_from():
        added = [*added, Binding("", "train", "module_paths", folders, _ADDED)]
    plan = Plan([*plan.used, *added], registry)
    defaults, taken = default_bindings(plan), {_key(each, registry) for each in plan.used}
    unbound = [each for each in defaults if _key(each, registry) not in taken]
    bindings, default_lines = Plan([*plan.used, *unbound], registry).used, set(map(str, defaults))

    def is_default(binding: Binding) -> bool:
        implicit = f"{IMPLICIT_SCOPE}/"
        is_implicit = binding.scope.startswith(implicit) or f" = [@{implicit}" in str(binding)
        return is_implicit or str(binding) in default_lines

    paragraphs = [
        ["# The resolved config of this run. `train --gin_file` on this file repeats it."],
        [f"import {module}" for module in registry.module_names],
        *_grouped(list(itertools.filterfalse(is_default, bindings))),
        ["# Defaults in force. The run keeps them, whatever a later version's defaults are."],
        *_grouped(list(filter(is_default, bindings))),
    ]
    return "\n\n".join("\n".join(each) for each in paragraphs if each) + "\n"


def bounds_as_bindings(
    graph: Any, builder: Builder, registry: Registry | None = None
) -> list[Binding]:
    """Bindings that give each goal space the bounds or goals that the graph estimated."""
    bindings, name_of = [], (registry or Registry(Config())).name_of
    levels = {level_name(i): parameters for i, parameters in enumerate(graph.agents_params)}
    spaces = {name: builder.call_that_made(each.in_action_space) for name, each in levels.items()}
    scopes = [space.scope for space in spaces.values() if space]
    estimates: dict[str, dict[str, Any]] = {
        name: {"low": [*map(float, low)], "high": [*map(float, high)]}
        for name, (low, high) in graph.estimated_bounds.items()
    } | {name: {"goals": each.goals} for name, each in graph.estimated_goals.items()}
    for name, values in estimates.items():
        level, space = builder.call_that_made(levels[name]), spaces[name]
        if not (level and space and all(map(space.configurable.accepts, values))):
            continue  # Made by the user's code. The estimate is seeded, and is made again.
        scope, space_name = space.scope, name_of(space.configurable)
        if scopes.count(scope) > 1:  # Levels share the scope, so each gets its own within it.
            scope = scoped(scope, name)
            reference = Reference(scope, space_name, called=True)
            owner = name_of(level.configurable)
            bindings.append(Binding(level.scope, owner, "in_action_space", reference, _ADDED))
        bindings += [Binding(scope, space_name, *item, _ADDED) for item in values.items()]
    return bindings


def supplied_settings(bindings: Iterable[Binding]) -> list[str]:
    """The left sides of the bindings whose Python values a stored config leaves out."""
    return [x.target for x in bindings if any(isinstance(y, Supplied) for y in leaves_of(x.value))]


def _not_given_again(config: Config) -> list[Binding]:
    latest = {binding.target: binding for binding in config.bindings}
    return [binding for binding in latest.values() if SUPPLIED in leaves_of(binding.value)]


def _migrated(config: Config, version: int) -> Config:
    """Drops and renames the settings that an older run's config.gin binds."""
    bindings, ends = [], []
    for binding in config.bindings:
        path, now = binding.location.path, [binding]
        for migration in since(version) if path and RunFolder(path.parent).config == path else ():
            now = migration.bindings(now)
        bindings += now
        ends.append(len(bindings))
    file_ends = [ends[end - 1] for end in config.file_ends if end]
    return dataclasses.replace(config, bindings=bindings, file_ends=file_ends)


def _old_behaviour(plan: Plan, version: int) -> list[Binding]:
    settings, bindings = old_settings(version), []
    built_ins = {
        x.configurable.name: x.configurable for x in plan.calls if x.configurable.is_built_in
    }
    for setting, value in settings.items():
        name, parameter = setting.split(".")
        if name in built_ins:
            name = plan.registry.name_of(built_ins[name])
            bindings.append(Binding("", name, parameter, value, _MIGRATED))
    if settings and _holds_users_objects(plan):
        bindings.append(Binding("", "train", "behaviour_version", version, _MIGRATED))
    return bindings


def _holds_users_objects(plan: Plan) -> bool:
    """Whether the user's Python may make parameters, which bindings then cannot reach."""
    held = [call.arguments[x] for call in plan.calls for x in _HOLDERS & call.arguments.keys()]
    return any(
        x.called and not x.configurable.is_built_in if isinstance(x, Call) else x is not None
        for x in leaves_of(held)
    )


def _key(binding: Binding, registry: Registry) -> tuple[str, Any, str]:
    owner = registry.find(binding.name, binding.location) if binding.parameter else binding.name
    return binding.scope, owner, binding.parameter


def _grouped(bindings: list[Binding]) -> list[list[str]]:
    groups: dict[str, list[str]] = {"": [], "train": []}
    for binding in bindings:
        name = binding.setting.partition(".")[0] if binding.parameter else ""
        groups.setdefault(name, []).append(str(binding))
    return list(groups.values())
