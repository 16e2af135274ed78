"""A goal environment's goals, nested as it has them and flat as training has them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_hrl.core.checks import check_indices
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import Leaf, goal_leaves, is_goal_dict, join, leaves

GOAL_KEYS = ("achieved_goal", "desired_goal")


class GoalLayout:
    """Hindsight puts one goal in the other's place, so both have the layout of `achieved_goal`.

    Attributes:
        names: For each of the two goals, the observation's arrays that are joined to make it.
        size: The numbers in a flat goal.
    """

    def __init__(self, space: spaces.Space, origins: Mapping[str, np.ndarray]) -> None:
        achieved, desired = (goal_leaves(space, key) for key in GOAL_KEYS)
        if not (is_goal_dict(space) and achieved and _form(achieved) == _form(desired)):
            raise UsageError(
                "A goal environment's observation is a Dict whose achieved_goal and desired_goal "
                f"have the same entries and sizes, but this one is {space}."
            )
        self.names, self._leaves = (list(achieved), list(desired)), achieved
        self._nested_names = join(space, {name: name for name in leaves(space)})["achieved_goal"]
        self.size, self._origins = sum(size for _, size in _form(achieved)), origins

    def goals_in(self, observation: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Gives a flat observation's achieved and desired goals, each as float32 [B, size]."""
        achieved, desired = (
            np.hstack([observation[x].reshape(len(observation[x]), -1) for x in names])
            for names in self.names
        )
        return achieved.astype(np.float32), desired.astype(np.float32)

    def nest(self, goals: Any, shaped: Callable[[Any, Leaf, np.ndarray | None], Any]) -> Any:
        """Nests flat goals [B, size]. `shaped` restores columns, given their leaf and origin."""
        parts, start = {}, 0
        for name, leaf in self._leaves.items():
            end = start + math.prod(leaf.shape)
            parts[name], start = shaped(goals[:, start:end], leaf, self._origins.get(name)), end
        return map_nested(parts.get, self._nested_names)


def chosen_elements(space: spaces.Space, indices: Sequence[int]) -> spaces.Box:
    """Gives the space of goals that are these elements of an observation."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 1:
        raise UsageError(
            f"EnvironmentParameters.goal_indices needs an observation that is one vector, and this "
            f"is {space}. Leave it out, and give the observation an 'achieved_goal'."
        )
    check_indices("EnvironmentParameters.goal_indices", indices, space.shape[0])
    low, high = space.low.take(indices), space.high.take(indices)
    return spaces.Box(low, high, dtype=low.dtype.type)


def map_nested(function: Callable[[Any], Any], nest: Any) -> Any:
    """Applies a function to each array of a nested goal."""
    if isinstance(nest, Mapping):
        return {key: map_nested(function, x) for key, x in nest.items()}
    if isinstance(nest, tuple):
        return tuple(map_nested(function, x) for x in nest)
    return function(nest)


def _form(goal: Mapping[str, Leaf]) -> list[tuple[Any, int]]:
    return [(leaf.path[1:], math.prod(leaf.shape)) for leaf in goal.values()]
