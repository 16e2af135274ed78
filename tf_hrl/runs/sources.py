"""A run keeps a copy of the runs that it took weights from, so that it outlives them."""

import dataclasses
import hashlib
import os
import shutil
from typing import NamedTuple

from tf_hrl.config.presets import own_or_shipped
from tf_hrl.config.reading import read_text
from tf_hrl.config.registry import ROOT
from tf_hrl.config.resolving import Call, Plan
from tf_hrl.config.statements import Binding
from tf_hrl.config.trust import is_foreign, is_run_config, signed
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.runs.checkpoints import Checkpoints
from tf_hrl.runs.files import write_text
from tf_hrl.runs.folder import RunFolder

_READERS = {"tf_hrl.runs.load_level": "root_dir", ROOT: "init_from"}


class Source(NamedTuple):
    """A run that a config reads weights from: an argument of a call."""

    call: Call
    parameter: str

    @property
    def binding(self) -> Binding:
        return self.call.bindings[self.parameter]

    @property
    def folder(self) -> RunFolder:
        """Where it is read from, which may be a copy."""
        return RunFolder(own_or_shipped(self.call.arguments[self.parameter]))

    def copy_in(self, folder: RunFolder) -> RunFolder:
        """Where a run keeps its copy."""
        digest = hashlib.sha256(os.fsencode(self.binding.value)).hexdigest()
        return RunFolder(folder.sources / digest[:12])


def with_absolute_sources(plan: Plan) -> Plan:
    """The plan with loaded levels' and datasets' paths made independent of the working folder."""
    absolute = [
        dataclasses.replace(source.binding, value=str(source.folder.root.resolve()))
        for source in sources(plan)
    ]
    for call in plan.calls:
        given = (
            call.arguments.get("path") if call.configurable.target is DatasetParameters else None
        )
        # Otherwise it may be a Minari id.
        if isinstance(given, str) and os.path.exists(path := os.path.expanduser(given)):
            absolute.append(dataclasses.replace(call.bindings["path"], value=os.path.abspath(path)))
    return Plan([*plan.used, *absolute], plan.registry)


def prefer_copies(plan: Plan, resumed: RunFolder | None = None) -> None:
    """Reads loaded levels from the copies of the run being resumed, or of a config.gin's run."""
    for source in sources(plan):
        written_in = source.binding.location.path
        folder = resumed or (RunFolder(written_in.parent) if written_in else None)
        if folder and (copy := source.copy_in(folder)).record.exists():
            source.call.arguments[source.parameter] = str(copy.root)


def keep_copies(plan: Plan, folder: RunFolder) -> None:
    """Copies the config and the weights of each source run, but not its checkpoints."""
    for each in sources(plan):
        source, copy = each.folder, each.copy_in(folder)
        if source.root.resolve() == copy.root.resolve():
            continue
        # Read first and written last: a resumed source gets a new config before a new version.
        record = source.record.read_text("utf-8")
        copy.checkpoints.mkdir(parents=True, exist_ok=True)
        weights = Checkpoints(source.checkpoints).latest_weights()
        shutil.copy(weights, Checkpoints(copy.checkpoints).weights_path)
        if source.sources.exists():
            shutil.copytree(source.sources, copy.sources, dirs_exist_ok=True)
        shutil.copy(source.config, copy.config)
        write_text(copy.record, record)
    # What the user has vouched for in this run stays open to them.
    for config in folder.sources.rglob("config.gin"):
        if is_run_config(config) and not is_foreign(config):
            write_text(config, signed(read_text(config)))


def sources(plan: Plan) -> list[Source]:
    """Returns the runs that `load_level` and `init_from` read."""
    readers = ((call, _READERS.get(call.configurable.selector, "")) for call in plan.calls)
    return [
        Source(call, name) for call, name in readers if isinstance(call.arguments.get(name), str)
    ]
