"""Estimates the bounds and the periods of goals from real steps."""

import copy
import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tf_hrl.core.spaces import bounds, join
from tf_hrl.core.tensors import Observation, compiled, select
from tf_hrl.envs.batch import BatchedEnvironment, Command
from tf_hrl.envs.masks import random_action
from tf_hrl.hierarchy.directives import Steps, desired_leaves, joined

PLAY_ROWS = 8
_RANDOM_STEPS, _HELD_STEPS = 2000, 1200  # over all rows
_HOLD = 50  # steps for each action that is held
_STAND_INS = 16
_DIGITS = 5


def play_at_random(
    env: BatchedEnvironment, seed: int, holds: Sequence[bool] = (False, True), strength: float = 1.0
) -> list[Steps]:
    """Plays uniformly random actions, and ones that are held, which go much further.

    With less `strength`, they come from that share of a box's range, about its centre.
    """
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    take_step = compiled(env.step, eager=not env.in_graph, xla=False)
    never, now, played = tf.zeros([env.rows], tf.bool), env.reset(seed), []
    for is_held in holds:
        hold = _HOLD if is_held and not env.mask_name else 1
        before, after, over, taken = [], [], [], []
        for time in range(max((_HELD_STEPS if is_held else _RANDOM_STEPS) // env.rows, _HOLD)):
            if time % hold == 0:
                masks = now[env.mask_name].numpy() if env.mask_name else [None] * env.rows
                drawn = np.array([random_action(actions, mask) for mask in masks])
                if strength != 1:
                    drawn = strength * drawn + (1 - strength) * np.mean(bounds(actions), axis=0)
            with env.own_errors():
                step = take_step(Command(tf.cast(drawn, env.action_spec.dtype), never, never))
            before.append(now)
            taken.append(drawn)
            is_idle = step.is_idle if env.has_idle_steps else never
            after.append(select(is_idle, now, step.observation))
            over.append((step.terminated | step.truncated | is_idle).numpy())
            now = step.next_observation
        ends = (tf.nest.map_structure(lambda *x: tf.concat(x, 0), *y) for y in (before, after))
        steps = as_steps(env, next(ends), next(ends), np.cumsum(over, axis=0) - over)
        played.append(steps._replace(action=np.concatenate(taken)))
    return played


def stand_in_steps(env: BatchedEnvironment) -> Steps:
    """Makes up steps from the observation space, for a trial that must not play."""
    before, after = {}, {}
    for name, leaf in env.leaves.items():
        space = copy.deepcopy(leaf.space)
        space.seed(0)
        drawn = np.reshape([space.sample() for _ in range(2 * _STAND_INS)], [-1, *leaf.shape])
        before[name], after[name] = tf.split(drawn.astype(leaf.dtype), 2)
    return as_steps(env, before, after, np.zeros([_STAND_INS, 1]))


def as_steps(
    env: BatchedEnvironment, before: Observation, after: Observation, episode: np.ndarray
) -> Steps:
    """Returns `Steps` for flat observations."""
    start, end = join(env.observation_space, before), join(env.observation_space, after)
    desired = desired_leaves(env).values()
    return Steps(start, end, joined(start, desired) if desired else None, episode)


def find_periods(
    before: np.ndarray, after: np.ndarray, widths: np.ndarray | None = None
) -> list[float]:
    """Returns the period of each element that wraps around, and 0 for each other.

    `before` and `after` are the two ends of steps, [N, k], and `widths` the declared ranges, [k].
    """
    widths = np.full(before.shape[1], np.inf) if widths is None else widths
    columns = zip(before.T.astype(float), after.T.astype(float), widths, strict=True)
    return [_period(*column) for column in columns]


def _period(before: np.ndarray, after: np.ndarray, width: float) -> float:
    """An element wraps if it travels in small steps, but for jumps from one end to the other."""
    seen, moves = np.concatenate([before, after]), np.abs(after - before)
    span = np.ptp(seen)
    jumps, step = moves[moves > span / 2], moves[moves <= span / 2].max(initial=0)
    if not (len(jumps) and 0 < step < span / 3 and jumps.min() >= span - 1.25 * step):
        return 0.0
    is_low = seen < seen.min() + span / 2
    if np.ptp(seen[is_low]) + np.ptp(seen[~is_low]) < 2.5 * step:  # a noisy switch
        return 0.0
    # A jump is the period less one step, so the period lies between `span` and this.
    most = max(jumps.min() + step, span)
    values = np.unique(seen)
    spacing = np.diff(values).min()
    if spacing > step / 16 and len(values) < len(seen) / 16:  # a dial with a few positions
        return float(span + spacing)
    is_declared = span <= width * (1 + 1e-6) and width <= most + step / 2
    return float(width if is_declared else (span + most) / 2)


def largest_moves(
    before: np.ndarray,
    after: np.ndarray,
    episode: np.ndarray,
    length: int | None,
    gap: Callable[[np.ndarray, np.ndarray], tf.Tensor],
) -> np.ndarray:
    """Returns each element's largest displacement within `length` steps of one episode.

    `before` and `after` are [time * rows, k], and `episode` is [time, rows].
    """
    before, after = (x.reshape(*episode.shape, -1) for x in (before, after))
    largest, time = np.zeros(before.shape[2]), len(episode)
    for lag in range(min(length or time, time)):
        if not (same := episode[lag:] == episode[: time - lag]).any():
            break
        moves = np.abs(gap(before[: time - lag], after[lag:]))[same]
        largest = np.maximum(largest, moves.max(axis=0))
    return largest


def rounded(x: float, width: float, digits: int = _DIGITS) -> float:
    """Rounds a number for a config, keeping `digits` digits of a range that is `width` wide."""
    more = math.ceil(math.log10(abs(x) / width)) if abs(x) > 10 * width > 0 else 0
    return float(f"{x:.{digits + more}g}")
