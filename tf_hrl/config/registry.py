"""The names that a gin file can use: the built-in ones, and those of the user's modules."""

import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
import sys
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin.config
from gin.selector_map import SelectorMap

from tf_hrl.config import modules
from tf_hrl.config.statements import (
    SUPPLIED,
    Binding,
    Config,
    Location,
    Macro,
    Reference,
    did_you_mean,
    leaves_of,
    map_leaves,
)
from tf_hrl.config.trust import is_foreign

ROOT = "tf_hrl.runs.train"
SINGLETON = "gin.singleton"
# The names that need no import, by the module that exports them.
_BUILT_INS = {
    "tf_hrl.runs": "load_level",
    "tf_hrl.graph": """
        AgentParameters BasicRLGraphManager DatasetParameters EnvironmentEpisodes
        EnvironmentParameters EnvironmentSteps HRLGraphManager PresetValidationParameters
        ScheduleParameters TaskParameters TrainingSteps VisualizationParameters
    """,
    "tf_hrl.envs": """
        CartPoleWrapper GymWrapper NoTimeLimitMujocoWrapper get_env on_termination steer_point
    """,
    "tf_hrl.agents": """
        BCAgent BootstrappedDQNAgent DQNAgent HIQLAgent IQLAgent MultiGoalDQNAgent PDQNAgent
        PPOAgent RandomAgent Recurrence ReplayWindow SACAgent TD3Agent
        ActionChunks FlowBCAgent FlowQAgent
    """,
    "tf_hrl.hierarchy": """
        AllGoals BoundedQ CountBonus FeatureGoals GoalList GoalSpace HindsightActions HindsightGoals
        LearnedGoalSpace LearnedSkills LevelSkill OffPolicyCorrection Planner SampledGoals Skills
        Controller EventBonus Novelty RandomGoals StateCost SubgoalTesting Subtasks TensorSkill
        ObjectGoals Relay Stall
    """,
    "tf_hrl.filters": """
        ActionRescale BoxDiscretization Categories FrameStack Greyscale ObservationClipping
        ObservationNormalization ObservationRescale ObservationSelection Resize RewardClipping
        RewardNormalization RewardRescale
    """,
    "tf_hrl.cond_fn": """
        env_restart env_transition every_n_episodes every_n_steps failed_reset_after_n_episodes
        false_fn q_too_small true_fn
    """,
    "tf_hrl.option_critic": "OptionCriticAgent Options",
    "tf_hrl.tf_util": "FCNet",
}
# Those whose full name in gin is not their path.
_ELSEWHERE = {
    ROOT: "tf_hrl.runs.settings.TrainSettings",
    "tf_hrl.networks.Keypoints": "tf_hrl.networks.torso.Keypoints",
    **{
        f"tf_hrl.schedules.{name}Decay": f"keras.optimizers.schedules.{name}Decay"
        for name in ("Polynomial", "Exponential", "Cosine", "PiecewiseConstant")
    },
}
# They keep an older run reading its spaces as it did, so only a stored config binds them.
PRIVATE_SETTINGS = (
    "train.reading_version",
    "train.race_steps",
    "EnvironmentParameters.reading_version",
    "AgentParameters.reading_version",
    "AgentParameters.share_goal_statistics",
    "EnvironmentParameters.controllers",  # which Skills sets
)
_Parameter = inspect.Parameter


@dataclasses.dataclass(frozen=True)
class Configurable:
    """A class or a function, under its full dotted name."""

    selector: str
    target: Callable[..., Any] = dataclasses.field(compare=False)
    allowlist: Sequence[str] | None = dataclasses.field(default=None, compare=False)
    denylist: Sequence[str] | None = dataclasses.field(default=None, compare=False)
    asks_gin: bool = dataclasses.field(default=False, compare=False)
    """Whether it is a decorated class, whose constructor takes what is in gin's table."""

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
        return Configurable, (self.selector, self.target, None, None, self.asks_gin)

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
    selectors = [f"{module}.{x}" for module, names in _BUILT_INS.items() for x in names.split()]
    paths = dict(zip(selectors, selectors, strict=True)) | _ELSEWHERE
    return tuple(Configurable(name, pkgutil.resolve_name(path)) for name, path in paths.items())


class Registry:
    """Imports a config's modules, then looks names up as gin does: by any dotted suffix.

    Where several match, the user's own wins, then a built-in, then a library's. So no new built-in
    name can change what a config means.

    Attributes:
        code: What the config names besides the built-ins.
        module_names: The modules that it imports.
    """

    def __init__(self, config: Config):
        self._names = SelectorMap()
        for configurable in (*built_ins(), Configurable(SINGLETON, _singleton)):
            self._names[configurable.selector] = configurable
        self.code = self._checked_code(config)
        self._folders = modules.module_folders(config)
        sys.path.extend(folder for folder in self._folders if folder not in sys.path)
        importlib.invalidate_caches()
        for statement in config.imports:
            modules.import_module(statement, self._folders)
        self.module_names = list(dict.fromkeys(each.module for each in config.imports))
        self._sources = modules.find_sources(modules.named_modules(config), self._folders)
        self._packages = {"__main__", *map(modules.package_of, self._sources)}
        for selector, entry in gin.config._REGISTRY.items():
            if not selector.startswith("gin."):
                lists, asks_gin = (entry.allowlist, entry.denylist), entry.wrapper is entry.wrapped
                asks_gin &= inspect.isclass(entry.wrapped)
                self._names[selector] = Configurable(selector, entry.wrapped, *lists, asks_gin)

    def folders_imported_from(self) -> list[str]:
        """Returns those of the config's folders in which the user's modules lie."""
        depths = {x: name.count(".") + (x.stem == "__init__") for name, x in self._sources.items()}
        roots = {path.parents[depth] for path, depth in depths.items()}
        return [folder for folder in self._folders if Path(folder).absolute() in roots]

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
        if not binding.location.is_preset:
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
        return {each: table[each] for each in [*filter(self._owns, selectors)] or selectors}

    def may_be_called_directly(self, configurable: Configurable) -> bool:
        """False if only a reference can reach it: it is ours, or no code of the user's names it."""
        if configurable.is_built_in:
            return False
        # The callers of a script's or a library's cannot be seen.
        source, name = (
            self._sources.get(configurable.target.__module__),
            configurable.target.__name__,
        )
        return source is None or source.is_dir() or self.mentions(name) > 1

    def mentions(self, name: str) -> int:
        """Counts how often a name stands in the user's modules and in the running script."""
        script = getattr(sys.modules["__main__"], "__file__", "")
        files = filter(Path.is_file, {*self._sources.values(), Path(script)})
        word = re.compile(rf"\b{re.escape(name)}\b")
        return sum(len(word.findall(path.read_text("utf-8", "replace"))) for path in files)

    def _checked_code(self, config: Config) -> set[str]:
        """Returns the modules and other code that a config names. A foreign run may add none."""
        macros = {SUPPLIED, *(Macro(each.target) for each in config.bindings if not each.parameter)}
        named = [(f"the module {each.module}", each.location) for each in config.imports]
        for binding in config.bindings:
            leaves = leaves_of(binding.value)
            names = [x.name for x in leaves if isinstance(x, Reference)]
            names += [binding.name] if binding.parameter else []
            code = [f"the module {name}" for name in modules.modules_in(binding)]
            code += [name for name in names if not self.built_in_named(name)]
            code += [repr(x) for x in leaves if isinstance(x, Macro) and x not in macros]
            if binding.setting == "load_level.trust" and binding.value is not False:
                code.append("the code of another run")
            named += [(each, binding.location) for each in code]
        foreign = set(filter(is_foreign, config.files))
        asked = config.asked_for | {name for name, at in named if at.path not in foreign}
        for name, location in named:
            if name not in asked:
                raise location.error(
                    f"Opening this run would run {name}, and the run is not signed as your own. "
                    "If you trust its author, pass --trust, or trust=True in Python."
                )
        return asked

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
        return any(map(self._owns, homes))

    def _owns(self, dotted_name: str) -> bool:
        return modules.package_of(dotted_name) in self._packages

    def _why_unknown(self, name: str) -> str:
        short = name.rpartition(".")[2]
        known = (x.name for _, x in self._names.items() if x.is_built_in or self._is_own(x))
        own = "If it is your own, decorate it with @gin.configurable and import its module here."
        homes = (x for x in self.module_names if hasattr(sys.modules[x], short))
        hint = next((f"Decorate it with @gin.configurable in {home}." for home in homes), "")
        return f"There is no configurable named {name}. {hint or did_you_mean(short, known, own)}"
