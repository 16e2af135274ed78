"""The user's modules: where they are looked for, which files they consist of, and importing."""

import ast
import contextlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from tf_hrl.config.statements import Binding, Config, Import, did_you_mean, leaves_of
from tf_hrl.config.trust import is_foreign, is_run_config, is_trusting

_LIBRARIES = {"tf_hrl", "gin", "gymnasium", "keras", "numpy", "tensorflow", "__main__"}
_LIBRARIES |= sys.stdlib_module_names
# In any other text, such as an environment's arguments, gymnasium may take `a:b` for `module:Id`.
_NEVER_AN_ID = (
    "TaskParameters.device",
    "DatasetParameters.path",
    "load_level.root_dir",
    "train.module_paths",
)


def modules_in(binding: Binding) -> list[str]:
    """Returns the modules that a binding may name as `module:Id`."""
    texts = [] if binding.setting in _NEVER_AN_ID else leaves_of(binding.value)
    return [x.partition(":")[0] for x in texts if isinstance(x, str) and ":" in x]


def named_modules(config: Config) -> list[str]:
    by_id = [name for binding in config.in_force() for name in modules_in(binding)]
    return [*(each.module for each in config.imports), *by_id]


def module_folders(config: Config) -> list[str]:
    """Returns where a config's modules are looked for, besides Python's own path.

    A signature covers only config.gin, so a run's own folder is searched only on trust.
    """
    runs = [] if is_trusting() else [x.parent for x in config.files if is_run_config(x)]
    if runs and not named_modules(config):
        return []
    own = [x for x in config.bindings if x.setting == "train.module_paths" or not x.parameter]
    recorded = Config([x for x in own if not is_foreign(x.location.path)]).value(
        "train.module_paths"
    )
    folders = [
        *(path.parent for path in config.files if path.parent not in runs),
        *(recorded if isinstance(recorded, list | tuple) else []),
        *([] if any(map(Path.cwd().is_relative_to, runs)) else [Path.cwd()]),
    ]
    return list(dict.fromkeys(map(str, folders)))


def find_sources(modules: Iterable[str], folders: list[str]) -> dict[str, Path]:
    """Finds the files of these modules and of the user's modules that they import, and runs none.

    An installed package counts only if `modules` names it, and then with its whole folder.
    """
    named = {package_of(name) for name in modules}
    sources: dict[str, Path] = {}
    waiting, seen = list(modules), set()
    while waiting:
        if (name := waiting.pop()) in seen or package_of(name) in _LIBRARIES:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        spec = _find_spec(name, folders)
        if not (spec and spec.origin and spec.has_location):
            continue
        path = Path(spec.origin)
        if {"site-packages", "dist-packages"}.isdisjoint(path.parts):
            sources[name] = path
            waiting += _imported_by(path, spec.parent or "")
        elif name in named:
            sources[name] = path.parent if spec.submodule_search_locations else path
    return sources


def package_of(dotted_name: str) -> str:
    return dotted_name.partition(".")[0]


def import_module(statement: Import, folders: Iterable[str]) -> None:
    try:
        importlib.import_module(statement.module)
    except ModuleNotFoundError as error:
        if not f"{statement.module}.".startswith(f"{error.name}."):
            problem = f"{statement.module} needs the module {error.name}. Install it."
        else:
            nearby = (path.stem for folder in folders for path in Path(folder).glob("*.py"))
            advice = "Put it beside the gin file or in the working folder, or install it."
            if is_run_config(statement.location.path) and not is_trusting():
                advice += " The run's own folder is searched only with --trust, or trust=True."
            hint = did_you_mean(statement.module, nearby, advice)
            problem = f"There is no module named {statement.module}. {hint}"
        raise statement.location.error(problem) from None


def _find_spec(name: str, folders: list[str]) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, which would import a dotted name's package."""
    package, _, own = name.rpartition(".")
    if not own.isidentifier():
        return None
    if spec := getattr(sys.modules.get(name), "__spec__", None):
        return spec
    if not package:
        found = name not in sys.modules and importlib.util.find_spec(name)
        return found or PathFinder.find_spec(name, folders)
    parent = _find_spec(package, folders)
    inside = list(parent.submodule_search_locations or ()) if parent else []
    spec = PathFinder.find_spec(own, inside)
    if spec:
        spec.name = name
    return spec


def _imported_by(path: Path, package: str) -> Iterator[str]:
    """Yields what a file may import: by statements, or through an entry point `module:Class`."""
    with contextlib.suppress(SyntaxError, ValueError, ImportError):  # Importing it will say why.
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import():
                    yield from (alias.name for alias in node.names)
                case ast.ImportFrom():
                    written = "." * node.level + (node.module or "")
                    module = importlib.util.resolve_name(written, package)
                    yield from (f"{module}.{alias.name}" for alias in node.names)
                case ast.Constant(value=str(text)) if re.fullmatch(r"[\w.]+:[\w./-]+", text):
                    yield text.partition(":")[0]
