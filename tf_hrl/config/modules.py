"""The user's modules: importing them, and finding which names their code uses."""

import ast
import functools
import importlib
import inspect
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tf_hrl.config.statements import Config, Import, did_you_mean


class Modules:
    """Imports a config's modules, from beside its files, the working folder or `module_paths`."""

    def __init__(self, config: Config):
        self._folders = module_folders(config)
        sys.path.extend(folder for folder in self._folders if folder not in sys.path)
        importlib.invalidate_caches()
        self.imported = [_import(each, self._folders) for each in config.imports]

    def folders_imported_from(self) -> list[str]:
        """The config's own folders from which the process has imported a module so far."""
        ours = ("tf_hrl", "__main__", "__mp_main__")
        origins = {_origin(name) for name in list(sys.modules) if _package(name) not in ours}
        return [folder for folder in self._folders if folder in origins]

    def owns(self, dotted_name: str) -> bool:
        """Whether a name is from the user's own code, rather than ours or a library's."""
        return _package(dotted_name) in self._packages

    @functools.cached_property
    def names_in_code(self) -> set[str]:
        """Every name that the user's own code reads, and every piece of its strings."""
        modules = [module for name, module in list(sys.modules.items()) if self.owns(name)]
        return {name for module in modules for name in _names_in(module)}

    @functools.cached_property
    def _packages(self) -> set[str]:
        """The script, what the config imports, and what those import from the config's folders."""
        waiting = [module.__name__ for module in self.imported]
        found = {"__main__", *waiting}
        while waiting:
            values = list(vars(sys.modules[waiting.pop()]).values())
            new = {name for name in set(map(_home, values)) if _origin(name) in self._folders}
            waiting += [name for name in new - found if _package(name) != "tf_hrl"]
            found |= new
        return set(map(_package, found)) - {"tf_hrl", "gin"}


def _package(dotted_name: str) -> str:
    return dotted_name.partition(".")[0]


def _home(value: Any) -> str:
    """The module that a module's global is, or came from."""
    if issubclass(type(value), types.ModuleType):
        return vars(value).get("__name__", "")
    return value.__module__ if issubclass(type(value), type | types.FunctionType) else ""


def _origin(module_name: str) -> str | None:
    """The entry of `sys.path` from which a module was imported."""
    file = getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__")
    if not file:
        return None
    depth = module_name.count(".") + (Path(file).stem == "__init__")
    return next(map(str, Path(file).parents[depth : depth + 1]), None)


def _names_in(module: Any) -> Iterator[str]:
    try:
        tree = ast.parse(inspect.getsource(module))
    except (OSError, TypeError, SyntaxError):
        return
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                yield name
            case ast.Constant(value=str(text)) if " " not in text:  # A selector or a scope
                yield from text.replace("/", ".").split(".")


def module_folders(config: Config) -> list[str]:
    """Where a config's modules are looked for, besides Python's own path."""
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
