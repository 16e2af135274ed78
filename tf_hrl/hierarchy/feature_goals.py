"""Goals for a discrete manager that nobody has to list: values of the observation's elements."""

import itertools
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import Leaf, entry_name, find_leaf, useful_bounds
from tf_hrl.core.tensors import Nest, as_float
from tf_hrl.envs.batch import BatchedEnvironment, EnvStep
from tf_hrl.filters.entries import has_size_of_picture, may_be_grid
from tf_hrl.hierarchy.directives import (
    Evidence,
    Move,
    OneHotDirectives,
    Score,
    desired_leaves,
    joined,
    origins_of,
    size_of,
)
from tf_hrl.hierarchy.estimates import rounded
from tf_hrl.hierarchy.task_goal import TASK_REWARD, TaskReward

_INTERVALS = 8  # into which an element that has no few values is cut
_MOST_LISTED = 6
_OFF_GRID = 0.05  # how far, in spacings, rounding may move a value


class _Goal(NamedTuple):
    """An element of an entry lies from `low` to `high`. None leaves that end open."""

    entry: str
    element: int
    low: float | None
    high: float | None

    @property
    def ends(self) -> tuple[float, float]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high


class FeatureGoals(OneHotDirectives):
    """A list of goals such as "element 2 is 1", from which a discrete manager picks one.

    The level earns 1 for reaching its goal, which ends its turn. Its agent sees the goal one-hot.

    Args:
        goals: Each is (entry, element, low, high): that element of the flattened entry lies from
            low to high, where None is no limit. By default there is one for each value of each
            element, or for each eighth of its range, as declared or seen in random play.
        max_goals: If that gives more, those that random play meets least often are kept.
        key: The one entry to make goals of. By default all but images, masks and `desired_goal`.
        task_goal: Whether one more goal has the level earn the task's reward for its whole turn,
            normalised and clipped to [-1, 1] so that it compares with the other goals' 1.
    """

    has_goal = stop_at_goal = True
    entries: dict[str, Leaf]
    _origins: dict[str, np.ndarray]  # `goals` are in real units, and observations less these

    def __init__(
        self,
        goals: Sequence[Sequence[Any]] | None = None,
        max_goals: int = 64,
        key: str | None = None,
        task_goal: bool = True,
    ) -> None:
        self.goals, self.key, self.task_goal = goals, key, task_goal
        self.max_goals = check_count("FeatureGoals.max_goals", max_goals)
        self.task_reward = TaskReward()

    def fitted(self, env: BatchedEnvironment) -> Self:
        fitted = super().fitted(env)
        found = self._candidates(env)
        fitted.entries = {entry_name(leaf.path): leaf for leaf in found.values()}
        fitted._origins = {entry_name(x.path): origins_of({n: x}, env) for n, x in found.items()}
        if self.goals is not None:
            fitted._set_goals(self.goals)
        return fitted

    def estimate(self, evidence: Evidence) -> dict[str, Any]:
        if self.goals is not None:
            return {}
        observations, version = evidence.steps()[0].after, evidence.reading_version
        counts: dict[_Goal, int] = {}
        patterns = set()
        for entry, leaf in self.entries.items():
            origin = self._origins[entry]
            values = (joined(observations, [leaf]).numpy() + origin).T
            sides = (np.ravel(side) + origin for side in useful_bounds(leaf.space))
            for element, declared in enumerate(zip(*sides, strict=True)):
                for ends in _ranges(values[element], declared, leaf, self.max_goals, version):
                    goal = _Goal(entry, element, *ends)
                    low, high = np.float32(goal.ends - origin[element]) + origin[element]
                    met = (low <= values[element]) & (values[element] <= high)
                    # Goals that are always met together, such as an object and its colour, are one.
                    if not (met.all() or (met.any() and met.tobytes() in patterns)):
                        patterns.add(met.tobytes())
                        counts[goal] = int(met.sum())
        if not counts:
            raise UsageError(
                "FeatureGoals found no goal, since the observation never changed in random play. "
                "List some in FeatureGoals.goals."
            )
        ties = np.random.default_rng(evidence.seed).permutation(len(counts))
        kept = np.sort(np.lexsort([ties, np.array([*counts.values()])])[: self.max_goals])
        found = list(counts)
        return {"goals": [tuple(found[index]) for index in kept]}

    def signature(self) -> np.ndarray:
        return np.concatenate([self._columns, self._low, self._high, [self.task_goal]])

    def names(self) -> list[str]:
        return (
            [*map(self._name, self._goals), *[TASK_REWARD] * self.task_goal] if self.space else []
        )

    def summary(self) -> tuple[str, str]:
        counts = Counter(map(self._element_name, self._goals))
        if len(counts) > _MOST_LISTED:
            counts = Counter(goal.entry for goal in self._goals)
        parts = [f"{count} for {name}" for name, count in counts.items()]
        return "goals", ", ".join(parts + [f"1 for {TASK_REWARD}"] * self.task_goal)

    def achieved(self, observation: Nest) -> tf.Tensor:
        """Returns 1 for each goal that is met, and otherwise 0."""
        x = tf.gather(joined(observation, self.entries.values()), self._columns, axis=1)
        met = as_float((self._low <= x) & (x <= self._high))
        return tf.pad(met, [[0, 0], [0, int(self.task_goal)]])

    def directive_for(self, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        """Returns a goal that the turn met and did not begin with, or else the last directive."""
        return self.size - 1 - tf.argmax(tf.reverse(tf.nn.relu(end - start), [1]), axis=1)

    def distance(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        return 1 - as_float(self.reached(achieved, target))

    def reached(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(achieved * target, axis=1) > 0

    def score(self, move: Move, reward: tf.Tensor, terminal: tf.Tensor) -> Score:
        reached = self.reached(move.end, move.target)
        paid = float(self.task_goal) * move.target[:, -1] * self.task_reward.paid(reward, terminal)
        return as_float(reached) + paid, terminal | reached

    def read_step(self, step: EnvStep) -> EnvStep:
        self.task_reward.see(step)
        return step

    def _candidates(self, env: BatchedEnvironment) -> dict[str, Leaf]:
        if self.key is not None:
            name = find_leaf(env.observation_space, self.key, "FeatureGoals.key")
            return {name: env.leaves[name]}
        unfit = {env.mask_name, *desired_leaves(env)}
        found = {
            name: leaf
            for name, leaf in env.leaves.items()
            if not (name in unfit or (may_be_grid(leaf.space) and has_size_of_picture(leaf.space)))
        }
        if not found:
            raise UsageError(
                "FeatureGoals makes no goals of an image's pixels, and the observation has "
                "nothing else. Add an entry such as the position, or use the preset dqn."
            )
        return found

    def _set_goals(self, goals: Sequence[Sequence[Any]]) -> None:
        if len(goals) == 0:
            raise UsageError("FeatureGoals.goals is empty. List some, or use None.")
        sizes = {entry: size_of([leaf]) for entry, leaf in self.entries.items()}
        self._goals = [_checked(goal, sizes) for goal in goals]
        starts = dict(zip(sizes, itertools.accumulate([0, *sizes.values()]), strict=False))
        self._columns = np.array([starts[goal.entry] + goal.element for goal in self._goals])
        ends = [np.subtract(x.ends, self._origins[x.entry][x.element]) for x in self._goals]
        self._low, self._high = np.array(ends, np.float32).T
        self.size = len(self._goals) + self.task_goal
        self.space = spaces.Discrete(self.size)

    def _element_name(self, goal: _Goal) -> str:
        shape = self.entries[goal.entry].shape
        index = ", ".join(map(str, np.unravel_index(goal.element, shape))) if shape else ""
        return f"{goal.entry}[{index}]" if index else goal.entry

    def _name(self, goal: _Goal) -> str:
        name, (low, high) = self._element_name(goal), goal.ends
        if low == high:
            return f"{name} = {low:g}"
        if goal.low is None or goal.high is None:
            return f"{name} <= {high:g}" if goal.low is None else f"{name} >= {low:g}"
        return f"{name} from {low:g} to {high:g}"


def _ranges(
    seen: np.ndarray, declared: tuple[float, float], leaf: Leaf, most: int, version: int
) -> list[tuple[Any, Any]]:
    """One element's goals, as (low, high)."""
    low, high = map(float, declared)
    if not len(seen := seen[np.isfinite(seen)]):
        return []
    is_box, is_whole = isinstance(leaf.space, spaces.Box), (seen == np.round(seen)).all()
    known = np.unique([*np.unique(seen), *filter(np.isfinite, (low, high))]).astype(float)
    if version > 2 and is_box and np.issubdtype(leaf.space.dtype, np.floating):
        # Floats may be a grid in any units. Large ones are whole numbers without being a grid.
        is_plain = is_whole and (known == np.round(known)).all() and np.ptp(known) < most
        if not is_plain and (grid := _grid(known, most)):
            return grid
        is_whole = is_plain or (is_whole and len(known) <= most)
    if is_whole:
        # A box's bounds are often only those of its type.
        is_listed = np.isfinite(high - low) and (not is_box or high - low < most)
        values = np.linspace(low, high, int(min(high - low + 1, most))) if is_listed else seen
        return [(int(x), int(x)) for x in np.unique(np.round(values))]
    first, last = np.where(np.isfinite(declared), declared, (seen.min(), seen.max()))
    width = last - first if version > 2 else 0
    cuts = [rounded(x, width, 4) for x in np.linspace(first, last, _INTERVALS + 1)[1:-1]]
    return list(itertools.pairwise([None, *dict.fromkeys(cuts), None]))


def _grid(values: np.ndarray, most: int) -> list[tuple[float, float]]:
    """A range around each point of an even grid through the sorted `values`, if there is one."""
    if len(values) < 2 or (count := round(np.ptp(values) / np.diff(values).min())) >= most:
        return []
    points, spacing = np.linspace(values[0], values[-1], count + 1, retstep=True)
    if np.abs(values[:, None] - points).min(axis=1).max() > _OFF_GRID * spacing:
        return []
    return [(rounded(x - spacing / 3, spacing), rounded(x + spacing / 3, spacing)) for x in points]


def _checked(given: Any, sizes: dict[str, int]) -> _Goal:
    if isinstance(given, list | tuple) and len(given) == len(_Goal._fields):
        goal = _Goal(*given)
        size = sizes.get(str(goal.entry), 0)
        is_element = isinstance(goal.element, int) and 0 <= goal.element < size
        if (
            is_element
            and all(isinstance(x, Real) for x in goal.ends)
            and goal.ends[0] <= goal.ends[1]
        ):
            return goal
    known = ", ".join(f"{entry!r} has {size}" for entry, size in sizes.items())
    raise UsageError(
        f"Each of FeatureGoals.goals must be (entry, element, low, high), such as "
        f"{(next(iter(sizes)), 0, 1, 2)}, not {given!r}. Elements count from 0: {known}."
    )
