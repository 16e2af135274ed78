"""The way back from a run folder: its graph, one of its levels, or just its task."""

import dataclasses
import re
from pathlib import Path

from tf_hrl.config.building import Builder
from tf_hrl.config.resolving import Plan
from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import SavedArrays
from tf_hrl.graph import AgentParameters, EnvironmentParameters, PresetValidationParameters
from tf_hrl.graph.building import level_name
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.runs.checkpoints import Arrays, Checkpoint, Checkpoints
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.migrations import OlderArrays
from tf_hrl.runs.settings import TrainSettings
from tf_hrl.runs.sources import prefer_copies
from tf_hrl.runs.stored_config import plan_stored, plan_task
from tf_hrl.training.device import prepare_devices
from tf_hrl.training.snapshot import state_variables, weight_variables


def load_run(
    root_dir: str | Path, checkpoint: str | int | None = None, device: str = "auto"
) -> GraphManager:
    """A run's graph, built and holding trained weights. Call its `close()` when done.

    Args:
        root_dir: The run's folder. It is only read, so the run may still be training.
        checkpoint: "best", "last" or a checkpoint's step. None takes what the run exports.
        device: "auto", "cpu", "gpu" or "gpu:N".
    """
    prepare_devices(device)  # before the run's modules, which may start TensorFlow
    return _build(root_dir, load_settings(root_dir), checkpoint, device)


def load_to_act(root_dir: str | Path, checkpoint: str | int | None = None) -> GraphManager:
    """As `load_run`, but on the CPU, with one environment, no replay and no evaluation."""
    settings = load_settings(root_dir)
    graph, replace = settings.graph_manager, dataclasses.replace
    graph.agents_params = tuple(replace(level, frozen=True) for level in graph.agents_params)
    graph.env_params = replace(graph.env_params, num_envs=1, processes=1)
    graph.schedule_params = replace(graph.schedule_params, evaluation_steps=0)
    return _build(root_dir, settings, checkpoint, "cpu")


def _build(
    root_dir: str | Path, settings: TrainSettings, checkpoint: str | int | None, device: str
) -> GraphManager:
    weights, _ = load_weights(root_dir, settings.export if checkpoint is None else checkpoint)
    graph = settings.graph_manager
    graph.create_graph(settings.task(device))
    graph.set_weights(weights)
    return graph


def load_level(
    root_dir: str | Path, level: str = "level_0", frozen: bool = True
) -> AgentParameters:
    """A trained level of another run, with its filters and goal space, as a level or a skill.

    Args:
        root_dir: That run's folder. The weights are those that it exports.
        level: The level's name there; "level_0" is the top, and a flat agent's only level.
        frozen: Whether the weights stay as they are. If not, the level goes on learning.
    """
    settings = load_settings(root_dir)
    levels = {level_name(i): each for i, each in enumerate(settings.graph_manager.agents_params)}
    if level not in levels:
        raise UsageError(f"{root_dir} has no level '{level}'. It has {', '.join(levels)}.")
    weights, _ = load_weights(root_dir, settings.export)
    prefix = f"{level}/"
    names = {name: name.removeprefix(prefix) for name in weights if name.startswith(prefix)}
    own = SavedArrays.of(weights).renamed(names)
    return dataclasses.replace(levels[level], frozen=frozen, initial_weights=own)


def load_task(
    root_dir: str | Path,
) -> tuple[EnvironmentParameters, PresetValidationParameters]:
    """A run's environment and its pass mark. No graph is built."""
    graph = _settings_of(plan_task(RunFolder(root_dir))).graph_manager
    return graph.env_params, graph.preset_validation_params


def load_settings(root_dir: str | Path) -> TrainSettings:
    """What a run's config.gin describes, with a graph manager that is not yet built."""
    return _settings_of(plan_stored(RunFolder(root_dir)))


def _settings_of(plan: Plan) -> TrainSettings:
    prefer_copies(plan)
    return Builder(plan).build(plan.root)


def load_weights(root_dir: str | Path, checkpoint: str | int) -> tuple[Arrays, int]:
    """The weights of "best", "last" or a step, and the step that they are from."""
    return Checkpoints(RunFolder(root_dir).checkpoints).weights(checkpoint)


def restore(graph: GraphManager, checkpoint: Checkpoint) -> tuple[Checkpoint, list[str]]:
    """Gives a built graph a checkpoint's state, whichever format that is in.

    Returns the rest of the checkpoint in today's format, and what the user should be told.
    """
    state, notes = checkpoint.state, list[str]()
    if isinstance(state, OlderArrays):
        own = state_variables(graph.collector, state)
        processes = {"", *(x[0] for name in state if (x := re.match(r"worker_\d+/", name)))}
        variables = {prefix + name: x for prefix in sorted(processes) for name, x in own.items()}
        migrated, notes = state.migrated(variables)
        state = migrated.to_flat()
    best = migrated_weights(graph, checkpoint.best_weights)
    notes += graph.set_state(state)
    return dataclasses.replace(checkpoint, state={}, weights={}, best_weights=best), notes


def migrated_weights(graph: GraphManager, weights: Arrays) -> Arrays:
    """A built graph's stored weights in today's format."""
    if weights and isinstance(weights, OlderArrays):
        return weights.migrated(weight_variables(graph.collector.stack))[0]
    return weights
