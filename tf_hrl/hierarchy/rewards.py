"""The reward and the terminal flag that a level learns from, given the environment's."""

import tensorflow as tf

from tf_hrl.core.tensors import Nest, as_float
from tf_hrl.hierarchy.directives import EnvironmentGoal, Move
from tf_hrl.hierarchy.goals import GoalSpace
from tf_hrl.hierarchy.level import LevelManager


def score(
    level: LevelManager, move: Move, reward: tf.Tensor, terminal: tf.Tensor, goal_terms: Nest = ()
) -> tuple[tf.Tensor, tf.Tensor]:
    """The level's own reward and terminal flag for an action. All are [B]."""
    goals = level.in_action_space
    if isinstance(goals, EnvironmentGoal) and goal_terms:
        return goals.score_with(goal_terms, move, terminal)
    own_reward, own_terminal = goals.score(move, reward, terminal)
    if _absorbs(level):
        steps, repeated = _after_the_end(level, move, terminal)
        own_reward += steps * repeated
    return own_reward, own_terminal


def filtered_reward(
    level: LevelManager,
    move: Move,
    reward: tf.Tensor,
    terminal: tf.Tensor,
    discount: tf.Tensor | None = None,
    counted: tf.Tensor | None = None,
) -> tf.Tensor:
    """A reward from `score`, through the level's filters. `terminal` is the environment's flag.

    `discount` is 0 where the action is terminal for the level. Filters learn from `counted` rows.
    The steps of an absorbing state pass one by one, or clipping would make the end an escape again.
    """
    if not (_absorbs(level) and level.input.rewards):
        return level.input.reward(reward, discount, counted)
    steps, repeated = _after_the_end(level, move, terminal)
    return level.input.reward(reward - steps * repeated, discount, counted, (steps, repeated))


def effective_horizon(level: LevelManager) -> float:
    """What a reward of 1 for each action is worth: 1 / (1 - discount), or else the step limit."""
    if level.agent.discount < 1:
        return 1 / (1 - level.agent.discount)
    limit = level.steps_limit if level.should_reset_agent_state_after_time_limit_passes else None
    return float(limit or level.real_environment.max_frames or 1)


def _absorbs(level: LevelManager) -> bool:
    goals = level.in_action_space
    return isinstance(goals, GoalSpace) and goals.reward != "environment"


def _after_the_end(
    level: LevelManager, move: Move, terminal: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """For rows that terminated short of the goal: the discounted steps to come, and their pay."""
    goals = level.in_action_space
    assert isinstance(goals, GoalSpace)
    is_stuck = terminal & ~goals.reached(move.end, move.target)
    repeated = tf.where(is_stuck, goals.goal_reward(move.end, move.end, move.target), 0.0)
    return as_float(is_stuck) * (effective_horizon(level) - 1), repeated
