"""Digests of what decides a run's result: its settings, the user's code and the files they name.

Nothing here loads TensorFlow or runs the user's code.
"""

import ast
import contextlib
import dataclasses
import functools
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf_hrl.config.modules import find_sources, module_folders, named_modules, package_of
from tf_hrl.config.presets import own_or_shipped
from tf_hrl.config.reading import read_config
from tf_hrl.config.statements import Config, leaves_of
from tf_hrl.core.errors import UsageError
from tf_hrl.runs.folder import RunFolder

LENGTH = (
    "train.max_steps",
    "ScheduleParameters.improve_steps",
    "TaskParameters.apply_stop_condition",
)
# These say where a run trains and what it shows, and not what it learns.
INCIDENTAL = (
    "train.threads",
    "train.report",
    "train.module_paths",
    "load_level.trust",
    "TaskParameters.device",
    "TaskParameters.eager",
    "EnvironmentParameters.processes",
    "EnvironmentParameters.process_timeout",
    "DatasetParameters.check_environment",
    "VisualizationParameters.tensorboard",
    "VisualizationParameters.dump_gifs",
    "VisualizationParameters.dump_mp4",
    "VisualizationParameters.landmarks",
)
_OUTPUT = re.compile(r"(^|_)(log|logs|out|output|save|record|video|monitor)(file|path|_|$)")


def overrides_digest(config: Config) -> str:
    """Digests what the user set over the first file, for a folder's name. Nothing gives ''.

    The name shows the environment and the seed, and a longer run goes on in the same folder.
    """
    first = read_config(config.files[:1]).files
    ignored = (*LENGTH, *INCIDENTAL, "train.seed", "EnvironmentParameters.env")
    own = [
        x for x in config.in_force() if x.location.path not in first and x.setting not in ignored
    ]
    return _digest(sorted(map(str, own)))[:8] if own else ""


def config_digest(config: Config) -> str:
    """Digests all that decides what a config learns, apart from its seed."""
    settings = [x for x in config.in_force() if x.setting not in (*INCIDENTAL, "train.seed")]
    runs = _source_runs(config)
    minari = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets"))
    data = [
        path for x in _texts(config, "DatasetParameters.path") for path in (Path(x), minari / x)
    ]
    contents = [_file_digest(path.expanduser()) for path in data] + source_digests(config)
    return _digest([sorted(map(str, settings)), input_digests(config, runs), contents])


def source_digests(config: Config) -> list[str]:
    """Digests the configs and the weights of the runs that a config takes weights from."""
    files = ((x.config, x.checkpoints / "weights.npz") for x in _source_runs(config))
    return [_file_digest(path.expanduser()) for pair in files for path in pair]


def _source_runs(config: Config) -> list[RunFolder]:
    roots = (x for name in ("load_level.root_dir", "train.init_from") for x in _texts(config, name))
    return [RunFolder(own_or_shipped(root)) for root in roots]


def input_digests(
    config: Config, runs: Iterable[RunFolder] = (), objects: Mapping[str, Any] | None = None
) -> dict[str, str]:
    """Digests the user's code and the files that settings name, each under a name for messages.

    Args:
        config: Gives the modules and the files. A dataset is left to the checkpoint's own check.
        runs: Those that levels are loaded from.
        objects: Python values that the run uses, by their settings.
    """
    code = _Code()
    for setting, value in (objects or {}).items():
        code.found[f"the {type(value).__name__} given as {setting}"] = _digest(code.describe(value))
    code.add_registered(config.value("EnvironmentParameters.env"))
    configs = [config, *(read_config([run.config]) for run in runs if run.config.is_file())]
    modules = [name for each in configs for name in named_modules(each)]
    folders = [folder for each in configs for folder in module_folders(each)]
    sources = find_sources([*modules, *code.modules], folders)
    found = code.found | {f"the module {name}": _code_digest(x) for name, x in sources.items()}
    for binding in config.in_force():
        if binding.setting != "DatasetParameters.path":
            for text in _read_files(binding.parameter, binding.value):
                found[f"the file {text}"] = _file_digest(Path(text).expanduser())
    return dict(sorted(found.items()))


def map_digest(env: Any) -> dict[str, str]:
    """Digests the map of a batch of environments, however its task came by it."""
    return {"the map": _digest(env.map_rows)} if env.map_rows else {}


def refuse_changes(folder: RunFolder, now: Mapping[str, str]) -> None:
    """Refuses inputs whose digests differ from those that the run recorded."""
    then = folder.read_record().get("inputs", {})
    if changed := [name for name, digest in now.items() if then.get(name, digest) != digest]:
        raise UsageError(
            f"Since the run in {folder.root} was trained, {' and '.join(changed)} changed. Undo "
            "that, or train a new run in another root_dir. If the change does not matter, pass "
            "--accept_changes, or accept_changes=True in Python."
        )


class _Code:
    """Collects the code behind Python values: importable modules, and a script's own definitions.

    A script is not taken whole, because one script trains a run and another opens it.
    """

    def __init__(self) -> None:
        self.found: dict[str, str] = {}
        self.modules: list[str] = []
        self._seen: list[Any] = []

    def add_registered(self, env: Any) -> None:
        """Adds the class that a script has registered under an environment's id."""
        registry = getattr(sys.modules.get("gymnasium"), "registry", {})
        if isinstance(env, str) and env in registry:
            if isinstance(entry := registry[env].entry_point, str):
                self.modules.append(entry.partition(":")[0])
            self.describe(entry)

    def describe(self, value: Any) -> Any:
        """Returns a value as plain data. Of an object with a state, only what made it counts."""
        if _is_constant(value):
            return value
        if isinstance(value, dict):
            return {
                str(key): self.describe(item)
                for key, item in sorted(value.items(), key=lambda x: str(x[0]))
            }
        if isinstance(value, list | tuple):
            return list(map(self.describe, value))
        if isinstance(value, functools.partial):
            return self.describe([value.func, value.args, value.keywords])
        if inspect.ismethod(value):
            return self.describe([value.__func__, value.__self__])
        if inspect.isfunction(value) or inspect.isclass(value):
            return self._add(inspect.unwrap(value))
        if isinstance(value, np.ndarray):
            return _digest(value.tolist())
        kind, parts = type(value), getattr(value, "__dict__", {})
        if any(value is each for each in self._seen):
            return kind.__name__
        self._seen.append(value)
        is_ours = package_of(kind.__module__) == "tf_hrl"
        # Our parameters and the parts that they list are templates, which training does not change.
        is_template = kind.__name__.endswith(("Parameters", "Controller")) and is_ours
        is_template |= ".hierarchy." in kind.__module__
        wanted = r"[^_].*" if is_template else r".*env|_arguments|.*_params"
        fixed = {name: item for name, item in parts.items() if re.fullmatch(wanted, name)}
        if spec := parts.get("spec"):  # what gymnasium.make was given
            fixed["spec"] = [
                getattr(spec, "id", ""),
                getattr(spec, "kwargs", {}) | {"render_mode": 0},
            ]
        return [self._add(kind), self.describe(fixed)]

    def _add(self, code: Any) -> Any:
        name, module = code.__qualname__, code.__module__ or ""
        if module != "__main__" and "<" not in name:
            self.modules.append(module)
        elif package_of(module) != "tf_hrl" and not any(code is x for x in self._seen):
            self._seen.append(code)
            parts = self._parts(code)
            if code.__name__ == "<lambda>":  # It has no name to be known by.
                return [x for x in code.__code__.co_consts if _is_constant(x)]
            self.found[f"{name} (under Python 3.{sys.version_info.minor})"] = _digest(parts)
        return code.__name__

    def _parts(self, code: Any) -> Any:
        """Returns what a class or a function consists of, and adds the code that it uses."""
        if inspect.isclass(code):
            members = {
                name: getattr(item, "__func__", getattr(item, "fget", item))
                for name, item in vars(code).items()
                if name != "__doc__" and not name.endswith(("module__", "lineno__"))
            }
            methods = [self._parts(x) for x in members.values() if inspect.isfunction(x)]
            constants = {name: x for name, x in members.items() if _is_constant(x)}
            return [self.describe(code.__bases__), methods, constants]
        code = inspect.unwrap(code)
        blocks = [code.__code__]
        for block in blocks:
            blocks += filter(inspect.iscode, block.co_consts)
        used = {x: code.__globals__.get(x) for block in blocks for x in block.co_names}
        with contextlib.suppress(ValueError):  # a cell that is still empty
            cells = (cell.cell_contents for cell in code.__closure__ or ())
            used |= dict(zip(code.__code__.co_freevars, cells, strict=True))
        self.modules += [x.__name__ for x in used.values() if inspect.ismodule(x)]
        return [
            [(x.co_code, x.co_names, list(filter(_is_constant, x.co_consts))) for x in blocks],
            self.describe([code.__defaults__, code.__kwdefaults__]),
            {
                name: self.describe(x)
                for name, x in used.items()
                if _is_constant(x) or inspect.isfunction(x) or inspect.isclass(x)
            },
        ]


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | str | bytes | None)


def _read_files(name: str, value: Any) -> list[str]:
    """Returns the texts that name a file, unless their setting says that it is written to."""
    if _OUTPUT.search(name):
        return []
    if isinstance(value, dict):
        return [text for key, item in value.items() for text in _read_files(str(key), item)]
    texts = [x for x in leaves_of(value) if isinstance(x, str) and re.search(r"[./\\]", x)]
    return [text for text in texts if os.path.isfile(os.path.expanduser(text))]


def _texts(config: Config, setting: str) -> list[str]:
    """Returns a setting's values in all its scopes, with macros replaced."""
    macros = [x for x in config.bindings if not x.parameter]
    bindings = [x for x in config.in_force() if x.setting == setting]
    values = [dataclasses.replace(config, bindings=[*macros, x]).value(setting) for x in bindings]
    return [value for value in values if isinstance(value, str)]


def _code_digest(path: Path) -> str:
    """Comments, blank lines and line ends make no difference."""
    with contextlib.suppress(SyntaxError, ValueError, OSError):
        return _digest(ast.unparse(ast.parse(path.read_bytes())))
    return _file_digest(path, "*.py")


def _file_digest(path: Path, inside: str = "*") -> str:
    if path.is_dir():
        return _digest([_file_digest(x) for x in sorted(path.rglob(inside)) if x.is_file()])
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
