"""Tries configs on one copy of an environment, without making their whole replay buffers."""

import dataclasses
from typing import NamedTuple

from tf_hrl.api.summary import MemoryUse, memory_use
from tf_hrl.config.building import Builder
from tf_hrl.config.preset_headers import read_presets
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import plan_config
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.graph.building import build_levels, complete_directives, limits_for
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.hierarchy.level import LevelManager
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
    small = [
        dataclasses.replace(each, memory_size=min(each.memory_size, _TRIAL_MEMORY_SIZE))
        for each in graph.agents_params
    ]
    limits = limits_for(graph.steps_limits, env)
    agents, _ = complete_directives(small, limits, env, graph.env_params, seed=0, trial=True)
    levels = build_levels(agents, limits, env)
    stack = Stack(levels, graph.env_params.end_goal, graph.check_goals_every_step)
    collector = Collector(stack, graph.env_params, seed=0, eager=True)
    rows, replay = graph.env_params.num_envs, 0.0
    for level, wanted in zip(levels, graph.agents_params, strict=True):
        if trainer := collector.trainers.get(level.name):
            scale = rows if trainer.on_policy else wanted.memory_size / level.parameters.memory_size
            replay += trainer.memory.size_in_bytes * scale
    return Fit(levels, MemoryUse(replay, memory_use(collector).networks, env.size_in_bytes * rows))
