"""Estimates the bounds of a goal space from a short random rollout."""

import copy
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_hrl.core.spaces import join
from tf_hrl.core.tensors import Nest, compiled
from tf_hrl.envs.batch import BatchedEnvironment, Command
from tf_hrl.envs.masks import random_action
from tf_hrl.hierarchy.directives import desired_leaves, joined
from tf_hrl.hierarchy.goals import GoalSpace

ROLLOUT_ROWS = 8
_ROLLOUT_STEPS = 2000  # over all rows


class RandomRollout(NamedTuple):
    """Observations before and after each step, [steps * rows], and their episodes [steps, rows]."""

    before: Nest
    after: Nest
    desired: tf.Tensor | None
    episode: np.ndarray


def random_rollout(env: BatchedEnvironment, seed: int) -> RandomRollout:
    """Plays uniformly random actions, among those that are allowed."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    take_step = compiled(env.step, eager=not env.in_graph, xla=False)
    never = tf.zeros([env.rows], tf.bool)
    before, steps = [env.reset(seed)], []
    for _ in range(_ROLLOUT_STEPS // env.rows):
        masks = before[-1][env.mask_name].numpy() if env.mask_name else [None] * env.rows
        action = tf.cast(
            np.array([random_action(actions, x) for x in masks]), env.action_spec.dtype
        )
        with env.own_errors():
            steps.append(take_step(Command(action, never, never)))
        before.append(steps[-1].next_observation)
    starts, ends = (
        tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), *observations)
        for observations in (before[:-1], [step.observation for step in steps])
    )
    over = np.array([step.terminated.numpy() | step.truncated.numpy() for step in steps])
    desired = desired_leaves(env).values()
    return RandomRollout(
        join(env.observation_space, starts),
        join(env.observation_space, ends),
        joined(join(env.observation_space, starts), desired) if desired else None,
        np.cumsum(over, axis=0) - over,
    )


def estimate_bounds(
    goals: GoalSpace, rollout: RandomRollout, run_length: int | None
) -> tuple[list[float], list[float]]:
    """Fills in the bounds that `goals` lacks.

    An absolute goal spans what was achieved or desired. A relative one spans, in both directions,
    the largest displacement within `run_length` real steps of one episode.
    """
    before, after = (
        goals.achieved(x).numpy().reshape(*rollout.episode.shape, -1)
        for x in (rollout.before, rollout.after)
    )
    if goals.relative:
        high, steps = np.zeros(goals.size), len(before)
        for lag in range(min(run_length or steps, steps)):
            same = rollout.episode[lag:] == rollout.episode[: steps - lag]
            if not same.any():
                break
            moves = np.abs(after[lag:] - before[: steps - lag])[same]
            high = np.maximum(high, moves.max(axis=0, initial=0))
        low = -high
    else:
        seen = [x.reshape(-1, goals.size) for x in (before, after)]
        if goals.is_achieved_goal and type(goals).achieved is GoalSpace.achieved:
            seen.append(np.asarray(rollout.desired))
        low, high = np.concatenate(seen).min(axis=0), np.concatenate(seen).max(axis=0)
    margin = np.isclose(low, high, rtol=1e-3, atol=1e-6) * np.maximum(np.abs(high), 1)
    lows, highs = (
        # Rounded, so that the numbers written into a config are the ones in use.
        [float(f"{x:.5g}") for x in np.where(np.isfinite(known), known, estimate)]
        for known, estimate in zip(goals.known_bounds(), (low - margin, high + margin), strict=True)
    )
    return lows, highs
