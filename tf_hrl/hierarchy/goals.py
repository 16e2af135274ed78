"""Goals: part of the observation as a level's directive."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_choice, check_range, check_vector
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
from tf_hrl.core.tensors import Nest, as_float, zeros
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.filters.observation import check_indices
from tf_hrl.hierarchy.directives import DirectiveSpace, Move, joined, size_of

Vector = float | Sequence[float]

_REWARDS = ("distance", "progress", "sparse", "reached", "environment")
_DEFAULT_THRESHOLD = 0.05  # of each dimension's range


class GoalSpace(DirectiveSpace):
    """A box of goals over some elements of the raw observation.

    A subclass may write its own `achieved`, `distance`, `reached` or `goal_reward`.

    Args:
        indices: The elements of the entry `key`. By default all of them.
        low: The lowest directive. By default an absolute goal takes the observation space's, and
            other bounds are estimated from a random rollout.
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
        stop_at_goal: Whether reaching the goal is terminal for the level and ends its run.
        periods: For each dimension its period if it is an angle, else 0.
        scale_reward: Whether 'distance' and 'progress' are in units of the bounds' largest
            half-width, so that they do not depend on the task's units.
    """

    has_goal = True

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
    ) -> None:
        check_choice("GoalSpace.reward", reward, _REWARDS)
        self.indices, self.key, self.relative, self.periods = indices, key, relative, periods
        self.low: Any = low
        self.high: Any = high
        self.threshold: Any = threshold
        self.reward, self.stop_at_goal, self.scale_reward = reward, stop_at_goal, scale_reward

    def fitted(self, env: BatchedEnvironment) -> Self:
        """A copy fitted to `env`. Its `space` is None if the bounds still have to be estimated."""
        goals = super().fitted(env)
        goals._locate(env)
        goals._set_bounds()
        return goals

    def achieved(self, observation: Nest) -> tf.Tensor:
        x = joined(observation, self._leaves)
        return x if self.indices is None else tf.gather(x, self._elements, axis=1)

    def target(self, directive: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        return achieved + directive if self.relative else directive

    def directive(self, target: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        """The directive that, given at `achieved`, aims at `target`."""
        return self._gap(achieved, target) if self.relative else target

    def directive_for(self, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        return self.directive(end, start)

    def encode(self, target: tf.Tensor, achieved: tf.Tensor) -> list[tf.Tensor]:
        centre = (self.space.low + self.space.high) / 2
        return [(self.directive(target, achieved) - centre) / self.half_width]

    def distance(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        return tf.sqrt(tf.reduce_sum(tf.square(self._gap(achieved, target)), axis=1))

    def reached(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        if np.ndim(self._tolerance) == 0:
            return self.distance(achieved, target) <= self._tolerance
        return tf.reduce_all(tf.abs(self._gap(achieved, target)) <= self._tolerance, axis=1)

    def goal_reward(self, start: tf.Tensor, end: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """The level's reward for an action that leads from `start` to `end`."""
        if self.reward not in ("distance", "progress"):
            return as_float(self.reached(end, target)) - (self.reward == "sparse")
        left = self.distance(end, target)
        reward = -left if self.reward == "distance" else self.distance(start, target) - left
        return reward / self.half_width.max() if self.scale_reward else reward

    def score(
        self, move: Move, reward: tf.Tensor, terminal: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        if self.reward != "environment":
            reward = self.goal_reward(*move)
        if self.stop_at_goal:
            terminal |= self.reached(move.end, move.target)
        return reward, terminal

    def has_elements_of(self, other: "GoalSpace") -> bool:
        """Whether two fitted goal spaces are about the same numbers."""
        paths = [[leaf.path for leaf in goals._leaves] for goals in (self, other)]
        same_elements = np.array_equal(self._elements, other._elements)
        return paths[0] == paths[1] and same_elements and self.size == other.size

    def known_bounds(self) -> list[np.ndarray]:
        """The low and high that are given or declared, and infinite where they are neither."""
        known = [np.full(self.size, sign * np.inf, np.float32) for sign in (-1, 1)]
        if not self.relative and type(self).achieved is GoalSpace.achieved:
            sides = zip(*(self._read_bounds(leaf.space) for leaf in self._leaves), strict=True)
            known = [np.concatenate(side, axis=None)[self._elements] for side in sides]
        given = {"GoalSpace.low": self.low, "GoalSpace.high": self.high}
        return [
            declared if value is None else check_vector(name, value, self.size)
            for declared, (name, value) in zip(known, given.items(), strict=True)
        ]

    def _locate(self, env: BatchedEnvironment) -> None:
        space, kind = env.observation_space, type(self).__name__
        self._read_bounds = useful_bounds if env.parameters.reading_version > 1 else bounds
        self.is_achieved_goal = self.key is None and self.indices is None and is_goal_dict(space)
        if self.is_achieved_goal:
            self._leaves = list(goal_leaves(space, "achieved_goal").values())
        else:
            self._leaves = [env.leaves[find_leaf(space, self.key, f"{kind}.key")]]
        self.leaf, count = self._leaves[0], size_of(self._leaves)
        if self.indices is not None and len(self.indices) == 0:
            raise UsageError(f"{kind}.indices is empty. List some, or use None for all.")
        self._elements = np.arange(count) if self.indices is None else np.array(self.indices)
        check_indices(f"{kind}.indices", self._elements, count)
        self._elements %= count
        self.size = self.achieved(join(space, zeros(env.observation_spec, 1))).shape[1]
        self._periods = check_vector(f"{kind}.periods", self.periods or 0, self.size)
        self._tolerance: Any = self.threshold
        if np.ndim(self.threshold) > 0:
            self._tolerance = check_vector(f"{kind}.threshold", self.threshold, self.size)
        if self.threshold is not None:
            check_range(f"{kind}.threshold", float(np.min(self.threshold)))

    def _set_bounds(self) -> None:
        low, high = self.known_bounds()
        if (low >= high).any():
            raise UsageError(
                f"GoalSpace.low {low.tolist()} must be below GoalSpace.high {high.tolist()} in "
                "every dimension."
            )
        self.space = box(low, high) if np.isfinite([low, high]).all() else None
        self.half_width = (high - low) / 2
        if self.threshold is None:
            self._tolerance = _DEFAULT_THRESHOLD * (high - low)

    def _gap(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        gap = target - achieved
        if not self._periods.any():
            return gap
        return gap - self._periods * tf.round(gap / np.where(self._periods, self._periods, 1))


class GoalList(GoalSpace):
    """A list of goals, from which a discrete manager picks one, as in h-DQN.

    The agent sees the choice one-hot. The other arguments mean what they do for `GoalSpace`.
    """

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

    def target(self, directive: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._table, directive)

    def directive(self, target: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        return tf.argmin(tf.reduce_sum(tf.square(target[:, None] - self._table), axis=2), axis=1)

    def encode(self, target: tf.Tensor, achieved: tf.Tensor) -> list[tf.Tensor]:
        return [tf.one_hot(self.directive(target, achieved), len(self._table))]

    def names(self) -> list[str]:
        return [f"({', '.join(f'{x:g}' for x in goal)})" for goal in self._table]

    def _set_bounds(self) -> None:
        name = "Each entry of GoalList.goals"
        self._table = np.stack([check_vector(name, goal, self.size) for goal in self.goals])
        self.space = spaces.Discrete(len(self._table))
