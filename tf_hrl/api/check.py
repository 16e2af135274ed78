"""The whole of a check command: how an environment is read, and what random play meets in it."""

import dataclasses
import logging.handlers
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from tf_hrl.api.random_play import Extent, Play, RandomPlayer
from tf_hrl.api.summary import (
    MemoryUse,
    describe_actions,
    describe_limit,
    describe_range,
    describe_space,
    memory_use,
    observation_readings,
)
from tf_hrl.config.building import Builder
from tf_hrl.config.preset_headers import read_presets
from tf_hrl.config.presets import AUTO
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import plan_config
from tf_hrl.config.statements import Config
from tf_hrl.core.errors import UsageError
from tf_hrl.core.resources import available_bytes, describe_bytes
from tf_hrl.core.spaces import Leaf, bounds, entry_name, is_goal_dict, left_out
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.factory import make_batch
from tf_hrl.envs.info import SUCCESS_UNKNOWN
from tf_hrl.graph.building import build_levels, complete_directives, limits_for, with_needs
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.hierarchy.stepping import Stack
from tf_hrl.report.tables import MISSING, number, plain_table
from tf_hrl.training.collector import Collector

_TRIAL_MEMORY_SIZE = 256
# Shares of the declared range. One element of a vector may well move little in a few episodes.
_SLIVER_OF_ELEMENT, _SLIVER_OF_GRID = 0.01, 0.05
_SLOW_STEPS_PER_SECOND = 500
_MOST_INDICES = 6


class Fit(NamedTuple):
    """A config's levels, and about what training would take with all of its environments."""

    levels: list[LevelManager]
    memory: MemoryUse


def general_presets() -> dict[str, GraphManager]:
    """The general presets that need no dataset, with their graphs not yet built."""
    graphs = {}
    for name, preset in read_presets().items():
        config = read_config([preset.path])
        if preset.is_general and name != AUTO and not config.value("DatasetParameters.offline"):
            plan = plan_config(config)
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


def check(config: Config, episodes: int) -> str:
    """The report on the config's environment. It makes one copy, and writes nothing."""
    presets = general_presets()  # first, so that the user's imports cannot change their names
    plan = plan_config(config)
    builder = Builder(plan)
    settings = builder.build(plan.root)
    graph, available = settings.graph_manager, available_bytes()
    one_copy = dataclasses.replace(
        with_needs(graph.env_params, graph.agents_params), num_envs=1, processes=1
    )
    with (
        builder.locating_errors(),
        holding_notes() as records,
        closing(make_batch(one_copy, 1)) as env,
    ):
        fit = try_config(graph, env)
        goals = _describe_goals(env)
        play = RandomPlayer(env, settings.seed).play(episodes)
        notes = [record.getMessage() for record in records]  # Those on other presets are dropped.
        fitting = list(_preset_rows(presets, env, available))
    facts = [
        ["Actions", describe_actions(fit.levels[-1])],
        ["Mask", _describe_mask(env, play)],
        ["Time limit", describe_limit(env)],
        ["Episodes", _describe_episodes(play)],
        ["Rewards", _describe_rewards(play)],
        ["Goals", goals + _describe_other_rewards(play)],
        ["Success", _describe_success(env, play)],
        ["Speed", _describe_speed(env, play)],
        ["Memory", f"{_describe_memory(fit, available)}; {describe_bytes(available)} available"],
    ]
    sections = [
        f"{config.value('EnvironmentParameters.env')}, as {config.files[0].name} reads it",
        *_observation_tables(env, fit, play),
        plain_table(facts),
        "Presets\n" + "\n".join(fitting),
    ]
    if warnings := dict.fromkeys([*notes, *_warnings(env, play)]):
        sections.append("Warnings\n" + "\n".join(f"  - {warning}" for warning in warnings))
    return "\n\n".join(sections)


@contextmanager
def holding_notes() -> Iterator[list[logging.LogRecord]]:
    """Keeps what the library logs, in place of printing it."""
    logger, held = logging.getLogger("tf_hrl"), logging.handlers.BufferingHandler(10**6)
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [held], False
    try:
        yield held.buffer
    finally:
        logger.handlers, logger.propagate = before


def _observation_tables(env: BatchedEnvironment, fit: Fit, play: Play) -> Iterator[str]:
    seen = {
        entry_name(leaf.path): [describe_space(leaf.space), _span(play.entries[name])]
        for name, leaf in env.leaves.items()
    }
    centred = {entry_name(env.leaves[name].path) for name in env.origins}
    constant = [
        [key, kind, MISSING, "left out, since it never changes"]
        for key, kind in left_out(env.observation_space).items()
    ]
    for title, reading in observation_readings(fit.levels).items():
        rows = [
            [key, *seen[key], text + (", centred in float64" if key in centred else "")]
            for key, text in reading.items()
            if key in seen
        ]
        table = plain_table([["key", "space", "seen", "read as"], *rows, *constant], "  ")
        yield f"{title}\n{table}"


def _describe_mask(env: BatchedEnvironment, play: Play) -> str:
    if env.mask_name is None:
        return "none"
    size = env.observation_spec[env.mask_name].shape.num_elements()
    return f"{env.mask_source}, which allowed {_span(play.allowed)} of {size:,} choices"


def _describe_episodes(play: Play) -> str:
    steps = [episode.steps for episode in play.episodes]
    endings = Counter(episode.ending for episode in play.episodes)
    counts = ", ".join(f"{count} {ending}" for ending, count in endings.items())
    return f"{describe_range(min(steps), max(steps))} steps under random actions: {counts}"


def _describe_rewards(play: Play) -> str:
    returns = [episode.total_reward for episode in play.episodes]
    step, whole = (describe_range(min(x), max(x)) for x in (play.rewards, returns))
    return f"{step} a step, {whole} an episode"


def _describe_goals(env: BatchedEnvironment) -> str:
    """Tries the contract of a goal environment, whose steps then give their goal terms."""
    if not is_goal_dict(env.observation_space):
        return "none: the observation has no achieved_goal and desired_goal"
    try:
        terms = env.track_goal_terms()
    except UsageError as error:
        return f"hindsight cannot relabel them. {error}"
    info = ", given the step's info" if terms.info.shape.num_elements() else ""
    return f"hindsight can relabel them with compute_reward{info}"


def _describe_other_rewards(play: Play) -> str:
    other = play.other_rewards
    if other.low > other.high:
        return ""
    if np.allclose([other.low, other.high], 0, atol=1e-4):
        return "; it gave every step's reward"
    return f"; steps paid {_span(other)} more than it gives, which relabelling keeps"


def _describe_success(env: BatchedEnvironment, play: Play) -> str:
    episodes = play.episodes
    if all(episode.any_success == SUCCESS_UNKNOWN for episode in episodes):
        return "unknown: no is_success or success in info, and no success_fn"
    source = "success_fn" if env.success_fn else "the flag in info"
    last = sum(episode.last_success > 0 for episode in episodes)
    ever = sum(episode.any_success > 0 for episode in episodes)
    return f"{source}: {last} of {len(episodes)} episodes at the last step, {ever} at any step"


def _describe_speed(env: BatchedEnvironment, play: Play) -> str:
    speed = f"{number(play.steps_per_second)} steps a second, one at a time from Python"
    if env.in_graph:
        return f"{speed}; training compiles this task, which is faster"
    if play.steps_per_second < _SLOW_STEPS_PER_SECOND:
        return f"{speed}; EnvironmentParameters.processes steps several copies at once"
    return speed


def _describe_memory(fit: Fit, available: int) -> str:
    if sum(fit.memory) <= available:
        return str(fit.memory)
    setting = (
        "--num_envs"
        if fit.memory.environments > fit.memory.replay
        else "AgentParameters.memory_size"
    )
    return f"{fit.memory}, which is too much here: lower {setting}"


def _preset_rows(
    presets: Mapping[str, GraphManager], env: BatchedEnvironment, available: int
) -> Iterator[str]:
    """Those that fit, and then the others with the first sentence of their refusal."""
    fitting, refused, width = {}, {}, max(map(len, presets))
    for name, graph in presets.items():
        try:
            fitting[name] = f"fits: {_describe_memory(try_config(graph, env), available)}"
        except UsageError as error:
            refused[name] = f"no: {str(error).partition('. ')[0]}"
    return (f"  {name:{width}}  {text}" for name, text in (fitting | refused).items())


def _warnings(env: BatchedEnvironment, play: Play) -> Iterator[str]:
    for name, leaf in env.leaves.items():
        for problem in _range_problems(leaf, play.entries[name]):
            yield f"The observation key {entry_name(leaf.path)!r} {problem}"
    if play.episodes[-1].ending == "cut off" and env.max_frames is None:
        yield (
            f"An episode had not ended after {play.episodes[-1].steps:,} steps. If episodes never "
            "end, set EnvironmentParameters.max_frames."
        )


@np.errstate(invalid="ignore")  # Readings may be infinite.
def _range_problems(leaf: Leaf, seen: Extent) -> Iterator[str]:
    if 0 in leaf.shape:
        return
    is_box, is_grid = isinstance(leaf.space, spaces.Box), len(leaf.shape) > 1
    low, high = bounds(leaf.space)
    margin = 1e-5 * np.maximum(np.abs(seen.low), np.abs(seen.high))  # float32's rounding
    if (outside := (seen.low < low - margin) | (seen.high > high + margin)).any():
        yield (
            f"left its bounds{_where(outside)}: it spanned {_span(seen, outside)}. Correct "
            "observation_space, since scaling relies on it."
        )
    is_constant = np.asarray(seen.low == seen.high)
    if is_constant.all() or (is_box and not is_grid and is_constant.any()):
        yield f"never changed{_where(is_constant)}, at least under random actions."
    if is_grid:
        used, declared = np.max(seen.high) - np.min(seen.low), high.max() - low.min()
        sliver = np.asarray(used < _SLIVER_OF_GRID * declared) & ~is_constant.all()
    else:
        declared = high - low
        sliver = (seen.high - seen.low < _SLIVER_OF_ELEMENT * declared) & ~is_constant
    if is_box and (sliver := sliver & np.isfinite(declared)).any():
        yield (
            f"filled a sliver of its bounds{_where(sliver)}: it spanned {_span(seen, sliver)}. "
            "Scaling by them hardly tells such values apart. Declare the real bounds or, unless "
            "it is read as an image, have ObservationNormalization in input_filter."
        )


def _where(elements: np.ndarray) -> str:
    if elements.all():
        return ""
    if elements.ndim > 1 or elements.sum() > _MOST_INDICES:
        return f" in {elements.sum():,} of its {elements.size:,} elements"
    return f" at {np.flatnonzero(elements).tolist()}"


def _span(seen: Extent, where: np.ndarray | bool = True) -> str:
    low = np.min(np.asarray(seen.low, float), where=where, initial=np.inf)
    return describe_range(low, np.max(np.asarray(seen.high, float), where=where, initial=-np.inf))
