"""Tries configs on one copy of an environment, without making their whole replay buffers."""

import copy
import dataclasses
from typing import NamedTuple

import numpy as np

from tf_hrl.api.summary import MemoryUse, memory_use
from tf_hrl.config.building import Builder
from tf_hrl.config.preset_headers import read_presets
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import plan_config
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.graph.building import build_levels, complete_goal_spaces, limits_for
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.hierarchy.feature_goals import FeatureGoals
from tf_hrl.hierarchy.goals import GoalSpace
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.hierarchy.parameters import AgentParameters
from tf_hrl.hierarchy.stepping import Stack
from tf_hrl.training.collector import Collector

_TRIAL_MEMORY_SIZE = 256


class Fit(NamedTuple):
    """A config's levels, and about what training would take with all of its environments."""

    levels: list[LevelManager]
    memory: MemoryUse


def general_presets() -> dict[str, GraphManager]:
    """The presets that offer to run on any `--env`, with their graphs not yet built."""
    graphs = {}
    for name, preset in read_presets().items():
        if "--env" in preset.purpose:
            plan = plan_config(read_config([preset.path]))
            graphs[name] = Builder(plan).build(plan.root).graph_manager
    return graphs


def try_config(graph: GraphManager, env: BatchedEnvironment) -> Fit:
    """Builds the levels of `graph` on a batch of one row. Raises what training would raise."""
    small = [_for_trial(parameters, env) for parameters in graph.agents_params]
    limits = limits_for(graph.steps_limits, env)
    agents, _ = complete_goal_spaces(small, limits, env, graph.env_params, seed=0)
    levels = build_levels(agents, limits, env)
    stack = Stack(levels, graph.env_params.end_goal, graph.check_goals_every_step)
    collector = Collector(stack, graph.env_params, seed=0, eager=True)
    rows, replay = graph.env_params.num_envs, 0.0
    for level, wanted in zip(levels, graph.agents_params, strict=True):
        if trainer := collector.trainers.get(level.name):
            scale = rows if trainer.on_policy else wanted.memory_size / level.parameters.memory_size
            replay += trainer.memory.size_in_bytes * scale
    return Fit(levels, MemoryUse(replay, memory_use(collector).networks, env.size_in_bytes * rows))


def _for_trial(parameters: AgentParameters, env: BatchedEnvironment) -> AgentParameters:
    """With a small replay buffer, and no goals or bounds left to estimate from more episodes."""
    goals = parameters.in_action_space
    if isinstance(goals, GoalSpace) and (fitted := goals.fitted(env)).space is None:
        low, high = fitted.known_bounds()
        low = np.where(np.isfinite(low), low, np.minimum(high, 0) - 1)
        goals = copy.copy(goals)
        goals.low = low.tolist()
        goals.high = np.where(np.isfinite(high), high, np.maximum(low, 0) + 1).tolist()
    if isinstance(goals, FeatureGoals) and goals.goals is None:
        goals = copy.copy(goals)
        goals.goals = [(entry, 0, None, 0) for entry in goals.fitted(env).entries]
    size = min(parameters.memory_size, _TRIAL_MEMORY_SIZE)
    return dataclasses.replace(parameters, in_action_space=goals, memory_size=size)
