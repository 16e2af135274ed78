"""The reward and the terminal flag that a level learns from, given the environment's."""

import tensorflow as tf

from tf_hrl.core.tensors import Nest, as_float
from tf_hrl.hierarchy.directives import Move, Score
from tf_hrl.hierarchy.learner import Level


def score(
    level: Level, move: Move, reward: tf.Tensor, terminal: tf.Tensor, goal_terms: Nest = ()
) -> Score:
    """Returns the level's own reward and terminal flag for an action. All are [B]."""
    goals = level.in_action_space
    if goal_terms:
        return goals.score_with(goal_terms, move, terminal)
    own_reward, own_terminal = goals.score(move, reward, terminal)
    if goals.absorbs:
        steps, repeated = _after_the_end(level, move, terminal)
        own_reward += steps * repeated
    return own_reward, own_terminal


def filtered_reward(
    level: Level,
    move: Move,
    reward: tf.Tensor,
    terminal: tf.Tensor,
    discount: tf.Tensor,
    counted: tf.Tensor | None = None,
) -> tf.Tensor:
    """Passes a reward from `score` through the level's filters. `terminal` is the real flag.

    `discount` is 0 where the action is terminal for the level. Filters learn from `counted` rows.
    The steps of an absorbing state pass one by one, or clipping would make the end an escape again.
    """
    if not (level.in_action_space.absorbs and level.input.rewards):
        return level.input.reward(reward, discount, counted)
    steps, repeated = _after_the_end(level, move, terminal)
    return level.input.reward(reward - steps * repeated, discount, counted, (steps, repeated))


def effective_horizon(level: Level) -> float:
    """What a reward of 1 for each action is worth: 1 / (1 - discount), or else the step limit."""
    if level.agent.discount < 1:
        return 1 / (1 - level.agent.discount)
    limit = None if level.is_top else level.steps_limit
    return float(limit or level.real_environment.max_frames or 1)


def _after_the_end(level: Level, move: Move, terminal: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For rows that terminated short of the goal: the discounted steps to come, and their pay."""
    goals = level.in_action_space
    is_stuck = terminal & ~goals.reached(move.end, move.target)
    repeated = tf.where(is_stuck, goals.goal_reward(move.end, move.end, move.target), 0.0)
    return as_float(is_stuck) * (effective_horizon(level) - 1), repeated
