"""A run's config: checked against the one that it resumes, built, and written to its folder."""

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from tf_hrl.config.building import Builder
from tf_hrl.config.statements import Binding, Config, Location
from tf_hrl.runs.defaults import implicit_filters
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.resuming import Resumption, origins, preset_names
from tf_hrl.runs.settings import TrainSettings
from tf_hrl.runs.sources import keep_copies, prefer_copies, with_absolute_sources
from tf_hrl.runs.stored_config import (
    bounds_as_bindings,
    config_text,
    plan_run,
    plan_stored,
    supplied_settings,
    write_stored,
)

_LOG = logging.getLogger(__name__)


class RunConfig:
    """What a new run is asked for, or what the run in `resumed` goes on with.

    Attributes:
        settings: The objects that the config describes. Its graph is not yet built.
    """

    def __init__(
        self,
        config: Config,
        resumed: RunFolder | None = None,
        record: Mapping[str, Any] | None = None,
    ):
        self._record = record or {}
        self.plan = with_absolute_sources(plan_run(config))
        if resumed:
            own = with_absolute_sources(plan_stored(resumed, beside=self.plan))
            resumption = Resumption(own, self.plan, self._record, preset_names(config))
            for note in resumption.check(resumed):
                _LOG.warning(note)
            self.plan, self._origins = resumption.plan(), resumption.origins()
        else:
            self._origins = origins(config, self.plan)
        prefer_copies(self.plan, resumed)
        self._builder = Builder(self.plan)
        self.settings: TrainSettings = self._builder.build(self.plan.root)

    def in_force(self) -> AbstractContextManager[None]:
        """Gives the user's code the config's bindings, and points refusals at their lines."""
        return self._builder.locating_errors()

    def text(self) -> str:
        """The resolved config, as a gin file."""
        return config_text(self.plan, [])

    def record(self) -> dict[str, Any]:
        """What `run.json` says about the config, once the graph is built."""
        estimated = [binding.target for binding in self._estimates()]
        return {**self._origins, "estimated": self._record.get("estimated", estimated)}

    def write(self, folder: RunFolder, max_steps: int | None) -> None:
        """Writes `config.gin`, and copies of the runs that it loads levels from."""
        keep_copies(self.plan, folder)
        graph = self.settings.graph_manager
        added = [*self._estimates(), *implicit_filters(graph, self._builder, self.plan.registry)]
        if max_steps != self.settings.max_steps:
            added.append(Binding("", "train", "max_steps", max_steps, Location("Model.train")))
        write_stored(folder, self.plan, added)
        if supplied := ", ".join(supplied_settings(self.plan.used)):
            _LOG.warning("config.gin cannot hold %s, so tf_hrl.load needs that again.", supplied)

    def _estimates(self) -> list[Binding]:
        return bounds_as_bindings(self.settings.graph_manager, self._builder, self.plan.registry)
