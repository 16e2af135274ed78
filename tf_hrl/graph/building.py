"""Builds the stack of levels, bottom up."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.borrowing import make_or_borrow
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.hierarchy.checks import naming_level
from tf_hrl.hierarchy.feature_goals import FeatureGoals
from tf_hrl.hierarchy.goal_bounds import (
    ROLLOUT_ROWS,
    RandomRollout,
    estimate_bounds,
    random_rollout,
)
from tf_hrl.hierarchy.goals import GoalSpace
from tf_hrl.hierarchy.level import LevelManager, episode_length
from tf_hrl.hierarchy.parameters import AgentParameters
from tf_hrl.hierarchy.planning.level import TURNS_TO_WAYPOINT, PlannerLevel
from tf_hrl.hierarchy.skills import SkillLevel, Skills

Bounds = dict[str, tuple[list[float], list[float]]]


def level_name(index: int) -> str:
    """The name, and gin scope, of the level at this depth."""
    return f"level_{index}"


def limits_for(limits: Sequence[int | str | None], env: BatchedEnvironment) -> list[int | None]:
    """The levels' step limits, with a number for each 'auto'."""
    root = max(round(episode_length(env) ** (1 / len(limits))), 2)
    return [root if isinstance(limit, str) else limit for limit in limits]


def complete_goal_spaces(
    agents: Sequence[AgentParameters],
    limits: Sequence[int | None],
    env: BatchedEnvironment,
    env_params: EnvironmentParameters,
    seed: int,
    recorded: Callable[[], RandomRollout] | None = None,
    offline: bool = False,
) -> tuple[list[AgentParameters], Bounds]:
    """The levels' parameters with every goal space complete, and the bounds that are estimates.

    They are estimated from random play, unless training is `offline`, and from what was `recorded`.
    """
    completed, estimated, rollouts = list(agents), {}, list[RandomRollout]()
    for index, parameters in enumerate(agents):
        if not isinstance(parameters.in_action_space, GoalSpace | FeatureGoals):
            continue
        with naming_level(level_name(index)):
            goals = parameters.in_action_space.fitted(env)
        if goals.space is not None:
            continue
        if not rollouts:
            rollouts += [] if offline else [_play_at_random(env, env_params, seed)]
            rollouts += [recorded()] if recorded else []
        if isinstance(goals, FeatureGoals):
            with naming_level(level_name(index)):
                chosen = goals.chosen(rollouts[0].after, seed)
            completed[index] = replace(parameters, in_action_space=chosen)
            continue
        spans: Any = limits[index:]
        run_length = None if index == 0 or None in spans else math.prod(spans)
        # Offline, a worker knows no goal that is further than one turn.
        if run_length and agents[index - 1].planner is not None and not offline:
            run_length *= TURNS_TO_WAYPOINT
        bounded: Any = copy.copy(parameters.in_action_space)
        lows, highs = zip(*(estimate_bounds(goals, x, run_length) for x in rollouts), strict=True)
        bounded.low, bounded.high = np.min(lows, 0).tolist(), np.max(highs, 0).tolist()
        estimated[level_name(index)] = (bounded.low, bounded.high)
        completed[index] = replace(parameters, in_action_space=bounded)
    if env_params.end_goal is not None and len(agents) > 1 and agents[0].in_action_space is None:
        completed[0] = replace(agents[0], in_action_space=completed[1].in_action_space)
    return completed, estimated


def _play_at_random(
    env: BatchedEnvironment, parameters: EnvironmentParameters, seed: int
) -> RandomRollout:
    with closing(make_or_borrow(parameters, ROLLOUT_ROWS, env)[0]) as separate:
        return random_rollout(separate, seed)


def chosen_goals(
    agents: Sequence[AgentParameters], levels: Sequence[LevelManager]
) -> dict[str, FeatureGoals]:
    """The goal spaces whose list of goals is an estimate, by their level's name."""
    return {
        level.name: level.in_action_space
        for given, level in zip((x.in_action_space for x in agents), levels, strict=True)
        if isinstance(given, FeatureGoals) and isinstance(level.in_action_space, FeatureGoals)
        if given.goals is None
    }


def build_levels(
    agents: Sequence[AgentParameters], limits: Sequence[int | None], env: BatchedEnvironment
) -> list[LevelManager]:
    """Each level on the one below it, so that it takes its action space from there. Top first."""
    if agents[0].end_run_cond_fn is not None or isinstance(agents[0].in_action_space, Skills):
        raise UsageError(
            f"{level_name(0)}: Only a level below the top can have Skills or an end_run_cond_fn. "
            "Bind them in that level's scope."
        )
    levels: list[LevelManager] = []
    for index in reversed(range(len(agents))):
        kind, below = _level_class(agents[index]), levels[0] if levels else env
        levels.insert(
            0, kind(agents[index], below, env, limits[index], index > 0, level_name(index))
        )
    return levels


def _level_class(parameters: AgentParameters) -> type[LevelManager]:
    if parameters.planner is not None:
        return PlannerLevel
    return SkillLevel if isinstance(parameters.in_action_space, Skills) else LevelManager
