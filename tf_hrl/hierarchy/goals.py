"""Goals: part of the observation as a level's directive."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_choice, check_indices, check_range, check_vector
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import (
    bounds,
    box,
    find_leaf,
    goal_leaves,
    is_goal_dict,
    join,
    useful_bounds,
)
from tf_hrl.core.tensors import Nest, Observation, as_float, zeros
from tf_hrl.envs.batch import BatchedEnvironment, EnvStep
from tf_hrl.hierarchy.directives import (
    DirectiveSpace,
    Evidence,
    Move,
    Score,
    Steps,
    joined,
    origins_of,
    size_of,
)
from tf_hrl.hierarchy.estimates import find_periods, largest_moves, rounded

Vector = float | Sequence[float]

_REWARDS = ("distance", "progress", "sparse", "reached", "environment")
_DEFAULT_THRESHOLD = 0.05  # of each dimension's range
_SAME_UNITS = 3.0  # Elements whose ranges differ by less than this factor count as in one unit.


class GoalSpace(DirectiveSpace):
    """A box of goals over some elements of the raw observation.

    A subclass may write its own `achieved`, `distance`, `reached` or `goal_reward`.

    Args:
        indices: The elements of the entry `key`. By default all of them.
        low: The lowest directive. By default an absolute goal takes the observation space's, and
            other bounds are estimated from random play.
        high: The highest directive.
        relative: Whether a directive is a displacement from where it is given. The agent then
            sees what is left of it, which is HIRO's goal transition.
        key: The entry of a nested observation ('a/b' when deeper). By default `achieved_goal` if
            there is one and no `indices` are given, and otherwise the main entry.
        reward: What the level learns from: 'distance' (minus it), 'progress' (how much it
            shrank), 'sparse' (0 at the goal, else -1), 'reached' (1 at the goal, else 0) or
            'environment' (the real reward).
        threshold: The goal is reached within this distance or, given a list, within these in every
            dimension. By default 5% of each dimension's range.
        stop_at_goal: Whether reaching the goal is terminal for the level and ends its turn.
        periods: For each dimension its period if it wraps around, as an angle does, else 0. By
            default they are found in random play, unless `low` and `high` are given for something
            other than `achieved_goal`.
        scale_reward: Whether 'distance' and 'progress' are measured in half-widths of the bounds,
            so that they do not depend on the units of any element.
        hide_achieved: Whether a level with relative goals does not see `achieved_goal` itself, so
            that what it learns in one place serves in all.
        show_gap: Whether the agent also sees how far each element is from the goal, whichever way.
            A small network is slow to learn that, above all for switches.
    """

    has_goal = takes_any_point = has_places = True
    _origin: np.ndarray | float = 0.0  # Settings are in real units, and targets less this.

    def __init__(
        self,
        indices: Sequence[int] | None = None,
        low: Vector | None = None,
        high: Vector | None = None,
        relative: bool = False,
        key: str | None = None,
        reward: str = "distance",
        threshold: Vector | None = None,
        stop_at_goal: bool = False,
        periods: Sequence[float] | None = None,
        scale_reward: bool = False,
        hide_achieved: bool = False,
        show_gap: bool = False,
    ) -> None:
        check_choice("GoalSpace.reward", reward, _REWARDS)
        self.indices, self.key, self.relative, self.periods = indices, key, relative, periods
        self.low: Any = low
        self.high: Any = high
        self.threshold: Any = threshold
        self.reward, self.stop_at_goal, self.scale_reward = reward, stop_at_goal, scale_reward
        self.hide_achieved, self.show_gap = hide_achieved, show_gap

    @property
    def uses_task_reward(self) -> bool:
        return self.reward == "environment"

    @property
    def reach(self) -> float:
        """How far a goal may be. The bounds of absolute ones span the whole task."""
        return float(self.half_width.max()) / (1 if self.relative else 4)

    def fitted(self, env: BatchedEnvironment) -> Self:
        goals = super().fitted(env)
        goals._locate(env)
        goals._set_bounds()
        if self.hide_achieved and self.relative and goals.is_achieved_goal:
            goals.hidden = list(goals._leaves)
        goals.absorbs = not goals.uses_task_reward
        return goals

    def estimate(self, evidence: Evidence) -> dict[str, Any]:
        found: dict[str, Any] = {}
        is_described = self.low is not None and self.high is not None and not self.is_achieved_goal
        if self.periods is None and not is_described and evidence.reading_version > 2:
            ends = [self._points(steps) for steps in evidence.far_steps()]
            low, high = self._declared_bounds()
            before, after = map(np.concatenate, zip(*ends, strict=True))
            found["periods"] = [rounded(x, x, 7) for x in find_periods(before, after, high - low)]
            self.wraps = np.array(found["periods"], np.float32)
        if self.space is None:
            ranges = [self._range(steps, evidence) for steps in evidence.steps()]
            low, high = np.min(ranges, axis=(0, 1)), np.max(ranges, axis=(0, 1))
            widths = high - low if evidence.reading_version > 2 else np.zeros(self.size)
            known = np.array(self._known_bounds())
            sides = np.where(np.isfinite(known), known, [low, high])
            sides = sides + (0.0 if self.relative else self._origin)
            found["low"], found["high"] = (list(map(rounded, side, widths)) for side in sides)
        return found

    def summary(self) -> tuple[str, str]:
        origin = 0.0 if self.relative else self._origin
        low, high = (
            ", ".join(
                f"{rounded(x, width, 4):.15g}"
                for x, width in zip(side + origin, 2 * self.half_width, strict=True)
            )
            for side in (self.space.low, self.space.high)
        )
        periods = ", ".join(f"{x:.4g}" for x in self.wraps)
        wrapping = f", with the periods [{periods}]" if self.wraps.any() else ""
        return "goal bounds", f"[{low}] to [{high}]{wrapping}"

    def signature(self) -> np.ndarray:
        return np.concatenate([super().signature(), self._elements, self.wraps, [self.relative]])

    def achieved(self, observation: Nest) -> tf.Tensor:
        x = joined(observation, self._leaves.values())
        x = x if self.indices is None else tf.gather(x, self._elements, axis=1)
        return tf.where(tf.math.is_inf(x), 0.0, x)  # A reading such as "no obstacle" is no place.

    def as_target(self, setting: str, point: Any) -> np.ndarray:
        check_vector(setting, point, self.size)
        return (np.asarray(point, float) - self._origin).astype(np.float32)

    def describe(self, target: tf.Tensor) -> tf.Tensor:
        return tf.cast(target, tf.float64) + self._origin if np.any(self._origin) else target

    def target(self, directive: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        return achieved + directive if self.relative else directive

    def directive(self, target: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        """Returns the directive that, given at `achieved`, aims at `target`."""
        return self.gap(achieved, target) if self.relative else target

    def directive_for(self, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        return self.directive(end, start)

    def encode(self, target: tf.Tensor, achieved: tf.Tensor) -> list[tf.Tensor]:
        centre = (self.space.low + self.space.high) / 2
        gaps = [2 * tf.abs(self.gap(achieved, target))] if self.show_gap else []
        return [x / self.half_width for x in (self.directive(target, achieved) - centre, *gaps)]

    def task_target(self, observation: Observation, env: BatchedEnvironment) -> tf.Tensor:
        goal = super().task_target(observation, env)
        is_whole = self.size < goal.shape[1] == size_of(self._leaves.values())
        has_elements = self.indices is not None and type(self).achieved is GoalSpace.achieved
        return tf.gather(goal, self._elements, axis=1) if is_whole and has_elements else goal

    def gap(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """Returns `target - achieved`, the short way round where an element wraps."""
        return wrapped(target - achieved, self.wraps)

    def travel(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """Returns the distance, [B], with every element in the units of the widest."""
        if (self.units == 1).all():
            return self.distance(achieved, target)
        return tf.norm(self.gap(achieved, target) / self.units, axis=1)

    def distance(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        return tf.sqrt(tf.reduce_sum(tf.square(self.gap(achieved, target)), axis=1))

    def reached(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        if np.ndim(self._tolerance) == 0:
            return self.distance(achieved, target) <= self._tolerance
        return tf.reduce_all(tf.abs(self.gap(achieved, target)) <= self._tolerance, axis=1)

    def goal_reward(self, start: tf.Tensor, end: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        if self.reward not in ("distance", "progress"):
            return as_float(self.reached(end, target)) - (self.reward == "sparse")
        distance = self.travel if self.scale_reward else self.distance
        left = distance(end, target)
        reward = -left if self.reward == "distance" else distance(start, target) - left
        return reward / self.half_width.max() if self.scale_reward else reward

    def score(self, move: Move, reward: tf.Tensor, terminal: tf.Tensor) -> Score:
        if self.stop_at_goal:
            terminal |= self.reached(move.end, move.target)
        if self.uses_task_reward:
            return reward, terminal
        reward = self.goal_reward(move.start, move.end, move.target)
        return reward if self.reward == "progress" else move.at_rate(reward, terminal), terminal

    def read_step(self, step: EnvStep) -> EnvStep:
        if self.uses_task_reward or not self.takes_any_point:
            return step
        # Success at the task's goal says nothing of this level's, so it must not count as failure.
        return step._replace(terminated=step.terminated & tf.not_equal(step.success, 1))

    def has_elements_of(self, other: "GoalSpace") -> bool:
        """Returns whether two fitted goal spaces are about the same numbers."""
        paths = [[leaf.path for leaf in goals._leaves.values()] for goals in (self, other)]
        same_elements = np.array_equal(self._elements, other._elements)
        return paths[0] == paths[1] and same_elements and self.size == other.size

    def _declared_bounds(self) -> list[np.ndarray]:
        """The observation space's low and high for `achieved`, or else infinite ones."""
        if type(self).achieved is not GoalSpace.achieved:
            return [np.full(self.size, sign * np.inf, np.float32) for sign in (-1, 1)]
        sides = zip(*(self._read_bounds(leaf.space) for leaf in self._leaves.values()), strict=True)
        return [np.concatenate(side, axis=None)[self._elements] for side in sides]

    def _known_bounds(self) -> list[np.ndarray]:
        """The low and high that are given or declared, and infinite where they are neither."""
        unknown = [np.full(self.size, sign * np.inf, np.float32) for sign in (-1, 1)]
        known = unknown if self.relative else self._declared_bounds()
        read = partial(check_vector, size=self.size) if self.relative else self.as_target
        given = {"GoalSpace.low": self.low, "GoalSpace.high": self.high}
        return [
            declared if value is None else read(name, value)
            for declared, (name, value) in zip(known, given.items(), strict=True)
        ]

    def _points(self, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        return self.achieved(steps.before).numpy(), self.achieved(steps.after).numpy()

    def _range(self, steps: Steps, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
        """What was achieved or desired or, if relative, the largest displacements in a turn."""
        before, after = seen = self._points(steps)
        has_desired = self.is_achieved_goal and type(self).achieved is GoalSpace.achieved
        has_desired &= steps.desired is not None and steps.desired.shape[1] == self.size
        points = np.concatenate([*seen, steps.desired] if has_desired else seen)
        low, high = points.min(axis=0), points.max(axis=0)
        noise = 4 * np.spacing(np.maximum(-low, high))
        spread = np.where(high - low > noise, high - low, 0)
        if self.relative:
            high = largest_moves(before, after, steps.episode, evidence.turn_length, self.gap)
            low = -high
        if evidence.reading_version < 3:
            margin = np.isclose(low, high, rtol=1e-3, atol=1e-6) * np.maximum(np.abs(high), 1)
            return low - margin, high + margin
        # An element that never moved takes its range from its other episodes, or from the others.
        is_still = high - low <= noise
        others = (high - low)[~is_still].max(initial=0) / 2 or spread.max() or 1.0
        margin = is_still * np.where(spread > 0, spread, np.maximum(others, 100 * noise))
        return low - margin, high + margin

    def _locate(self, env: BatchedEnvironment) -> None:
        space, kind = env.observation_space, type(self).__name__
        self._read_bounds = useful_bounds if env.parameters.reading_version > 1 else bounds
        self.is_achieved_goal = self.key is None and self.indices is None and is_goal_dict(space)
        if self.is_achieved_goal:
            self._leaves = goal_leaves(space, "achieved_goal")
        else:
            name = find_leaf(space, self.key, f"{kind}.key")
            self._leaves = {name: env.leaves[name]}
        count = size_of(self._leaves.values())
        if self.indices is not None and len(self.indices) == 0:
            raise UsageError(f"{kind}.indices is empty. List some, or use None for all.")
        self._elements = np.arange(count) if self.indices is None else np.array(self.indices)
        check_indices(f"{kind}.indices", self._elements, count)
        self._elements %= count
        self.size = self.achieved(join(space, zeros(env.observation_spec, 1))).shape[1]
        if type(self).achieved is GoalSpace.achieved:
            self._origin = origins_of(self._leaves, env)[self._elements]
        periods = 0 if self.periods is None else self.periods
        self.wraps = check_vector(f"{kind}.periods", periods, self.size)
        check_range(f"{kind}.periods", float(self.wraps.min()))
        self._tolerance: Any = self.threshold
        if np.ndim(self.threshold) > 0:
            self._tolerance = check_vector(f"{kind}.threshold", self.threshold, self.size)
        if self.threshold is not None:
            check_range(f"{kind}.threshold", float(np.min(self.threshold)))

    def _set_bounds(self) -> None:
        low, high = self._known_bounds()
        if (low >= high).any():
            raise UsageError(
                f"GoalSpace.low {low.tolist()} must be below GoalSpace.high {high.tolist()} in "
                "every dimension."
            )
        self.space = box(low, high) if np.isfinite([low, high]).all() else None
        self.half_width = (high - low) / 2
        if self.threshold is None:
            self._tolerance = _DEFAULT_THRESHOLD * (high - low)
        # Each element's unit, as a share of the widest one's. A subclass's distance knows better.
        self.units = np.ones(self.size, np.float32)
        if self.space is not None and type(self).distance is GoalSpace.distance:
            shares = self.half_width / self.half_width.max()
            self.units = np.where(shares * _SAME_UNITS < 1, shares, self.units)


class GoalList(GoalSpace):
    """A list of goals, from which a discrete manager picks one, as in h-DQN.

    The agent sees the choice one-hot. The other arguments mean what they do for `GoalSpace`.
    """

    takes_any_point = False

    def __init__(
        self,
        goals: Sequence[Vector] = (),
        indices: Sequence[int] | None = None,
        key: str | None = None,
        reward: str = "reached",
        threshold: Vector = 0.0,
        stop_at_goal: bool = True,
    ) -> None:
        super().__init__(
            indices, key=key, reward=reward, threshold=threshold, stop_at_goal=stop_at_goal
        )
        if len(goals) == 0:
            raise UsageError("GoalList.goals is empty. List the goals to choose from.")
        self.goals = goals

    def estimate(self, evidence: Evidence) -> dict[str, Any]:
        return {}

    def signature(self) -> np.ndarray:
        return np.concatenate([self._table.ravel(), self._elements])

    def target(self, directive: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._table, directive)

    def directive(self, target: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        return tf.argmin(tf.reduce_sum(tf.square(target[:, None] - self._table), axis=2), axis=1)

    def encode(self, target: tf.Tensor, achieved: tf.Tensor) -> list[tf.Tensor]:
        return [tf.one_hot(self.directive(target, achieved), len(self._table))]

    def names(self) -> list[str]:
        return [f"({', '.join(f'{x:g}' for x in goal)})" for goal in self._table + self._origin]

    def _set_bounds(self) -> None:
        name = "Each entry of GoalList.goals"
        self._table = np.stack([self.as_target(name, goal) for goal in self.goals])
        self.space = spaces.Discrete(len(self._table))


def wrapped(gap: tf.Tensor, periods: np.ndarray) -> tf.Tensor:
    """Returns differences within half a period of 0. A period of 0 leaves its element alone."""
    if not periods.any():
        return gap
    return gap - periods * tf.round(gap / np.where(periods, periods, np.float32(1)))
