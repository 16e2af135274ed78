"""The root of every config: what gin files bind as `train`."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import SavedArrays
from tf_hrl.core.process import DEFAULT_THREADS
from tf_hrl.graph import AgentParameters, TaskParameters
from tf_hrl.graph.building import level_name
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.runs.checkpoints import Arrays, Checkpoints
from tf_hrl.runs.folder import RunFolder


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    """What to train, and how the run goes about it.

    Attributes:
        graph_manager: The hierarchy, its environment and its schedule.
        seed: Decides every random draw of the run.
        max_steps: Real steps over all environments. Replaces the schedule's `improve_steps`.
        threads: Compute threads. If it is not bound, `train` takes more for large networks.
        workers: Processes that train together, each with environments of its own.
        export: "best" exports the weights of the best evaluation, "last" the final ones.
        report: Whether to write the run's report when training ends.
        module_paths: Further folders in which to look for imported modules.
        task_parameters: The device, eager execution, and whether to stop at the threshold.
        init_from: A run from whose exported weights every level starts, under these settings.
        reading_version: The format in which the run began. Only the run's own config binds it.
        race_steps: The part of the run's steps that other presets took in `auto`'s race. Only the
            run's own config binds it.
    """

    graph_manager: GraphManager
    seed: int = 0
    max_steps: int | None = None
    threads: int = DEFAULT_THREADS
    workers: int = 1
    export: Literal["best", "last"] = "best"
    report: bool = True
    module_paths: Sequence[str] = ()
    task_parameters: TaskParameters = dataclasses.field(default_factory=TaskParameters)
    reading_version: Literal[1, 2, 3] = 3
    init_from: str | None = None
    race_steps: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**31:
            raise UsageError(f"train.seed must be from 0 to {2**31 - 1}, not {self.seed}.")
        for name in ("max_steps", "threads", "workers"):
            value = getattr(self, name)
            if value is not None and value < 1:
                raise UsageError(f"train.{name} must be at least 1, not {value}.")
        if self.task_parameters.seed not in (TaskParameters().seed, self.seed):
            raise UsageError("A run has one seed: bind train.seed, not TaskParameters.seed.")
        if self.reading_version < TrainSettings.reading_version:
            graph = _graph_with(self.graph_manager, self.reading_version)
            object.__setattr__(self, "graph_manager", graph)
        if self.init_from is not None:
            object.__setattr__(
                self, "graph_manager", _started_from(self.graph_manager, self.init_from)
            )

    def task(self, device: str | None = None, eager: bool = False) -> TaskParameters:
        """The task parameters with this run's seed, and with what the flags say."""
        bound = self.task_parameters
        return dataclasses.replace(
            bound,
            seed=self.seed,
            device=device or bound.device,
            eager=eager or bound.eager,
        )


def weights_by_level(weights: Arrays) -> dict[str, SavedArrays]:
    """Splits a run's weights by the names of its levels."""
    names: dict[str, dict[str, str]] = {}
    for name in (saved := SavedArrays.of(weights)):
        level, _, own = name.partition("/")
        names.setdefault(level, {})[name] = own
    return {level: saved.renamed(own) for level, own in names.items()}


def _started_from(graph: GraphManager, root_dir: str) -> GraphManager:
    folder = RunFolder(root_dir)
    exported = folder.read_record().get("export", "best")
    weights = weights_by_level(Checkpoints(folder.checkpoints).weights(exported)[0])
    names = [level_name(index) for index in range(len(graph.agents_params))]
    if not weights.keys() <= set(names):
        raise UsageError(
            f"train.init_from is {root_dir}, which has weights for {', '.join(weights)}, but this "
            f"config has {', '.join(names)}. Use the same levels, or load_level for single ones."
        )
    levels = zip(names, graph.agents_params, strict=True)
    return _with_levels(
        graph, [dataclasses.replace(x, initial_weights=weights.get(name, {})) for name, x in levels]
    )


def _graph_with(graph: GraphManager, version: int) -> GraphManager:
    changed = _with_levels(graph, [_level_with(each, version) for each in graph.agents_params])
    changed.env_params = _as_in_format(graph.env_params, version)
    return changed


def _with_levels(graph: GraphManager, levels: Sequence[AgentParameters]) -> GraphManager:
    """A copy, since the user's code may hand the same objects to another run."""
    changed: Any = copy.copy(graph)
    changed.agents_params = tuple(levels)
    if hasattr(graph, "agent_params"):
        (changed.agent_params,) = changed.agents_params
    return changed


def _level_with(level: AgentParameters, version: int) -> AgentParameters:
    space = level.in_action_space and level.in_action_space.with_levels(
        lambda inner: _level_with(inner, version)
    )
    shares = level.share_goal_statistics and version > 1
    level = dataclasses.replace(level, in_action_space=space, share_goal_statistics=shares)
    return _as_in_format(level, version)


def _as_in_format(parameters: Any, version: int) -> Any:
    """A level that was loaded from a still older run keeps its own version."""
    return dataclasses.replace(parameters, reading_version=min(version, parameters.reading_version))
