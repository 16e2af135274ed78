"""A run's config: checked against the one that it resumes, built, and written to its folder."""

import dataclasses
import logging
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from tf_hrl.config.building import Builder
from tf_hrl.config.resolving import Plan
from tf_hrl.config.statements import (
    Binding,
    Config,
    Import,
    Macro,
    Reference,
    Supplied,
    encloses,
    leaves_of,
    scoped,
)
from tf_hrl.config.trust import is_trusting, signed
from tf_hrl.graph.building import estimating_parts, level_name
from tf_hrl.runs.defaults import implicit_filters
from tf_hrl.runs.digests import map_digest, refuse_changes
from tf_hrl.runs.files import write_text
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.resuming import resumed_plan
from tf_hrl.runs.settings import TrainSettings
from tf_hrl.runs.sources import keep_copies, prefer_copies, sources, with_absolute_sources
from tf_hrl.runs.stored_config import (
    ADDED,
    config_text,
    digests_of,
    plan_run,
    plan_stored,
    read_stored,
)

_LOG = logging.getLogger(__name__)


class RunConfig:
    """What a new run is asked for, or what the run in `resumed` goes on with.

    Args:
        config: What the user gave.
        resumed: The folder of the run to go on with, whose settings the config must have.
        record: That run's `run.json`.
        accept_changes: Whether to go on although the run's code, files or map have changed.

    Attributes:
        settings: The objects that the config describes. Its graph is not yet built.
    """

    def __init__(
        self,
        config: Config,
        resumed: RunFolder | None = None,
        record: Mapping[str, Any] | None = None,
        accept_changes: bool = False,
    ):
        self._record, self._checked = record or {}, None if accept_changes else resumed
        self._trusted = is_trusting()
        plan = with_absolute_sources(plan_run(config))
        prefer_copies(plan)
        start = None if resumed else plan.root.arguments.get("init_from")
        self._inherited = _estimates_to_start_from(config, start) if isinstance(start, str) else []
        self.plan = Plan([*plan.used, *self._inherited], plan.registry)  # which drops unused ones
        if resumed:
            own = with_absolute_sources(plan_stored(resumed, beside=self.plan))
            self.plan = resumed_plan(own, self.plan, resumed, self._record.get("estimated", ()))
        prefer_copies(self.plan, resumed)
        self._inputs: dict[str, str] = {}
        self._check(digests_of(config, self.plan))
        self._builder = Builder(self.plan)
        self.settings: TrainSettings = self._builder.build(self.plan.root)
        self._task = self._builder.call_that_made(self.settings.graph_manager.env_params)
        self._kept = None
        if not resumed and sources(self.plan):  # They may be gone or replaced before it is saved.
            self._kept = RunFolder(tempfile.mkdtemp(prefix="tf_hrl-"))
            weakref.finalize(self, shutil.rmtree, self._kept.root, ignore_errors=True)
            keep_copies(self.plan, self._kept)

    def in_force(self) -> AbstractContextManager[None]:
        """Gives the user's code the config's bindings, and points refusals at their lines."""
        return self._builder.locating_errors()

    def check_built(self) -> None:
        """Refuses a built graph whose map is not the one that the run was trained on."""
        self._check(map_digest(self.settings.graph_manager.collector.env))

    def text(self) -> str:
        """Returns the resolved config, as a gin file."""
        return config_text(self.plan, [])

    def portable(self) -> Config:
        """Returns a config from which another process builds the same objects."""
        registry, added = self.plan.registry, []
        for call, parameter in sources(self.plan):
            values = {parameter: call.arguments[parameter]}
            if call.configurable.accepts("trust"):
                values["trust"] = self._trusted or call.arguments.get("trust", False)
            name = registry.name_of(call.configurable)
            added += [Binding(call.scope, name, *item, ADDED) for item in values.items()]
        added.append(Binding("", "train", "module_paths", registry.folders_imported_from(), ADDED))
        bindings = Plan([*self.plan.used, *added], registry).used
        return Config(
            [dataclasses.replace(each, location=ADDED) for each in bindings],
            [Import(name, ADDED) for name in registry.module_names],
        )

    def record(self) -> dict[str, Any]:
        """Returns what `run.json` says about the config, once the graph is built."""
        estimated = [binding.target for binding in (*self._estimates(), *self._inherited)]
        return {
            "estimated": list(dict.fromkeys([*self._record.get("estimated", ()), *estimated])),
            "inputs": self._record.get("inputs", {}) | self._inputs,
        }

    def write(self, folder: RunFolder, **settings: int | None) -> None:
        """Writes `config.gin` with these settings of `train`, and copies the runs that it loads."""
        if self._kept:
            prefer_copies(self.plan, self._kept)
        keep_copies(self.plan, folder)
        graph = self.settings.graph_manager
        added = [*self._estimates(), *implicit_filters(graph, self._builder, self.plan.registry)]
        for name, value in settings.items():
            if value != getattr(self.settings, name):
                added.append(Binding("", "train", name, value, ADDED))
        write_text(folder.config, signed(config_text(self.plan, added)))
        supplied = [x.target for x in self.plan.used if Supplied in map(type, leaves_of(x.value))]
        if targets := ", ".join(supplied):
            _LOG.warning("config.gin cannot hold %s, so tf_hrl.load needs that again.", targets)

    def _check(self, inputs: dict[str, str]) -> None:
        if self._checked:
            refuse_changes(self._checked, inputs)
        self._inputs |= inputs

    def _estimates(self) -> list[Binding]:
        """Returns bindings that give the environment and the levels' parts what was worked out."""
        graph: Any = self.settings.graph_manager
        made_by, name_of = self._builder.call_that_made, self.plan.registry.name_of
        levels = {level_name(i): parameters for i, parameters in enumerate(graph.agents_params)}
        spaces = {name: made_by(x) for name, x in estimating_parts(graph.agents_params).items()}
        scopes = [space.scope for name, space in spaces.items() if space and name in levels]
        bindings = []
        if (task := self._task) and task.configurable.accepts("origins"):
            chosen, owner = graph.collector.env.chosen_settings(), name_of(task.configurable)
            bindings += [Binding(task.scope, owner, key, x, ADDED) for key, x in chosen.items()]
        for name, values in graph.estimates.items():
            level, space = made_by(levels[name.partition("/")[0]]), spaces[name]
            if not (level and space and all(map(space.configurable.accepts, values))):
                continue  # Made by the user's code. The estimate is seeded, and is made again.
            scope, space_name = space.scope, name_of(space.configurable)
            # Where levels share the scope, each gets its own within it.
            if name in levels and scopes.count(scope) > 1:
                scope = scoped(scope, name)
                reference = Reference(scope, space_name, called=True)
                owner = name_of(level.configurable)
                bindings.append(Binding(level.scope, owner, "in_action_space", reference, ADDED))
            bindings += [Binding(scope, space_name, key, x, ADDED) for key, x in values.items()]
        return bindings


def _estimates_to_start_from(config: Config, root_dir: str) -> list[Binding]:
    """Returns what the run of `init_from` worked out, since its weights are in those units."""
    given = [x for x in config.in_force() if not (isinstance(x.value, str) and x.value == "auto")]
    folder = RunFolder(root_dir)
    estimated = folder.read_record().get("estimated", ())
    return [
        dataclasses.replace(each, location=ADDED)
        for each in read_stored(folder).in_force()
        if each.target in estimated
        if not any(x.setting == each.setting and encloses(x.scope, each.scope) for x in given)
        if not any(isinstance(x, Reference | Macro) for x in leaves_of(each.value))
    ]
