"""What training and evaluation measure, and the line of metrics that it becomes."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_hrl.core.tensors import as_float
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.hierarchy.stepping import Decision, Outcome, States, ends_own_turn
from tf_hrl.memory.memory import Experience
from tf_hrl.training.discounting import Discounting

Metrics = dict[str, tuple[tf.Tensor, tf.Tensor]]

_AT_BOUND = 0.98
_STILL = 1e-3


def episode_metrics(
    total: tf.Tensor, length: tf.Tensor, success: tf.Tensor, over: tf.Tensor, succeeded: tf.Tensor
) -> Metrics:
    """The return, length and success of the episodes that are `over`.

    `success` is that of the last step. `succeeded` is that of any step.
    """
    metrics = {"return_mean": (total, over), "episode_length": (length, over)}
    metrics |= {"success_rate": (success > 0, over), "success_known": (success >= 0, over)}
    return metrics | {"success_rate_any_step": (succeeded, over)}


def info_metrics(logged: Mapping[str, tf.Tensor], over: tf.Tensor) -> Metrics:
    """The numbers that `log_info` names, on every step that has them and on an episode's last."""
    metrics = {}
    for key, values in logged.items():
        is_there = tf.math.is_finite(values)
        metrics[f"info/{key}"] = (values, is_there)
        metrics[f"info/{key}/last"] = (values, is_there & over)
    return metrics


def goal_metrics(
    levels: Sequence[LevelManager], states: States, outcomes: list[Outcome]
) -> Metrics:
    """How near to its goal each turn ended, and how long it was if its agent decides that."""
    metrics = {}
    for level, state, outcome in zip(levels, states, outcomes, strict=True):
        if level.has_endings or ends_own_turn(level):
            metrics[f"{level.name}/turn_length"] = (outcome.actions, outcome.ended)
        if level.in_action_space.has_goal:
            distance = level.in_action_space.distance(outcome.achieved, state.target)
            metrics[f"{level.name}/goal_distance"] = (distance, outcome.ended)
            metrics[f"{level.name}/reach_rate"] = (outcome.reached, outcome.ended)
    return metrics


def move_metrics(level: LevelManager, experience: Experience, mask: tf.Tensor) -> Metrics:
    """The share of steps that moved the achieved goal, by the measure of the way still to go."""
    goals = level.in_action_space
    if level.below is not None or not (goals.is_task_goal or goals.has_places):
        return {}
    ends = experience.next_achieved, experience.target
    move, way = (goals.distance(experience.achieved, end) for end in ends)
    # An object settles on the first step, untouched.
    return {f"{level.name}/moved_rate": (move > _STILL * way, mask & ~experience.starts_run)}


def bound_metrics(levels: Sequence[LevelManager], decisions: list[Decision]) -> Metrics:
    """The share of each level's continuous action values that lie at their bounds."""
    return {
        f"{level.name}/at_bounds": (
            tf.reduce_mean(
                as_float(tf.abs(choice.action[:, -level.agent.spaces.number_count :]) >= _AT_BOUND),
                axis=1,
            ),
            situation.due,
        )
        for level, (situation, choice) in zip(levels, decisions, strict=True)
        if level.agent is not None and not level.agent.spaces.is_discrete
    }


def uncentred(
    means: Mapping[str, float], env: BatchedEnvironment, levels: Sequence[LevelManager]
) -> dict[str, float]:
    """Adds to returns and values what the environment has subtracted from each reward."""
    steps = {"return_mean": means.get("episode_length", 0.0)}
    for level in (x for x in levels if x.in_action_space.uses_task_reward):
        names = (f"{level.name}/q", f"{level.name}/discounted_return")
        steps |= dict.fromkeys(names, Discounting(level).horizon)
    return {
        name: x + env.reward_origin * steps[name] if name in steps else x
        for name, x in means.items()
    }


def as_line(means: Mapping[str, float], names: Sequence[str]) -> dict[str, Any]:
    """Sorts metrics named `metric` or `level/metric` into a line of metrics."""
    line: dict[str, Any] = {"return_mean": None, "success_rate": None}
    levels: dict[str, dict[str, Any]] = {name: {"name": name} for name in names}
    for name, value in means.items():
        owner, _, metric = name.partition("/")
        if owner in levels:
            levels[owner][metric] = value
        else:
            line[name] = value
    if not line.pop("success_known", 0):
        line["success_rate"] = None
        if not line.get("success_rate_any_step"):
            line.pop("success_rate_any_step", None)
    return line | {"levels": list(levels.values())}
