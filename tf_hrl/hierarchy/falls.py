"""Finds how hard a robot can act without throwing itself over."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tf_hrl.core.actions import is_continuous
from tf_hrl.core.spaces import Leaf, goal_leaves, is_image
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.hierarchy.directives import Evidence, Steps, desired_leaves, joined, size_of
from tf_hrl.hierarchy.estimates import rounded

_SPAN, _LAG = 25, 5  # in steps: a stretch of play, and the moves that measure its mobility
_FEWEST_SPANS, _FEWEST_ROWS = 6, 2  # that make a fall more than chance
_LASTING = 0.8  # the chance of still being down one span later
_EXTREME = 0.95  # the quantile of readings that stands for being down
_LARGEST_PLACE = 7  # numbers in a goal: a position and an orientation
_STILL = 0.05  # of the greatest mobility
_SLOWER = 0.7
_AS_CLEAR = 0.7  # of the evidence for the clearest sign
_GENTLER, _TRIALS = 0.6, 4
_PLAYS = 3  # in each trial, since falls grow rare before they stop


class _Spans(NamedTuple):
    """Play cut into stretches, [spans, rows], of which only those within one episode count."""

    readings: np.ndarray  # the median of each element of the observation
    mobility: np.ndarray
    counts: np.ndarray
    goes_on: np.ndarray  # the episode is that of the span before


class _Fall(NamedTuple):
    """The robot is down while `sign` times this element of the observation exceeds `limit`."""

    element: int
    sign: int
    limit: float

    def holds(self, spans: _Spans) -> np.ndarray:
        """Where it is down: bool [spans, rows]."""
        return spans.counts & (self.sign * spans.readings[..., self.element] > self.limit)

    def lasts(self, spans: _Spans) -> bool:
        """Whether it is ever down for three spans on end, which no stumble takes."""
        stays = (down := self.holds(spans)) & spans.goes_on
        return bool((down[:-2] & stays[1:-1] & stays[2:]).any())


def safe_strength(evidence: Evidence, play: Callable[..., list[Steps]]) -> float:
    """Returns 1, unless the robot falls in random play. `play` is `play_at_random` on its task.

    It then plays more and more gently until it stays up, and returns a strength a step below that,
    since a gait is bolder than random play.
    """
    env = evidence.env
    if not (is_continuous(env.action_space) and (signs := _find_falls(evidence.steps()[0], env))):
        return 1.0
    for trial in range(1, _TRIALS + 1):
        played = [_spans(x, env) for x in play(holds=[False] * _PLAYS, strength=_GENTLER**trial)]
        # A fall shows in every sign, while a slow turn may show in one.
        if not all(any(map(sign.lasts, played)) for sign in signs):
            return rounded(_GENTLER ** (trial + 1), 0, 2)
    return 1.0  # It falls however it acts, so balance has to be learnt.


def _find_falls(played: Steps, env: BatchedEnvironment) -> list[_Fall]:
    """The elements that most clearly leave their first range for good, and slow the robot."""
    own, goal = _leaves(env)
    if not (own and 0 < size_of(goal) <= _LARGEST_PLACE) or len(played.episode) < 3 * _SPAN:
        return []
    spans, found = _spans(played, env), {}
    first = spans.readings[spans.counts & ~spans.goes_on]
    # An object lies still for most of the time, and is no robot.
    if not len(first) or np.median(spans.mobility) <= _STILL * spans.mobility.max():
        return []
    usual, seen = np.median(first, axis=0), spans.readings[spans.counts]
    for sign in (-1, 1):
        # Near the extreme, since a robot that acts gently also stands lower.
        limits = 0.25 * sign * usual + 0.75 * np.quantile(sign * seen, _EXTREME, axis=0)
        for fall in (_Fall(element, sign, limit) for element, limit in enumerate(limits)):
            found[fall] = _evidence(fall.holds(spans), spans) if fall.lasts(spans) else 0.0
    least = _AS_CLEAR * max(found.values(), default=0.0)
    return [fall for fall, x in found.items() if x > least]


def _evidence(down: np.ndarray, spans: _Spans) -> float:
    """Grows with the time spent down and with the loss of speed. It is 0 if that is no fall."""
    later = down[1:][down[:-1] & spans.goes_on[1:]]
    is_rare = len(later) < _FEWEST_SPANS or down.any(axis=0).sum() < _FEWEST_ROWS
    if is_rare or later.mean() < _LASTING:
        return 0.0
    slow, usual = (np.mean(spans.mobility[x]) for x in (down, spans.counts & ~down))
    return down.sum() * (1 - slow / usual) if slow < _SLOWER * usual else 0.0


def _leaves(env: BatchedEnvironment) -> tuple[list[Leaf], list[Leaf]]:
    """The arrays that may show a fall, and those of the achieved goal."""
    goal = goal_leaves(env.observation_space, "achieved_goal")
    others = (x for name, x in env.leaves.items() if name not in goal | desired_leaves(env))
    return [x for x in others if not is_image(x.space)], list(goal.values())


def _spans(played: Steps, env: BatchedEnvironment) -> _Spans:
    count, rows = len(played.episode) // _SPAN, played.episode.shape[1]

    def cut(x: np.ndarray) -> np.ndarray:
        return np.reshape(x, [len(played.episode), rows, -1])[: count * _SPAN].reshape(
            count, _SPAN, rows, -1
        )

    episode = cut(played.episode)[..., 0]
    own, point = (cut(joined(played.before, leaves)) for leaves in _leaves(env))
    # A copy of the goal would show a corner of a maze as a fall.
    is_copy = (own[..., None] == point[..., None, :]).all(axis=(0, 1, 2)).any(axis=1)
    moves = np.linalg.norm(point[:, _LAG:] - point[:, :-_LAG], axis=3)
    counts = episode[:, 0] == episode[:, -1]
    goes_on = counts & np.pad(counts[:-1] & (episode[1:, 0] == episode[:-1, 0]), [(1, 0), (0, 0)])
    return _Spans(np.median(np.where(is_copy, 0, own), axis=1), moves.mean(axis=1), counts, goes_on)
