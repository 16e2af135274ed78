"""The names that a gin file can use: the built-in ones, and those of the user's modules."""

import dataclasses
import functools
import importlib
import inspect
import sys
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import gin.config
from gin.selector_map import SelectorMap

from tf_hrl.config.statements import Config, Import, Location, did_you_mean

_PUBLIC_MODULES = ("cond_fn", "envs", "filters", "agents", "hierarchy", "graph")
_OTHER_BUILT_INS = {
    "tf_hrl.tf_util.FCNet": "tf_hrl.tf_util.FCNet",
    "tf_hrl.runs.load_level": "tf_hrl.runs.loading.load_level",
    "tf_hrl.runs.train": "tf_hrl.runs.settings.TrainSettings",
}
_Parameter = inspect.Parameter


@dataclasses.dataclass(frozen=True)
class Configurable:
    """A class or a function, under its full dotted name."""

    selector: str
    target: Callable[..., Any] = dataclasses.field(compare=False)

    @property
    def name(self) -> str:
        return self.selector.rpartition(".")[2]

    @functools.cached_property
    def _signature(self) -> tuple[dict[str, _Parameter], bool]:
        functions = [self.target]
        if inspect.isclass(self.target):
            bases = self.target.__mro__[:-1]
            functions = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)]
        found: dict[str, _Parameter] = {}
        for depth, function in enumerate(functions):
            listed = list(inspect.signature(function).parameters.values())
            for each in listed[inspect.isclass(self.target) :]:
                if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                    # A subclass may well supply what its base requires.
                    default = None if depth and each.default is each.empty else each.default
                    annotation = _evaluate(each.annotation, function)
                    found.setdefault(
                        each.name, each.replace(annotation=annotation, default=default)
                    )
            if all(each.kind is not each.VAR_KEYWORD for each in listed):
                return found, False
        return found, len(functions) == 1

    @property
    def parameters(self) -> dict[str, _Parameter]:
        """Its named parameters, with those that `**kwargs` hands on to a base class."""
        return self._signature[0]

    def accepts(self, parameter: str) -> bool:
        named, takes_any_keyword = self._signature
        return takes_any_keyword or parameter in named


def _evaluate(annotation: Any, function: Callable[..., Any]) -> Any:
    """An annotation as a type, one at a time, so that one which cannot be read spoils no other."""
    if annotation is _Parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    try:
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        return typing.get_type_hints(holder, namespace, {})["value"]
    except (NameError, TypeError, AttributeError, SyntaxError):
        return Any


@functools.cache
def built_ins() -> tuple[Configurable, ...]:
    found: dict[Any, str] = {}
    for module in (importlib.import_module(f"tf_hrl.{name}") for name in _PUBLIC_MODULES):
        for name in module.__all__:
            if callable(target := getattr(module, name)):
                found.setdefault(target, f"{module.__name__}.{name}")
    for selector, path in _OTHER_BUILT_INS.items():
        module_name, _, name = path.rpartition(".")
        found.setdefault(getattr(importlib.import_module(module_name), name), selector)
    return tuple(Configurable(selector, target) for target, selector in found.items())


class Registry:
    """Imports a config's modules, then looks names up as gin does: by any dotted suffix."""

    def __init__(self, config: Config):
        self._names = SelectorMap()
        for configurable in built_ins():
            self._names[configurable.selector] = configurable
        self._folders = _module_folders(config)
        sys.path.extend(folder for folder in self._folders if folder not in sys.path)
        importlib.invalidate_caches()
        self._modules = [_import(each, self._folders) for each in config.imports]
        for selector, entry in gin.config._REGISTRY.items():
            if not selector.startswith("gin."):
                self._names[selector] = Configurable(selector, entry.wrapped)

    @property
    def module_names(self) -> list[str]:
        return list(dict.fromkeys(module.__name__ for module in self._modules))

    def find(self, name: str, location: Location) -> Configurable:
        matches = self._names.get_all_matches(name)
        if len(matches) > 1:  # Another config in this process may have brought the same name.
            matches = list(filter(self._is_imported, matches)) or matches
        if len(matches) > 1:
            choices = " or ".join(sorted(match.selector for match in matches))
            raise location.error(f"{name} is ambiguous. Write {choices}.")
        if not matches:
            raise location.error(f"There is no configurable named {name}. {self._hint(name)}")
        return matches[0]

    def constants(self, name: str) -> list[Any]:
        """The values that `gin.constant` gave a name."""
        return [v for v in gin.config._CONSTANTS.get_all_matches(name) if v is not gin.REQUIRED]

    def folders_imported_from(self) -> list[str]:
        """The config's own folders from which the process has imported a module so far."""
        origins: set[str] = set()
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if file and name.partition(".")[0] not in ("tf_hrl", "__main__", "__mp_main__"):
                depth = name.count(".") + (Path(file).stem == "__init__")
                origins.update(map(str, Path(file).parents[depth : depth + 1]))
        return [folder for folder in self._folders if folder in origins]

    def _is_imported(self, configurable: Configurable) -> bool:
        """Whether it is built in, or from a package that this config imports."""
        packages = {"tf_hrl", *(each.__name__.partition(".")[0] for each in self._modules)}
        return configurable.selector.partition(".")[0] in packages

    def _hint(self, name: str) -> str:
        short_name = name.rpartition(".")[2]
        for module in self._modules:
            if hasattr(module, short_name):
                return f"Decorate it with @gin.configurable in {module.__name__}."
        return did_you_mean(
            short_name,
            (each.name for _, each in self._names.items() if self._is_imported(each)),
            "If it is your own, decorate it with @gin.configurable and import its module here.",
        )


def _module_folders(config: Config) -> list[str]:
    recorded = config.value("train.module_paths", [])
    folders = [*(path.parent for path in config.files), Path.cwd()]
    folders += recorded if isinstance(recorded, list | tuple) else []
    return list(dict.fromkeys(map(str, folders)))


def _import(statement: Import, folders: Iterable[str]) -> Any:
    try:
        return importlib.import_module(statement.module)
    except ModuleNotFoundError as error:
        if not f"{statement.module}.".startswith(f"{error.name}."):
            problem = f"{statement.module} needs the module {error.name}. Install it."
        else:
            nearby = (path.stem for folder in folders for path in Path(folder).glob("*.py"))
            advice = "Put it beside the gin file or in the working folder, or install it."
            hint = did_you_mean(statement.module, nearby, advice)
            problem = f"There is no module named {statement.module}. {hint}"
        raise statement.location.error(problem) from None
