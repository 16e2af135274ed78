"""Goals for a discrete manager that nobody has to list: values of the observation's elements."""

import copy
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
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.filters.reading import has_size_of_picture, may_be_grid
from tf_hrl.hierarchy.directives import DirectiveSpace, Move, desired_leaves, joined, size_of

_INTERVALS = 8  # into which an element that is not a whole number is cut
_MOST_LISTED = 6
_TASK = "the task's reward"


class _Goal(NamedTuple):
    """An element of an entry lies from `low` to `high`. None leaves that end open."""

    entry: str
    element: int
    low: float | None
    high: float | None

    @property
    def ends(self) -> tuple[float, float]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high


class FeatureGoals(DirectiveSpace):
    """A list of goals such as "element 2 is 1", from which a discrete manager picks one.

    The level earns 1 for reaching its goal, which ends its turn. Its agent sees the goal one-hot.

    Args:
        goals: Each is (entry, element, low, high): that element of the flattened entry lies from
            low to high, where None is no limit. By default there is one for each value of each
            element, or for each eighth of its range, as declared or seen in a random rollout.
        max_goals: If that gives more, those that random play meets least often are kept.
        key: The one entry to make goals of. By default all but pictures, masks and `desired_goal`.
        task_goal: Whether one more goal has the level earn the task's reward, clipped to [-1, 1],
            for its whole turn.
    """

    has_goal = stop_at_goal = True
    entries: dict[str, Leaf]

    def __init__(
        self,
        goals: Sequence[Sequence[Any]] | None = None,
        max_goals: int = 64,
        key: str | None = None,
        task_goal: bool = True,
    ) -> None:
        self.goals, self.key, self.task_goal = goals, key, task_goal
        self.max_goals = check_count("FeatureGoals.max_goals", max_goals)

    def fitted(self, env: BatchedEnvironment) -> Self:
        """A copy fitted to `env`. Its `space` is None if the goals still have to be chosen."""
        fitted = super().fitted(env)
        fitted.entries = {entry_name(leaf.path): leaf for leaf in self._candidates(env)}
        if self.goals is not None:
            fitted._set_goals(self.goals)
        return fitted

    def chosen(self, observations: Nest, seed: int) -> Self:
        """A copy of a fitted one whose `goals` come from a random rollout's `observations`."""
        counts: dict[_Goal, int] = {}
        patterns = set()
        for entry, leaf in self.entries.items():
            values = joined(observations, [leaf]).numpy().T
            for element, declared in enumerate(
                zip(*map(np.ravel, useful_bounds(leaf.space)), strict=True)
            ):
                for ends in _ranges(values[element], declared, leaf, self.max_goals):
                    goal = _Goal(entry, element, *ends)
                    met = (goal.ends[0] <= values[element]) & (values[element] <= goal.ends[1])
                    # Goals that are always met together, such as an object and its colour, are one.
                    if not (met.all() or (met.any() and met.tobytes() in patterns)):
                        patterns.add(met.tobytes())
                        counts[goal] = int(met.sum())
        if not counts:
            raise UsageError(
                "FeatureGoals found no goal, since the observation never changed in random play. "
                "List some in FeatureGoals.goals."
            )
        ties = np.random.default_rng(seed).permutation(len(counts))
        kept = np.sort(np.lexsort([ties, np.array([*counts.values()])])[: self.max_goals])
        chosen, found = copy.copy(self), list(counts)
        chosen.goals = [tuple(found[index]) for index in kept]
        return chosen

    def names(self) -> list[str]:
        return [*map(self._name, self._goals), *[_TASK] * self.task_goal] if self.space else []

    def summary(self) -> str:
        """How many goals each element has or, if they are many, each entry."""
        counts = Counter(map(self._element_name, self._goals))
        if len(counts) > _MOST_LISTED:
            counts = Counter(goal.entry for goal in self._goals)
        parts = [f"{count} for {name}" for name, count in counts.items()]
        return ", ".join(parts + [f"1 for {_TASK}"] * self.task_goal)

    def achieved(self, observation: Nest) -> tf.Tensor:
        """1 for each goal that is met, and otherwise 0."""
        x = tf.gather(joined(observation, self.entries.values()), self._columns, axis=1)
        met = as_float((self._low <= x) & (x <= self._high))
        return tf.pad(met, [[0, 0], [0, int(self.task_goal)]])

    def target(self, directive: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(directive, self.size)

    def directive_for(self, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        """A goal that the turn met and did not begin with, or else the last directive."""
        return self.size - 1 - tf.argmax(tf.reverse(tf.nn.relu(end - start), [1]), axis=1)

    def encode(self, target: tf.Tensor, achieved: tf.Tensor) -> list[tf.Tensor]:
        return [target]

    def describe(self, target: tf.Tensor) -> tf.Tensor:
        return tf.argmax(target, axis=1)

    def distance(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        return 1 - as_float(self.reached(achieved, target))

    def reached(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(achieved * target, axis=1) > 0

    def score(
        self, move: Move, reward: tf.Tensor, terminal: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        reached = self.reached(move.end, move.target)
        paid = move.target[:, -1] * tf.clip_by_value(reward, -1.0, 1.0) if self.task_goal else 0.0
        return as_float(reached) + paid, terminal | reached

    def _candidates(self, env: BatchedEnvironment) -> list[Leaf]:
        if self.key is not None:
            return [env.leaves[find_leaf(env.observation_space, self.key, "FeatureGoals.key")]]
        unfit = {env.mask_name, *desired_leaves(env)}
        found = [
            leaf
            for name, leaf in env.leaves.items()
            if not (name in unfit or (may_be_grid(leaf.space) and has_size_of_picture(leaf.space)))
        ]
        if not found:
            raise UsageError(
                "FeatureGoals makes no goals of a picture's pixels, and the observation has "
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
        self._low, self._high = np.array([goal.ends for goal in self._goals], np.float32).T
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
    seen: np.ndarray, declared: tuple[float, float], leaf: Leaf, most: int
) -> list[tuple[Any, Any]]:
    """One element's goals, as (low, high)."""
    low, high = map(float, declared)
    is_box = isinstance(leaf.space, spaces.Box)
    if (seen == np.round(seen)).all():
        # A box's bounds are often only those of its type.
        is_listed = np.isfinite(high - low) and (not is_box or high - low < most)
        values = np.linspace(low, high, int(min(high - low + 1, most))) if is_listed else seen
        return [(int(x), int(x)) for x in np.unique(np.round(values))]
    first, last = np.where(np.isfinite(declared), declared, (seen.min(), seen.max()))
    # Rounded, so that the numbers written into a config are the ones in use.
    cuts = dict.fromkeys(float(f"{x:.4g}") for x in np.linspace(first, last, _INTERVALS + 1)[1:-1])
    return list(itertools.pairwise([None, *cuts, None]))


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
