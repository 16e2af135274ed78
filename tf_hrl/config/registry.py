"""The names that a gin file can use: the built-in ones, and those of the user's modules."""

import dataclasses
import functools
import importlib
import inspect
import sys
import typing
from collections.abc import Callable, Sequence
from typing import Any

import gin.config
from gin.selector_map import SelectorMap

from tf_hrl.config.messages import no_such_configurable
from tf_hrl.config.modules import Modules
from tf_hrl.config.presets import presets_dir
from tf_hrl.config.statements import Binding, Config, Location, Reference, map_leaves

ROOT = "tf_hrl.runs.train"
SINGLETON = "gin.singleton"
PUBLIC_MODULES = ("cond_fn", "envs", "filters", "agents", "hierarchy", "graph")
OTHER_BUILT_INS = {
    "tf_hrl.tf_util.FCNet": "tf_hrl.tf_util.FCNet",
    "tf_hrl.networks.Keypoints": "tf_hrl.networks.keypoints.Keypoints",
    "tf_hrl.runs.load_level": "tf_hrl.runs.loading.load_level",
    ROOT: "tf_hrl.runs.settings.TrainSettings",
    **{
        f"tf_hrl.schedules.{name}Decay": f"keras.optimizers.schedules.{name}Decay"
        for name in ("Polynomial", "Exponential", "Cosine", "PiecewiseConstant")
    },
}
_Parameter = inspect.Parameter


@dataclasses.dataclass(frozen=True)
class Configurable:
    """A class or a function, under its full dotted name."""

    selector: str
    target: Callable[..., Any] = dataclasses.field(compare=False)
    allowlist: Sequence[str] | None = dataclasses.field(default=None, compare=False)
    denylist: Sequence[str] | None = dataclasses.field(default=None, compare=False)

    @property
    def name(self) -> str:
        return self.selector.rpartition(".")[2]

    @property
    def is_built_in(self) -> bool:
        return self.selector.startswith("tf_hrl.") or self.selector == SINGLETON

    def __reduce__(self) -> tuple[Any, ...]:
        # A decorated function's name belongs to gin's wrapper, so pickle finds only that by name.
        module = sys.modules.get(self.target.__module__)
        wrapper = getattr(module, getattr(self.target, "__qualname__", ""), None)
        if getattr(wrapper, "__wrapped__", None) is self.target and module.__name__ != "__main__":  # type: ignore[union-attr]
            return _unwrapped, (self.selector, wrapper)
        return Configurable, (self.selector, self.target)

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
        return (takes_any_keyword or parameter in named) and not self.forbids(parameter)

    def forbids(self, parameter: str) -> bool:
        """Whether its `allowlist` or `denylist` keeps a parameter from being bound."""
        return parameter in (self.denylist or ()) or parameter not in (
            self.allowlist or [parameter]
        )

    @functools.cached_property
    def required(self) -> list[str]:
        """The parameters whose default is `gin.REQUIRED`."""
        return [name for name, each in self.parameters.items() if each.default is gin.REQUIRED]


def _unwrapped(selector: str, wrapper: Any) -> Configurable:
    return Configurable(selector, wrapper.__wrapped__)


def _singleton(constructor: Callable[[], Any]) -> Any:
    """Gin's own keeps one table for all configs. A Builder calls this one once for each scope."""
    return constructor()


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
    for module in (importlib.import_module(f"tf_hrl.{name}") for name in PUBLIC_MODULES):
        for name in module.__all__:
            if callable(target := getattr(module, name)):
                found.setdefault(target, f"{module.__name__}.{name}")
    for selector, path in OTHER_BUILT_INS.items():
        module_name, _, name = path.rpartition(".")
        found.setdefault(getattr(importlib.import_module(module_name), name), selector)
    return tuple(Configurable(selector, target) for target, selector in found.items())


class Registry:
    """Imports a config's modules, then looks names up as gin does: by any dotted suffix.

    Where several match, the user's own wins, then a built-in, then a library's. So no new built-in
    name can change what a config means.
    """

    def __init__(self, config: Config):
        self._names = SelectorMap()
        for configurable in (*built_ins(), Configurable(SINGLETON, _singleton)):
            self._names[configurable.selector] = configurable
        self._modules = Modules(config)
        self._importing = {each.location.path for each in config.imports}
        for selector, entry in gin.config._REGISTRY.items():
            if not selector.startswith("gin."):
                lists = (entry.allowlist, entry.denylist)
                self._names[selector] = Configurable(selector, entry.wrapped, *lists)

    @property
    def module_names(self) -> list[str]:
        return list(dict.fromkeys(module.__name__ for module in self._modules.imported))

    def folders_imported_from(self) -> list[str]:
        """The config's own folders from which the process has imported a module so far."""
        return self._modules.folders_imported_from()

    def find(self, name: str, location: Location) -> Configurable:
        matches = self._best_matches(name)
        if len(matches) > 1:
            choices = " or ".join(sorted(match.selector for match in matches))
            raise location.error(f"{name} is ambiguous. Write {choices}.")
        if not matches:
            raise location.error(self._why_unknown(name))
        return matches[0]

    def name_of(self, configurable: Configurable) -> str:
        """How this config must write it: by its short name, unless that means something else."""
        is_enough = self._best_matches(configurable.name) == [configurable]
        return configurable.name if is_enough else configurable.selector

    def registered_as(self, target: object) -> Configurable | None:
        """The configurable that gin knows this class or function as, if any."""
        for selector, entry in gin.config._REGISTRY.items():
            if selector in self._names and (target is entry.wrapper or target is entry.wrapped):
                return self._names[selector]
        return None

    def built_in_named(self, name: str) -> Configurable | None:
        return next((each for each in self._names.get_all_matches(name) if each.is_built_in), None)

    def with_presets_names(self, binding: Binding) -> Binding:
        """A preset's binding, with the built-ins that the user's names hide written in full."""
        path = binding.location.path
        if not path or path in self._importing or not path.is_relative_to(presets_dir()):
            return binding

        def spelt(name: str) -> str:
            meant = self.built_in_named(name)
            return name if not meant or self._best_matches(name) == [meant] else meant.selector

        def respell(leaf: Any) -> Any:
            is_reference = isinstance(leaf, Reference)
            return dataclasses.replace(leaf, name=spelt(leaf.name)) if is_reference else leaf

        name = spelt(binding.name) if binding.parameter else binding.name
        value = map_leaves(respell, binding.value)
        if (name, value) == (binding.name, binding.value):
            return binding
        return dataclasses.replace(binding, name=name, value=value)

    def constants(self, name: str) -> dict[str, Any]:
        """What `gin.constant` defined under a name, by full name. The user's own come first.

        Failing that, `module.name` is an attribute of a module that the config imports.
        """
        table = gin.config._CONSTANTS
        selectors = table.matching_selectors(name)
        module, _, attribute = name.rpartition(".")
        if (
            not selectors
            and module in self.module_names
            and hasattr(sys.modules[module], attribute)
        ):
            return {name: getattr(sys.modules[module], attribute)}
        return {each: table[each] for each in [*filter(self._modules.owns, selectors)] or selectors}

    def may_be_called_directly(self, configurable: Configurable) -> bool:
        """False if only a reference can reach it: it is ours, or no code of the user's names it."""
        if configurable.is_built_in:
            return False
        module = configurable.target.__module__ or ""
        if not (self._modules.owns(module) and hasattr(sys.modules.get(module), "__file__")):
            return True  # A library's or a notebook's, whose callers cannot be seen.
        names = (configurable.name, getattr(configurable.target, "__name__", ""))
        return any(map(self.is_named_in_code, names))

    def is_named_in_code(self, name: str) -> bool:
        return name in self._modules.names_in_code

    @functools.cached_property
    def has_direct_calls(self) -> bool:
        """Whether the user's code may call any configurable of their own."""
        own = (each for _, each in self._names.items() if self._is_own(each))
        return any(map(self.may_be_called_directly, own))

    def _best_matches(self, name: str) -> list[Configurable]:
        if name == "train":  # Flags bind it too, and many programs have a function of this name.
            return [self._names[ROOT]]
        matches = self._names.get_all_matches(name)
        if len(matches) < 2:
            return matches
        built_in = [each for each in matches if each.is_built_in]
        ours = [each.target for each in built_in]
        own = [each for each in matches if self._is_own(each) and each.target not in ours]
        return own or [each for each in built_in if each in built_ins()] or built_in or matches

    def _is_own(self, configurable: Configurable) -> bool:
        homes = (configurable.selector, configurable.target.__module__ or "")
        return any(map(self._modules.owns, homes))

    def _why_unknown(self, name: str) -> str:
        homes = (x.__name__ for x in self._modules.imported if hasattr(x, name.rpartition(".")[2]))
        hint = next((f"Decorate it with @gin.configurable in {home}." for home in homes), "")
        known = (x.name for _, x in self._names.items() if x.is_built_in or self._is_own(x))
        return no_such_configurable(name, known, hint)
