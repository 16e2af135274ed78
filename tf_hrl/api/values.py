"""Turns the Python arguments of a `Model` into the bindings of a config."""

import copy
import dataclasses
import itertools
import logging
import os
import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf_hrl.api.instances import EnvironmentInstance, as_env
from tf_hrl.api.isolation import Isolation
from tf_hrl.config.preset_headers import read_presets
from tf_hrl.config.presets import presets
from tf_hrl.config.reading import read_config, replace_environment
from tf_hrl.config.registry import Registry
from tf_hrl.config.statements import (
    Binding,
    Config,
    Import,
    Location,
    Macro,
    Reference,
    Supplied,
    map_leaves,
)
from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.process import use_threads
from tf_hrl.datasets import minari_api
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.runs.defaults import as_gin_value
from tf_hrl.runs.folder import RunFolder
from tf_hrl.xla.cache import keep_programs

_LOG = logging.getLogger(__name__)
_NAME = r"[^\W\d]\w*"
_TARGET = re.compile(rf"(?:{_NAME}/)*{_NAME}(?:\.{_NAME})*")
_REFERENCE = re.compile(rf"@({_TARGET.pattern})(\(\))?")
_ENV = "EnvironmentParameters.env"


def base_config(source: Any) -> Config:
    """The config of a preset, a gin file, a list of those, or a graph manager."""
    if isinstance(source, GraphManager):
        value = Supplied(_unshared(source))
        return Config([Binding("", "train", "graph_manager", value, Location("Model's config"))])
    files = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(each, str | os.PathLike) for each in files):
        raise UsageError(
            "config must be a preset's name, the path of a gin file, a list of those or a graph "
            f"manager, not {source!r:.100}."
        )
    for name in files:
        if name not in presets() and RunFolder(name).record.is_file():
            raise UsageError(f"{name} is a run's folder. Open it with tf_hrl.load.")
    return read_config(files)


def with_dataset(config: Config, env: Any, settings: Any, dataset: Any) -> Any:
    """`settings` and a dataset's. A Minari object brings its environment, unless one was chosen."""
    if dataset is None or not isinstance(settings, Mapping | None):
        return settings
    settings = dict(settings or {})
    if not minari_api.is_minari_object(dataset):
        return settings | {"DatasetParameters.path": dataset}
    general = [x.path.resolve() for x in read_presets().values() if x.is_general]
    files = [x.location.path for x in config.in_force() if x.setting == _ENV]
    if env is None and _ENV not in settings and all(x and x.resolve() in general for x in files):
        settings = minari_api.environment_settings(dataset) | settings
    return settings | minari_api.episode_settings(dataset)


def apply_arguments(config: Config, env: Any, seed: Any, settings: Any) -> Config:
    """Binds `settings` in `config`, and over them `env` and `seed`."""
    if not isinstance(settings, Mapping | None):
        raise UsageError(
            f'settings must be a dict such as {{"TD3Agent.discount": 0.9}}, not {settings!r:.100}.'
        )
    settings = dict(settings or {})
    # Threads are the whole process's, so only on request, and before a module starts TensorFlow.
    threads = (
        check_count("train.threads", settings["train.threads"])
        if "train.threads" in settings
        else 0
    )
    keep_programs(threads or os.environ.get("TF_NUM_INTRAOP_THREADS"))
    if threads:
        use_threads(threads)
    with Isolation(config).entered():
        _bind_arguments(config, env, seed, settings)
    return config


def _bind_arguments(config: Config, env: Any, seed: Any, settings: dict[str, Any]) -> None:
    writer = _Writer(config)
    in_settings = settings.pop(_ENV, None)
    for key, value in settings.items():
        writer.bind(key, value)
    if (env := in_settings if env is None else env) is not None:
        _apply_env(config, writer, as_env(env), settings)
    if seed is not None or config.value("train.seed") is None:
        config.override(
            "train.seed", writer.write(0 if seed is None else seed, "seed"), f"seed={seed!r}"
        )
    writer.note_script_folder()


def _apply_env(config: Config, writer: "_Writer", env: Any, settings: dict[str, Any]) -> None:
    if isinstance(config.value("train.graph_manager"), Supplied):
        raise UsageError("A graph manager has its own env_params. Set env there, and not here.")
    origin = f"env={env!r}"
    if dropped := replace_environment(config, writer.write(env, "env"), origin):
        _LOG.warning(f"env leaves out what the preset sets for its own task: {', '.join(dropped)}.")
    if isinstance(env, EnvironmentInstance):
        for name, value in env.parameters.items():
            setting = f"EnvironmentParameters.{name}"
            if settings.get(setting, value) != value:
                raise UsageError(
                    f"env is one environment that is already made, so {setting} cannot be "
                    f"{settings[setting]!r}. Give a function that makes a new one on each call."
                )
            if name == "num_envs" and config.value(setting, 1) != 1:
                _LOG.warning(
                    f"env is an instance, so training has one environment in place of the config's "
                    f"{config.value(setting)}. A function that makes one would allow more."
                )
            config.override(setting, value, origin)


class _Writer:
    """Writes each value as a gin file would if it can, and otherwise marks it as `Supplied`."""

    def __init__(self, config: Config):
        self._config, self._registry = config, Registry(config)
        self._has_imported = False

    def bind(self, key: Any, value: Any) -> None:
        if not (isinstance(key, str) and _TARGET.fullmatch(key)):
            raise UsageError(
                f'A key of settings is the left side of a binding, such as "TD3Agent.discount" or '
                f'"level_0/TD3Agent.discount", not {key!r}.'
            )
        scope, _, name = key.rpartition("/")
        name, _, parameter = name.rpartition(".") if "." in name else (name, "", "")
        written = self.write(_with_references(value), key)
        self._config.bindings.append(Binding(scope, name, parameter, written, _location(key)))

    def write(self, value: Any, key: str) -> Any:
        if isinstance(value, np.ndarray | os.PathLike):  # as a gin file would give them
            value = value.tolist() if isinstance(value, np.ndarray) else os.fspath(value)
        scopes = (re.sub(r"\W", "_", f"{key}_{number}") for number in itertools.count())
        return map_leaves(lambda leaf: self._write_leaf(leaf, next(scopes), key), value)

    def note_script_folder(self) -> None:
        """Lets a run find the modules beside the script when it is opened from elsewhere."""
        folders = self._config.value("train.module_paths", ())
        if self._has_imported and isinstance(folders, list | tuple):
            folders = [*folders, str(Path(sys.path[0]).resolve())]
            self._config.override("train.module_paths", folders, "the script's folder")

    def _write_leaf(self, leaf: Any, scope: str, key: str) -> Any:
        if isinstance(leaf, np.generic):
            leaf = leaf.item()
        if isinstance(leaf, Reference):
            return leaf
        if isinstance(leaf, GraphManager):
            return Supplied(_unshared(leaf))
        if found := as_gin_value(leaf, scope, self._registry):
            written, inner = found
            self._config.bindings += [
                dataclasses.replace(x, location=_location(key)) for x in inner
            ]
            return written
        registered, name = self._registry.registered_as(leaf), _importable_name(leaf)
        if name:
            self._config.imports.append(Import(leaf.__module__, _location(key)))
            self._has_imported = True
        if registered:
            return Reference("", self._registry.name_of(registered), called=False)
        return Macro(name) if name else Supplied(leaf)


def _with_references(value: Any) -> Any:
    """Reads "@Name" and "@Name()" as gin does, alone or in a list. Text in a dict stays text."""
    if type(value) in (list, tuple):
        return type(value)(map(_with_references, value))
    if isinstance(value, str) and (match := _REFERENCE.fullmatch(value)):
        scope, _, name = match[1].rpartition("/")
        return Reference(scope, name, called=bool(match[2]))
    return value


def _importable_name(value: Any) -> str | None:
    """`module.name`, if importing that in another process gives this function or class."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str)) or module == "__main__":
        return None
    home = sys.modules.get(module)
    is_there = getattr(home, "__spec__", None) and getattr(home, name, None) is value
    return f"{module}.{name}" if is_there and _TARGET.fullmatch(module) else None


def _unshared(graph: GraphManager) -> GraphManager:
    """A copy to build, so that two models can be given one manager."""
    graph = copy.copy(graph)
    graph.seconds = defaultdict(float)
    return graph


def _location(key: str) -> Location:
    return Location(f"settings[{key!r}]")
