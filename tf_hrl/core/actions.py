"""Actions with several parts, which the library holds as one vector."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import (
    Leaf,
    bounds,
    box,
    entry_name,
    integer_bounds,
    is_integer_box,
    join,
    left_out,
    named_leaves,
    pick,
)

_NEARLY_HALF = 0.499  # gives the whole numbers at the bounds their full share of the range


class MixedActions(spaces.Box):
    """Choices and numbers in one vector: an index from 0 for each choice, and then the numbers.

    Args:
        choices: How many values each choice has.
        numbers: The flat box of the numbers.
        used: For each combination of choices, which numbers it reads. By default all.
    """

    def __init__(self, choices: Sequence[int], numbers: spaces.Box, used: Any = None) -> None:
        self.choices, self.numbers, self.used = tuple(choices), numbers, used
        last = np.array(self.choices, np.float32) - 1
        super().__init__(np.r_[0 * last, numbers.low], np.r_[last, numbers.high])

    def sample(self, mask: Any = None, probability: Any = None) -> np.ndarray:
        """Draws an action uniformly."""
        action = super().sample()
        action[: len(self.choices)] = self.np_random.integers(self.choices)
        return action

    def __repr__(self) -> str:
        return f"MixedActions({list(self.choices)}, {self.numbers})"


class Part(NamedTuple):
    """One array of a nested action, and where the vector holds it."""

    leaf: Leaf
    columns: slice
    first: Any  # what the vector counts from, which for a choice is its lowest value


class ActionLayout:
    """The way between a `Dict` or `Tuple` of actions and one vector, which has the choices first.

    Attributes:
        nested: The environment's own space.
        space: That of the vector: a `MultiDiscrete`, a `Box` or `MixedActions`.
        parts: Each array, by the name of its exported output.
    """

    def __init__(self, nested: spaces.Space) -> None:
        found = named_leaves(nested)
        if left_out(nested) or not found:
            raise UsageError(
                f"The actions {nested} have a part that is no array. Each part must be a Box, "
                "Discrete, MultiDiscrete or MultiBinary."
            )
        self.nested, self.parts, width = nested, dict[str, Part](), 0
        choices, low, high = list[int](), list[float](), list[float]()
        for name, leaf in sorted(found.items(), key=lambda x: isinstance(x[1].space, spaces.Box)):
            first: Any = 0
            if isinstance(leaf.space, spaces.Box):
                margin = _NEARLY_HALF * is_integer_box(leaf.space)
                low += list(bounds(leaf.space)[0].ravel() - margin)
                high += list(bounds(leaf.space)[1].ravel() + margin)
            else:
                first, last = integer_bounds(leaf.space)
                choices += (last - first + 1).tolist()
            columns = slice(width, width := width + math.prod(leaf.shape))
            self.parts[name.replace("observation", "action", 1)] = Part(leaf, columns, first)
        self.space: Any = MixedActions(choices, box(low, high))
        if not (choices and low):
            self.space = spaces.MultiDiscrete(choices) if choices else box(low, high)
        self.space.layout = self

    def flat(self, action: Any, rows: tuple[int, ...] = ()) -> np.ndarray:
        """Returns a nested action, or a batch of the shape `rows`, as a vector for each."""
        columns = []
        for leaf, span, first in self.parts.values():
            try:
                array = np.asarray(pick(action, leaf.path), float)
                columns.append(array.reshape(*rows, span.stop - span.start) - first)
            except (LookupError, TypeError, ValueError):
                raise UsageError(
                    f"The action {action!r:.100} has no part {entry_name(leaf.path)!r} that fits "
                    f"{leaf.space}."
                ) from None
        return np.concatenate(columns, axis=-1).astype(self.space.dtype)

    def unflat(self, vector: np.ndarray) -> Any:
        """The inverse of `flat`."""
        arrays, rows = {}, vector.shape[:-1]
        for name, (leaf, span, first) in self.parts.items():
            array = (vector[..., span] + first).reshape((*rows, *leaf.shape))
            if isinstance(leaf.space, spaces.Box):
                array = np.round(array) if is_integer_box(leaf.space) else array
                array = np.clip(array.astype(float), leaf.space.low, leaf.space.high)
            arrays[name] = np.asarray(array, leaf.space.dtype)
        return self.nest({n: x if self._is_box(n) else x[()] for n, x in arrays.items()})

    def nest(self, parts: Mapping[str, Any]) -> Any:
        """Returns arrays by the names of `parts`, nested as the environment has them."""
        return join(
            self.nested, {n.replace("action", "observation", 1): parts[n] for n in self.parts}
        )

    def masks(self, mask: Any) -> list[Any]:
        """Returns the masks of the choices, given one that is nested as the action is."""
        return [pick(mask, x.leaf.path) for n, x in self.parts.items() if not self._is_box(n)]

    def _is_box(self, name: str) -> bool:
        return isinstance(self.parts[name].leaf.space, spaces.Box)


def flat_space(actions: spaces.Space) -> Any:
    """Returns the space of one array that stands for an action space."""
    return (
        ActionLayout(actions).space if isinstance(actions, spaces.Dict | spaces.Tuple) else actions
    )


def layout_of(actions: spaces.Space) -> ActionLayout | None:
    """Returns the layout behind a space that `flat_space` has made of a nested one."""
    return getattr(actions, "layout", None)


def nested_space(actions: spaces.Space) -> spaces.Space:
    """The inverse of `flat_space`."""
    return layout.nested if (layout := layout_of(actions)) else actions


def is_continuous(space: spaces.Space) -> bool:
    """Whether every element of an action is a real number."""
    is_box = isinstance(space, spaces.Box) and not isinstance(space, MixedActions)
    return is_box and np.issubdtype(space.dtype, np.floating)
