"""Keeps the import paths of earlier releases working. Our own code uses none of them."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

# Old module to new, without `tf_hrl.`. A package's entry covers the modules in it.
MODULES = {}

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
