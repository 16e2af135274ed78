"""The way back from a run folder: its graph, one of its levels, or just its task."""

import dataclasses
import re
from contextlib import ExitStack
from pathlib import Path

from tf_hrl.config.building import Builder
from tf_hrl.config.presets import own_or_shipped
from tf_hrl.config.resolving import Plan
from tf_hrl.config.trust import trusting
from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import SavedArrays
from tf_hrl.graph import AgentParameters, EnvironmentParameters, PresetValidationParameters
from tf_hrl.graph.building import level_name, with_needs
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.runs.checkpoints import Arrays, Checkpoint, Checkpoints
from tf_hrl.runs.digests import map_digest, refuse_changes
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.migrations import OlderArrays
from tf_hrl.runs.settings import TrainSettings, weights_by_level
from tf_hrl.runs.sources import prefer_copies
from tf_hrl.runs.stored_config import digests_of, plan_stored, plan_task, read_stored
from tf_hrl.training.device import prepare_devices
from tf_hrl.training.snapshot import state_variables, weight_variables


def load_run(
    root_dir: str | Path,
    checkpoint: str | int | None = None,
    device: str = "auto",
    *,
    trust: bool = False,
    accept_changes: bool = False,
) -> GraphManager:
    """Builds a run's graph, with trained weights. Call its `close()` when done.

    Args:
        root_dir: The run's folder. It is only read, so the run may still be training.
        checkpoint: "best", "last" or a checkpoint's step. None takes what the run exports.
        device: "auto", "cpu", "gpu" or "gpu:N".
        trust: Whether to import and call the code that the run names, if it is not your own run.
        accept_changes: Whether to open it although its code, files or map have changed.
    """
    prepare_devices(device)  # before the run's modules, which may start TensorFlow
    return _build(RunFolder(root_dir), checkpoint, device, trust, accept_changes, to_act=False)


def load_to_act(
    root_dir: str | Path,
    checkpoint: str | int | None = None,
    *,
    trust: bool = False,
    accept_changes: bool = False,
) -> GraphManager:
    """As `load_run`, but on the CPU, with one environment, no replay and no evaluation."""
    return _build(RunFolder(root_dir), checkpoint, "cpu", trust, accept_changes, to_act=True)


def _build(
    folder: RunFolder,
    checkpoint: str | int | None,
    device: str,
    trust: bool,
    accept_changes: bool,
    to_act: bool,
) -> GraphManager:
    with trusting(trust):
        plan = plan_stored(folder)
        builder, settings = _open(plan, None if accept_changes else folder)
    graph, replace = settings.graph_manager, dataclasses.replace
    if to_act:
        graph.agents_params = tuple(
            replace(level, frozen=True, initial_weights=None) for level in graph.agents_params
        )
        graph.env_params = replace(graph.env_params, num_envs=1, processes=1)
        graph.schedule_params = replace(graph.schedule_params, evaluation_steps=0)
    weights, _ = load_weights(folder.root, settings.export if checkpoint is None else checkpoint)
    with builder.in_force(), ExitStack() as on_failure:
        on_failure.callback(graph.close)
        graph.create_graph(settings.task(device))
        if not accept_changes:
            refuse_changes(folder, map_digest(graph.collector.env))
        graph.set_weights(weights)
        on_failure.pop_all()
    # The user's code must get this run's bindings, whichever run is opened after it.
    for name in ("evaluate", "improve") if plan.direct else ():
        setattr(graph, name, builder.in_force()(getattr(graph, name)))
    return graph


def load_level(
    root_dir: str | Path, level: str = "level_0", frozen: bool = True, *, trust: bool = False
) -> AgentParameters:
    """Loads a trained level of another run, with its filters and goal space, as a level or a skill.

    Args:
        root_dir: That run's folder. The weights are those that it exports.
        level: The level's name there; "level_0" is the top, and a flat agent's only level.
        frozen: Whether the weights stay as they are. If not, the level goes on learning.
        trust: Whether to import and call the code that the run names, if it is not your own run.
    """
    root_dir = own_or_shipped(root_dir)
    with trusting(trust):
        settings = load_settings(root_dir)
    levels = {level_name(i): each for i, each in enumerate(settings.graph_manager.agents_params)}
    if level not in levels:
        raise UsageError(f"{root_dir} has no level '{level}'. It has {', '.join(levels)}.")
    weights, _ = load_weights(root_dir, settings.export)
    own = weights_by_level(weights).get(level, SavedArrays())
    return dataclasses.replace(levels[level], frozen=frozen, initial_weights=own)


def load_task(
    root_dir: str | Path, *, trust: bool = False, accept_changes: bool = False
) -> tuple[EnvironmentParameters, PresetValidationParameters]:
    """Returns a run's environment and its pass threshold. No graph is built."""
    folder = RunFolder(root_dir)
    with trusting(trust):
        _, settings = _open(plan_task(read_stored(folder)), None if accept_changes else folder)
    graph = settings.graph_manager
    return with_needs(graph.env_params, graph.agents_params), graph.preset_validation_params


def load_settings(root_dir: str | Path) -> TrainSettings:
    """Returns what a run's config.gin describes, with a graph manager that is not yet built."""
    return _open(plan_stored(RunFolder(root_dir)))[1]


def _open(plan: Plan, checked: RunFolder | None = None) -> tuple[Builder, TrainSettings]:
    """Builds a stored plan, unless the inputs of the run in `checked` have changed."""
    prefer_copies(plan)
    if checked:
        refuse_changes(checked, digests_of(read_stored(checked), plan))
    builder = Builder(plan)
    return builder, builder.build(plan.root)


def load_weights(root_dir: str | Path, checkpoint: str | int) -> tuple[Arrays, int]:
    """The weights of "best", "last" or a step, and the step that they are from."""
    return Checkpoints(RunFolder(root_dir).checkpoints).weights(checkpoint)


def restore_checkpoint(graph: GraphManager, checkpoint: Checkpoint) -> Checkpoint:
    """Gives a built graph a checkpoint's state, and returns the rest of it in today's format."""
    state = checkpoint.state
    if isinstance(state, OlderArrays):
        own = state_variables(graph.collector, state)
        processes = {"", *(x[0] for name in state if (x := re.match(r"worker_\d+/", name)))}
        variables = {prefix + name: x for prefix in sorted(processes) for name, x in own.items()}
        state = state.upgraded(variables).to_flat()
    best = migrated_weights(graph, checkpoint.best_weights)
    graph.set_state(state)
    return dataclasses.replace(checkpoint, state={}, weights={}, best_weights=best)


def migrated_weights(graph: GraphManager, weights: Arrays) -> Arrays:
    """Returns a built graph's stored weights in today's format."""
    if weights and isinstance(weights, OlderArrays):
        return weights.upgraded(weight_variables(graph.collector.stack))
    return weights
