"""Decides whether a command may resume a run. The run's own config then stays in force."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tf_hrl.config import presets
from tf_hrl.config.building import Builder
from tf_hrl.config.calls import Call
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import Plan
from tf_hrl.config.statements import Binding, Config, Macro, to_gin
from tf_hrl.core.errors import UsageError
from tf_hrl.core.steps import StepUnit
from tf_hrl.runs.defaults import as_bindings, leaves_of
from tf_hrl.runs.differences import MAY_CHANGE, Difference, differences, is_same
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.migrations import old_settings

_KEPT_UNLESS_GIVEN = ("train.threads", "DatasetParameters.path")


def origins(config: Config, plan: Plan) -> dict[str, list[str]]:
    """For a new run's record: the presets that it began from, and what the user set over them."""
    own = [binding.target for binding in plan.used if not _is_presets(binding, plan)]
    return {"presets": preset_names(config), "own_settings": own}


def preset_names(config: Config) -> list[str]:
    """The presets that the user named, without those that they include, which may change."""
    paths = [path for path in config.files if path.is_relative_to(presets.presets_dir())]
    included = {inner for path in paths for inner in read_config([path]).files[1:]}
    return [path.stem for path in paths if path not in included]


@dataclasses.dataclass(frozen=True)
class Resumption:
    """A run's stored plan beside a command's, which read the presets in `preset_names`."""

    stored: Plan
    wanted: Plan
    record: Mapping[str, Any]
    preset_names: list[str] | None = None

    def check(self, folder: RunFolder) -> list[str]:
        """Refuses a setting that the user has changed. Returns notes on the others."""
        refused: list[Difference] = []
        retuned: list[Difference] = []
        left_out = []
        for each in differences(self.stored, self.wanted):
            is_estimate = each.stored and each.stored.target in self.record.get("estimated", ())
            if is_estimate and each.now is None:
                continue
            # The number of processes cannot be taken over: they have started.
            if each.wanted is None and each.target != "train.workers":
                left_out.append(each)
            else:
                (retuned if self._is_retuned(each) else refused).append(each)
        if refused:
            lines = [f"The config does not fit the checkpoint in {folder.root}:"]
            lines += [f"  {each}" for each in refused]
            lines.append(
                "Undo the change to resume that run, or give another --root_dir for a new one."
            )
            raise UsageError("\n".join(lines))
        retuned += [each for each in self._changes() if self._is_retuned(each)]
        return _notes(retuned, [each for each in left_out if not _keeps_behaviour(each)])

    def plan(self) -> Plan:
        """The run's plan, with the command's values for the settings that may change."""
        changes = [each for each in self._changes() if not self._is_retuned(each)]
        replaced = {each.stored.setting for each in changes if each.stored}
        bindings = [each for each in self.stored.used if each.setting not in replaced]
        for change in changes:
            if change.wanted:
                bindings += self._restated(change.wanted, change.now)
        return Plan(bindings, self.stored.registry)

    def origins(self) -> dict[str, list[str]]:
        """For the run's record: what the user has set, now that this command has had its say."""
        now = [x.wanted.setting for x in self._changes() if x.wanted and not self._is_retuned(x)]
        return {"own_settings": list(dict.fromkeys([*self.record.get("own_settings", ()), *now]))}

    def _changes(self) -> list[Difference]:
        """The settings of `MAY_CHANGE` that do. Threads and folders stay unless they are given."""
        changes = []
        for setting in MAY_CHANGE:
            (then, stored), (now, wanted) = (_bound(x, setting) for x in (self.stored, self.wanted))
            stays = wanted is None and (stored is None or setting in _KEPT_UNLESS_GIVEN)
            is_equal = stored and wanted and is_same(then, now)
            if not (stays or is_equal or setting == "train.module_paths"):
                changes.append(Difference(then, now, stored, wanted))
        return changes

    def _restated(self, binding: Binding, value: Any) -> list[Binding]:
        """Bindings for the value that depend on none of the command's macros or other bindings."""
        registry = self.stored.registry
        if not isinstance(value, Call | StepUnit):
            return [dataclasses.replace(binding, scope="", value=value)]
        made = Builder(self.wanted).build(value)
        owner = self.wanted.registry.find(binding.name, binding.location)
        return as_bindings(owner, binding.parameter, made, registry, "resumed")

    def _is_retuned(self, difference: Difference) -> bool:
        """Whether it arises only because the run's preset has changed since the run began."""
        stored, wanted = difference.stored, difference.wanted
        if wanted is None or not _is_presets(wanted, self.wanted):
            return False
        if "presets" not in self.record:  # Format 1 did not say: take any with this task and parts.
            is_tuning = wanted.setting not in ("EnvironmentParameters.env", *MAY_CHANGE)
            return is_tuning and not difference.changes_parts
        # A preset's new binding in a narrower scope may outrank one that the user still gives.
        is_comparable = stored is not None and len(stored.scope) >= len(wanted.scope)
        was_own = is_comparable and stored and stored.target in self.record["own_settings"]
        return not was_own and self.preset_names == self.record["presets"]


def _bound(plan: Plan, setting: str) -> tuple[Any, Binding | None]:
    name, _, parameter = setting.partition(".")
    for call in plan.calls:
        if call.configurable.name == name and parameter in call.bindings:
            return call.arguments[parameter], call.bindings[parameter]
    return None, None


def _is_presets(binding: Binding, plan: Plan) -> bool:
    """Whether a preset wrote the binding, and every macro that it uses."""
    leaves = leaves_of(binding.value)
    macros = [each for each in plan.used if not each.parameter and Macro(each.target) in leaves]
    path = binding.location.path
    in_preset = path is not None and path.is_relative_to(presets.presets_dir())
    return in_preset and all(_is_presets(macro, plan) for macro in macros)


def _keeps_behaviour(difference: Difference) -> bool:
    """Whether a migration made the binding."""
    return difference.target in ("train.behaviour_version", *old_settings(1))


def _notes(retuned: list[Difference], left_out: list[Difference]) -> list[str]:
    notes = []
    if retuned:
        targets = ", ".join(dict.fromkeys(each.target for each in retuned))
        notes.append(
            f"The preset has changed since the run began ({targets}). The run keeps the values in "
            "its own config.gin."
        )
    if left_out:
        kept = "; ".join(f"{each.target} = {to_gin(each.then)}" for each in left_out)
        notes.append(f"The run keeps what this command leaves unset: {kept}.")
    return notes
