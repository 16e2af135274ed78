"""A run's config.gin: writing it whole, and reading it in whichever format it is."""

import contextlib
import dataclasses
import itertools
import re

from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import Plan, plan_config
from tf_hrl.config.statements import (
    STORED_HEADER,
    SUPPLIED,
    UNBOUND,
    Binding,
    Config,
    Import,
    Location,
    Supplied,
    leaves_of,
)
from tf_hrl.config.trust import is_run_config
from tf_hrl.core.errors import UsageError
from tf_hrl.runs.defaults import IMPLICIT_SCOPE, default_bindings
from tf_hrl.runs.digests import input_digests
from tf_hrl.runs.folder import FORMAT_VERSION, RunFolder
from tf_hrl.runs.migrations import old_settings, since
from tf_hrl.runs.sources import sources

ADDED = Location("what the run added to its config", is_stored=True)
# What the task, and the graph manager that holds it, are made of.
_TASK = re.compile(r"(Environment|PresetValidation)Parameters\..*|train\..*|.*_params")


def read_stored(folder: RunFolder) -> Config:
    """Reads the run's config as it is written. `plan_run` brings it to today's format."""
    return read_config([folder.existing_config()])


def plan_run(config: Config, version: int = FORMAT_VERSION) -> Plan:
    """Plans a config, in which an older run's config.gin may have a part."""
    if missing := _not_given_again(config):
        raise UsageError(
            "The run was given Python values that its config.gin cannot hold. Pass them again, to "
            "tf_hrl.load as env or in settings, or to the train command as --gin_param. Its "
            "exported policy needs none of them."
            + "".join(f"\n  {each.target}, in {each.location}" for each in missing)
        )
    plan = plan_config(_migrated(config))
    bindings, owners = plan.used, {x.configurable.name: x.configurable for x in plan.calls}
    for setting, value in old_settings(min(version, _format_of(config))).items():
        name, parameter = setting.split(".")
        if name in owners and owners[name].is_built_in:
            name = plan.registry.name_of(owners[name])
            bindings.insert(0, Binding("", name, parameter, value, ADDED))
    ranks = {each.setting: each.location.rank for each in bindings}
    # `train.max_steps` replaces the schedule's length, but not one that was set over it.
    if ranks.get("ScheduleParameters.improve_steps", -1) > ranks.get("train.max_steps", 2):
        bindings = [each for each in bindings if each.setting != "train.max_steps"]
    return Plan(bindings, plan.registry)


def plan_stored(folder: RunFolder, beside: Plan | None = None) -> Plan:
    """Plans the run's own config. It may use the code and the Python values of `beside`."""
    # The version first: a run that is being resumed writes its config before its record.
    version, config = folder.read_record()["format_version"], read_stored(folder)
    if beside:
        missing = {each.target for each in _not_given_again(config)}
        config.bindings += [each for each in beside.used if each.target in missing]
        config.imports += [Import(name, ADDED) for name in beside.registry.module_names]
        config.asked_for = beside.registry.code
        if folders := beside.registry.folders_imported_from():
            config.override("train.module_paths", folders, ADDED.text)
    return plan_run(config, version)


def plan_task(config: Config) -> Plan:
    """Plans a stored config as far as its task needs it: without values that only levels use."""
    for binding in _not_given_again(config):
        if not _TASK.fullmatch(binding.setting):
            config.bindings.append(dataclasses.replace(binding, value=UNBOUND))
    return plan_run(config)


def digests_of(config: Config, plan: Plan) -> dict[str, str]:
    """Digests the code and the files that a config uses, its Python values among them."""
    objects = {x.configurable.name: x.configurable.target for x in (*plan.calls, *plan.direct)}
    for binding in plan.used:
        for index, leaf in enumerate(leaves_of(binding.value)):
            if isinstance(leaf, Supplied):
                objects[binding.target + f"[{index}]" * bool(index)] = leaf.value
    built_in = {x.configurable.name for x in plan.calls if x.configurable.is_built_in}
    own = {name: value for name, value in objects.items() if name not in built_in}
    return input_digests(config, [x.folder for x in sources(plan)], own)


def config_text(plan: Plan, added: list[Binding]) -> str:
    """Writes the bindings in use and then every default, grouped by what they configure."""
    registry = plan.registry
    folders = Binding("", "train", "module_paths", registry.folders_imported_from() or (), ADDED)
    plan = Plan([*plan.used, *added, folders], registry)
    defaults = default_bindings(plan)
    bindings, default_lines = Plan([*defaults, *plan.used], registry).used, set(map(str, defaults))

    def is_default(binding: Binding) -> bool:
        implicit = f"{IMPLICIT_SCOPE}/"
        is_implicit = binding.scope.startswith(implicit) or f" = [@{implicit}" in str(binding)
        return is_implicit or str(binding) in default_lines

    paragraphs = [
        [f"{STORED_HEADER} `train --gin_file` on this file repeats it."],
        [f"import {module}" for module in registry.module_names],
        *_grouped(list(itertools.filterfalse(is_default, bindings))),
        ["# Defaults in force. The run keeps them, whatever a later version's defaults are."],
        *_grouped(list(filter(is_default, bindings))),
    ]
    return "\n\n".join("\n".join(each) for each in paragraphs if each) + "\n"


def _not_given_again(config: Config) -> list[Binding]:
    return [binding for binding in config.in_force() if SUPPLIED in leaves_of(binding.value)]


def _format_of(config: Config) -> int:
    """Returns the oldest format among the runs whose config.gin it reads, or else today's."""
    versions = [FORMAT_VERSION]
    for path in filter(is_run_config, config.files):
        with contextlib.suppress(UsageError):  # the user's own files of those names
            versions.append(RunFolder(path.parent).read_record()["format_version"])
    return min(versions)


def _migrated(config: Config) -> Config:
    """Drops and renames settings in what a run stored. A config of today's has none of them."""
    bindings = config.bindings
    for migration in since(1):
        bindings = [migration.binding(x) if x.location.is_stored else x for x in bindings]
    return dataclasses.replace(config, bindings=bindings)


def _grouped(bindings: list[Binding]) -> list[list[str]]:
    groups: dict[str, list[str]] = {"": [], "train": []}
    for binding in bindings:
        name = binding.setting.partition(".")[0] if binding.parameter else ""
        groups.setdefault(name, []).append(str(binding))
    return list(groups.values())
