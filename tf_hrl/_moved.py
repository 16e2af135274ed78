"""Keeps the import paths of earlier releases working. Our own code uses none of them."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

# Old module to new, without `tf_hrl.`. A package's entry covers the modules in it.
MODULES = {
    "core.cluster": "parallel.cluster",
    "core.tally": "core.running_means",
    "envs.episodes": "envs.host.episodes",
    "envs.host_batch": "envs.host.batch",
    "envs.parcel": "envs.host.bundle",
    "envs.python_calls": "xla.callbacks",
    "envs.simulators": "envs.host.simulators",
    "envs.xla_ffi": "xla.ffi",
    "graph.collector": "training.collector",
    "graph.device": "training.device",
    "graph.evaluation": "training.evaluation",
    "graph.figures": "training.metrics",
    "graph.loop": "training.loop",
    "graph.loopback": "parallel.loopback",
    "graph.meeting": "parallel.sync",
    "graph.parameters": "training.parameters",
    "graph.players": "training.players",
    "graph.scheduling": "xla.scheduling",
    "graph.snapshot": "training.snapshot",
    "graph.team": "parallel.collector",
    "graph.workers": "parallel.workers",
    "hierarchy.correction": "hierarchy.relabellers.correction",
    "hierarchy.explorer": "training.explorer",
    "hierarchy.hindsight": "hierarchy.relabellers.hindsight",
    "hierarchy.recorder": "training.recorder",
    "hierarchy.relabeller": "hierarchy.relabellers.base",
    "hierarchy.trainer": "training.trainer",
    "networks.fusion": "xla.fusion",
    "networks.product": "xla.product",
    "runs.config": "config",
    "runs.judging": "serving.evaluation",
    "runs.launcher": "parallel.launcher",
    "runs.playback": "report.playback",
    "runs.preset_headers": "config.preset_headers",
    "runs.process": "core.process",
    "runs.progress": "api.progress",
    "runs.report": "report",
    "runs.signals": "core.signals",
    "runs.sweep": "sweep",
    "runs.tables": "report.tables",
    "runs.teamwork": "api.distributed",
    "runs.training": "api.training",
    "runs.video": "report.video",
}

# For each old module, its old names to their new ones.
NAMES = {
    "core.tally": {"Tally": "RunningMeans"},
    "envs.episodes": {"Episodes": "EpisodeRunner"},
    "envs.parcel": {"Parcel": "ArrayBundle"},
    "graph.figures": {
        "Figures": "Metrics",
        "bound_figures": "bound_metrics",
        "episode_figures": "episode_metrics",
        "goal_figures": "goal_metrics",
    },
    "graph.meeting": {"Pool": "Reduction", "meet": "synchronize"},
    "graph.team": {"TeamCollector": "ParallelCollector"},
    "hierarchy.relabeller": {"Draw": "SampleContext"},
    "networks.fusion": {"unfused": "optimization_barrier"},
}

_ROOT = "tf_hrl."


def new_path(name: str) -> str | None:
    """Where the module with this full name is now, or None if it has not moved."""
    for old, new in MODULES.items():
        if f"{name}.".startswith(f"{_ROOT}{old}."):
            return name.replace(_ROOT + old, _ROOT + new, 1)
    return None


class MovedModuleFinder:
    """Answers the import of an old path with the very module of the new one."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if new_path(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        module = importlib.import_module(new_path(name) or name)
        for old, new in NAMES.get(name.removeprefix(_ROOT), {}).items():
            setattr(module, old, getattr(module, new))
        sys.modules[name] = module  # An import returns whatever stands here afterwards.


def moved_submodules(package: str) -> Callable[[str], ModuleType]:
    """A `__getattr__` for a package that lost modules, so that `package.module` still works."""

    def find(name: str) -> ModuleType:
        if new_path(f"{package}.{name}") is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return find
