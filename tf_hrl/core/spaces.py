"""Gymnasium spaces as flat, named arrays.

Inside the library an observation is a dict with one batched tensor per leaf of its space. The
keys are the names of the exported model's inputs, and their order never depends on the user's.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tf_hrl.core.errors import UsageError

ACTION_MASK = "action_mask"  # a mask that the environment gives beside its observation
ACHIEVED_GOAL = "observation_achieved_goal"
DESIRED_GOAL = "observation_desired_goal"

Path = tuple[str | int, ...]


class Leaf(NamedTuple):
    """One array of an observation, or an action. The shape has no batch axis."""

    path: Path
    space: Any
    shape: tuple[int, ...]
    dtype: str


def is_image(space: spaces.Space) -> bool:
    """Whether `space` holds uint8 pixels, as [height, width] or [height, width, channels]."""
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3)


def is_goal_dict(space: spaces.Space) -> bool:
    """Whether `space` follows the convention of goal environments."""
    return isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= set(space)


def goal_leaves(space: spaces.Space, key: str) -> dict[str, Leaf]:
    """The arrays under 'achieved_goal' or 'desired_goal'. Joined in this order, they are a goal."""
    return {name: leaf for name, leaf in leaves(space).items() if leaf.path[:1] == (key,)}


def leaf_of(space: spaces.Space, path: Path = ()) -> Leaf:
    """Describes a space that is a single array."""
    if isinstance(space, spaces.Box):
        return Leaf(path, space, space.shape, "uint8" if is_image(space) else "float32")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return Leaf(path, space, tuple(space.shape or ()), "int64")
    raise UsageError(
        f"The space {space} is not supported. Wrap the environment so that it uses Box, Discrete, "
        "MultiDiscrete or MultiBinary spaces; observations may nest them in Dict and Tuple."
    )


def leaves(space: spaces.Space) -> dict[str, Leaf]:
    """The arrays of an observation by input name, in alphabetical order."""
    found: dict[str, Leaf] = {}
    for leaf in _walk(space, ()):
        name = input_name(leaf.path)
        if name in found:
            raise UsageError(
                f"The observation entries {list(found[name].path)} and {list(leaf.path)} would "
                f"both be the exported input {name!r}. Rename one of them."
            )
        found[name] = leaf
    return dict(sorted(found.items()))


def input_name(path: Path) -> str:
    """The name of the exported input for the observation entry at `path`."""
    return re.sub("[^a-z0-9]", "_", "_".join(map(str, ("observation", *path))).lower())


def find_leaf(space: spaces.Space, key: str | None, setting: str) -> str:
    """The input name of the entry `key` ('a/b' when nested); by default, of the main entry."""
    names = list(leaves(space))
    if key is None:
        return main_leaf(space)
    name = input_name(tuple(key.split("/")))
    if name not in names:
        known = ["/".join(map(str, leaf.path)) for leaf in leaves(space).values() if leaf.path]
        fix = f"Use one of {known}" if known else "The observation is one array, so leave it out"
        raise UsageError(f"{setting} is {key!r}, which the observation does not have. {fix}.")
    return name


def main_leaf(space: spaces.Space) -> str:
    """The entry that conditions see as `state`: the one named 'observation', or the first."""
    names = list(leaves(space))
    return "observation_observation" if "observation_observation" in names else names[0]


def split(space: spaces.Space, value: Any) -> dict[str, Any]:
    """Turns a nested observation into a flat dict."""
    return {name: pick(value, leaf.path) for name, leaf in leaves(space).items()}


def pick(value: Any, path: Path) -> Any:
    """The entry of a nested observation at `path`."""
    for key in path:
        value = value[key]
    return value


def join(space: spaces.Space, flat: Mapping[str, Any], path: Path = ()) -> Any:
    """The inverse of `split`."""
    if isinstance(space, spaces.Dict):
        return {key: join(child, flat, (*path, key)) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(join(child, flat, (*path, index)) for index, child in enumerate(space))
    return flat[input_name(path)]


def bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value of each element of a single-array space, as float32."""
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low, high = space.start, space.start + count - 1
    # Environments often write "unbounded" as the largest float.
    low, high = (np.where(np.abs(x) < 1e30, x, np.copysign(np.inf, x)) for x in (low, high))
    return low.astype(np.float32), high.astype(np.float32)


def box(low: Any, high: Any) -> spaces.Box:
    """A float32 box."""
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    return spaces.Box(low, high, low.shape, np.float32)


def _walk(space: spaces.Space, path: Path) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from _walk(child, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space):
            yield from _walk(child, (*path, index))
    else:
        yield leaf_of(space, path)
