"""Builds the stack of levels, bottom up."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any

from tf_hrl.core.errors import UsageError
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.factory import make_or_borrow
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.hierarchy.directives import DirectiveSpace, Evidence, Steps
from tf_hrl.hierarchy.estimates import PLAY_ROWS, play_at_random, stand_in_steps
from tf_hrl.hierarchy.falls import safe_strength
from tf_hrl.hierarchy.learner import Learner
from tf_hrl.hierarchy.level import LevelManager, episode_length
from tf_hrl.hierarchy.parameters import AgentParameters, check_type, naming_level
from tf_hrl.hierarchy.planning.level import TURNS_TO_WAYPOINT

# The settings that were estimated, for each of `estimating_parts`.
Estimates = dict[str, dict[str, Any]]


def level_name(index: int) -> str:
    """Returns the name, and gin scope, of the level at this depth."""
    return f"level_{index}"


def limits_for(limits: Sequence[int | str | None], env: BatchedEnvironment) -> list[int | None]:
    """Returns the levels' step limits, with a number for each 'auto'."""
    root = max(round(episode_length(env) ** (1 / len(limits))), 2)
    return [root if isinstance(limit, str) else limit for limit in limits]


def with_needs(
    env_params: EnvironmentParameters, agents: Sequence[AgentParameters]
) -> EnvironmentParameters:
    """Returns the parameters with the events and controllers that the levels' directives name."""
    needs: dict[str, Any] = {}
    for goals in (each.in_action_space for each in agents):
        own = goals.environment_settings() if isinstance(goals, DirectiveSpace) else {}
        for name, value in own.items():
            if needs.setdefault(name, value) != value:
                raise UsageError(f"Two levels name different {name}. Only one level can have them.")
    return replace(env_params, **needs) if needs else env_params


def estimating_parts(agents: Sequence[AgentParameters]) -> dict[str, Any]:
    """Returns each level's directive space under the level's name, and the rest under more."""
    parts: dict[str, Any] = {}
    for index, parameters in enumerate(agents):
        name = level_name(index)
        parts |= {name: parameters.in_action_space, f"{name}/actions": parameters}
        parts |= {f"{name}/{i}": x for i, x in enumerate(parameters.learners)}
    return parts


def complete_directives(
    agents: Sequence[AgentParameters],
    limits: Sequence[int | None],
    env: BatchedEnvironment,
    env_params: EnvironmentParameters,
    seed: int,
    recorded: Callable[[], Steps] | None = None,
    offline: bool = False,
    trial: bool = False,
) -> tuple[list[AgentParameters], Estimates]:
    """Fills in what directive spaces and learners leave open, and returns those values too.

    They come from random play, unless training is `offline`, and from what was `recorded`. For a
    `trial` they are made up.
    """

    @cache
    def gather() -> tuple[list[Steps], list[Steps]]:
        if trial:
            return [stand_in_steps(env)], []
        dataset = [recorded()] if recorded else []
        if offline:
            return dataset, []
        at_random, held = play()
        return [at_random, *dataset], [held]

    def play(**options: Any) -> list[Steps]:
        with closing(make_or_borrow(env_params, PLAY_ROWS, env)[0]) as separate:
            return play_at_random(separate, seed, **options)

    completed, estimates = list(agents), Estimates()
    filled = partial(_filled, estimates)
    for index, parameters in enumerate(agents):
        spans: Any = limits[index:]
        length = None if index == 0 or None in spans else math.prod(spans)
        # Offline, a worker knows no goal that is further than one turn.
        if length and agents[index - 1].planner is not None and not offline:
            length *= TURNS_TO_WAYPOINT
        evidence = Evidence(
            lambda: gather()[0],
            lambda: [*chain(*gather())],
            length,
            seed,
            parameters.reading_version,
            env,
        )
        name, goals, learners = level_name(index), parameters.in_action_space, []
        with naming_level(name):
            if goals is not None:
                check_type("in_action_space", goals, DirectiveSpace)
                goals = filled(name, goals, goals.fitted(env).estimate(evidence))
            for place, learner in enumerate(parameters.learners):
                check_type("Each of learners", learner, Learner)
                learners.append(filled(f"{name}/{place}", learner, learner.estimate(evidence)))
        if parameters.strength == "auto":
            # A dataset's actions must stay within the agent's range.
            can_play = not (trial or offline or recorded) and index == len(agents) - 1
            # Under filters, the agent's range is not the one that was played.
            is_plain = not (parameters.output_filter or env.declared("default_output_filter"))
            strength = safe_strength(evidence, play) if can_play and is_plain else 1.0
            parameters = filled(f"{name}/actions", parameters, {"strength": strength})
        completed[index] = replace(parameters, in_action_space=goals, learners=learners)
    if env_params.end_goal is not None and len(agents) > 1 and agents[0].in_action_space is None:
        completed[0] = replace(completed[0], in_action_space=completed[1].in_action_space)
    return completed, estimates


def _filled(estimates: Estimates, name: str, part: Any, found: dict[str, Any]) -> Any:
    """Returns a copy of `part` with what was `found`, and notes that in `estimates`."""
    if found:
        estimates[name], part = found, copy.copy(part)
        vars(part).update(found)
    return part


def describe_estimates(estimates: Estimates, levels: Sequence[LevelManager]) -> list[str]:
    """Returns a sentence for each part with estimates. No periods or full strength is no news."""
    fitted = [replace(x.parameters, in_action_space=x.in_action_space) for x in levels]
    parts, lines = estimating_parts(fitted), []
    for name, found in estimates.items():
        if found.get("strength", 1) < 1:
            what = "strength"
            values = f"{found[what]:.0%} of the actions' range, since more throws it over"
        elif found.keys() - {"periods", "strength"} or any(found.get("periods", ())):
            what, values = parts[name].summary()
        else:
            continue
        lines.append(f"Estimated the {what} of {name.partition('/')[0]}: {values}.")
    return lines


def build_levels(
    agents: Sequence[AgentParameters], limits: Sequence[int | None], env: BatchedEnvironment
) -> list[LevelManager]:
    """Builds each level on the one below it, whose directives are its actions. Top first."""
    if agents[0].end_run_cond_fn is not None:
        raise UsageError(
            f"{level_name(0)}: Only a level below the top can have an end_run_cond_fn. Bind it in "
            "that level's scope."
        )
    levels: list[LevelManager] = []
    for index, parameters in reversed(list(enumerate(agents))):
        named = parameters.planner or parameters.in_action_space
        kind = getattr(named, "level_class", None) or LevelManager
        below = levels[0] if levels else env
        levels.insert(0, kind(parameters, below, env, limits[index], index > 0, level_name(index)))
    return levels
