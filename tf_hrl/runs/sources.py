"""A run keeps a copy of what `load_level` read, so that it outlives the runs it was built from."""

import dataclasses
import hashlib
import os
import shutil

from tf_hrl.config.reading import read_text
from tf_hrl.config.resolving import Call, Plan
from tf_hrl.config.trust import is_foreign, is_run_config, signed
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.runs.checkpoints import Checkpoints
from tf_hrl.runs.files import write_text
from tf_hrl.runs.folder import RunFolder


def with_absolute_sources(plan: Plan) -> Plan:
    """The plan with loaded levels' and datasets' paths made independent of the working folder."""
    absolute = [
        dataclasses.replace(
            call.bindings["root_dir"],
            value=str(RunFolder(call.arguments["root_dir"]).root.resolve()),
        )
        for call in loads(plan)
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
    for call in loads(plan):
        written_in = call.bindings["root_dir"].location.path
        folder = resumed or (RunFolder(written_in.parent) if written_in else None)
        if folder and (copy := _copy_in(folder, call)).record.exists():
            call.arguments["root_dir"] = str(copy.root)


def keep_copies(plan: Plan, folder: RunFolder) -> None:
    """Copies the config and the weights of each source run, but not its checkpoints."""
    for call in loads(plan):
        source, copy = RunFolder(call.arguments["root_dir"]), _copy_in(folder, call)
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


def loads(plan: Plan) -> list[Call]:
    """Returns the calls of `load_level`."""
    return [
        call
        for call in plan.calls
        if call.configurable.selector == "tf_hrl.runs.load_level"
        and isinstance(call.arguments.get("root_dir"), str)
    ]


def _copy_in(folder: RunFolder, call: Call) -> RunFolder:
    written = call.bindings["root_dir"].value
    return RunFolder(folder.sources / hashlib.sha256(os.fsencode(written)).hexdigest()[:12])
