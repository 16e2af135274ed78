"""Gymnasium spaces as flat, named arrays.

Inside the library an observation is a dict with one batched tensor per leaf of its space. The
keys are the names of the exported model's inputs, and their order never depends on the user's.
Entries that are not arrays of a fixed shape, such as text, are left out.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tf_hrl.core.errors import UsageError

ACTION_MASK = "action_mask"  # a mask that the environment gives beside its observation
ACHIEVED_GOAL = "observation_achieved_goal"
DESIRED_GOAL = "observation_desired_goal"

Path = tuple[str | int, ...]

_LOOSE_WIDTH = 999_999  # from here on, a range only means "large"
_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class Leaf(NamedTuple):
    """One array of an observation, or an action. The shape has no batch axis."""

    path: Path
    space: Any
    shape: tuple[int, ...]
    dtype: str


def is_image(space: spaces.Space) -> bool:
    """Whether `space` holds bytes on two or three axes, which stay uint8 as an image does."""
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3)


def is_integer_box(space: spaces.Space) -> bool:
    """Whether `space` is a box of whole numbers or of flags."""
    return isinstance(space, spaces.Box) and np.dtype(space.dtype).kind in "iub"


def is_goal_dict(space: spaces.Space) -> bool:
    """Whether `space` follows the convention of goal environments."""
    return isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= set(space)


def goal_leaves(space: spaces.Space, key: str) -> dict[str, Leaf]:
    """The arrays under 'achieved_goal' or 'desired_goal'. Joined in this order, they are a goal."""
    under = {name: leaf for name, leaf in leaves(space).items() if leaf.path[:1] == (key,)}
    # By path, since the names of keys that clash are in another order under each goal.
    return dict(sorted(under.items(), key=lambda item: list(map(str, item[1].path))))


def leaf_of(space: spaces.Space, path: Path = ()) -> Leaf:
    """Describes a space that is a single array."""
    if isinstance(space, spaces.Box):
        return Leaf(path, space, space.shape, "uint8" if is_image(space) else "float32")
    if isinstance(space, _ARRAYS):
        return Leaf(path, space, tuple(space.shape or ()), "int64")
    raise UsageError(
        f"The space {space} is not supported where one array is needed, as it is for an action. "
        "Have a wrapper, such as gymnasium's TransformAction, stand for it with one Box, Discrete, "
        "MultiDiscrete or MultiBinary."
    )


def leaves(space: spaces.Space) -> dict[str, Leaf]:
    """The arrays of an observation by input name, in alphabetical order."""
    found = _named_leaves(space, ())
    if not found:
        entries = ", ".join(f"{name} is {kind}" for name, kind in left_out(space).items())
        raise UsageError(
            f"The observation has no numbers of a fixed shape: {entries or 'it is empty'}. Wrap "
            "the environment so that it gives a Box, Discrete, MultiDiscrete or MultiBinary."
        )
    return dict(sorted(found.items()))


def left_out(space: spaces.Space) -> dict[str, str]:
    """The entries that `leaves` leaves out, each with the kind of its space."""
    return {
        entry_name(path): type(entry).__name__
        for path, entry in _walk(space, ())
        if not isinstance(entry, _ARRAYS)
    }


def entry_name(path: Path) -> str:
    """How settings and messages name the observation entry at `path`."""
    return "/".join(map(str, path)) or "observation"


def input_name(path: Path) -> str:
    """The name of the exported input for the entry at `path`, unless another would share it."""
    return re.sub("[^a-z0-9]", "_", _spelt_out(path).lower())


def find_leaf(space: spaces.Space, key: str | None, setting: str) -> str:
    """The input name of the entry `key` ('a/b' when nested); by default, of the main entry."""
    if key is None:
        return main_leaf(space)
    found = leaves(space)
    known = {entry_name(leaf.path): name for name, leaf in found.items() if leaf.path}
    if key in known:
        return known[key]
    # In other scripts, any two keys of one length have the same input name.
    if key.isascii() and (name := input_name(tuple(key.split("/")))) in found:
        return name
    fix = f"Use one of {list(known)}" if known else "The observation is one array, so leave it out"
    problem = "is not an array" if key in left_out(space) else "the observation does not have"
    raise UsageError(f"{setting} is {key!r}, which {problem}. {fix}.")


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
    """The inverse of `split`. An entry that is left out is absent, or in a tuple is ()."""
    names = {leaf.path: name for name, leaf in _named_leaves(space, path).items()}

    def build(node: spaces.Space, at: Path) -> Any:
        if isinstance(node, spaces.Dict):
            kept = spaces.Dict | spaces.Tuple | _ARRAYS
            return {key: build(x, (*at, key)) for key, x in node.items() if isinstance(x, kept)}
        if isinstance(node, spaces.Tuple):
            return tuple(build(child, (*at, index)) for index, child in enumerate(node))
        return flat[names[at]] if at in names else ()

    return build(space, path)


def bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value of each element of a single-array space, as float32."""
    # Environments often write "unbounded" as the largest float.
    low, high = (np.where(np.abs(x) < 1e30, x, np.copysign(np.inf, x)) for x in _ends(space))
    return low.astype(np.float32), high.astype(np.float32)


def useful_bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """`bounds`, but infinite at the far ends of ranges that are too wide to scale by."""
    low, high = bounds(space)
    is_loose = high >= low.astype(np.float64) + _LOOSE_WIDTH
    return (
        np.where(is_loose & (low <= -_LOOSE_WIDTH / 2), np.float32(-np.inf), low),
        np.where(is_loose & (high >= _LOOSE_WIDTH / 2), np.float32(np.inf), high),
    )


def integer_bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The exact bounds of a space of whole numbers, as int64 vectors."""
    low, high = (np.ravel(x).astype(np.int64) for x in _ends(space))
    return low, high


def box(low: Any, high: Any) -> spaces.Box:
    """A float32 box."""
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    return spaces.Box(low, high, low.shape, np.float32)


def _ends(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape), np.ones(space.shape)
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return space.start, space.start + count - 1


def _named_leaves(space: spaces.Space, root: Path) -> dict[str, Leaf]:
    """Entries that would share a name get a suffix, but for the only one that is spelt just so."""
    found = [leaf_of(x, path) for path, x in _walk(space, root) if isinstance(x, _ARRAYS)]
    names = [input_name(leaf.path) for leaf in found]
    if len(set(names)) < len(names):
        uses, spellings = Counter(names), Counter(_spelt_out(leaf.path) for leaf in found)
        for index, (name, leaf) in enumerate(zip(names, found, strict=True)):
            if uses[name] > 1 and (_spelt_out(leaf.path), spellings[name]) != (name, 1):
                keys = ascii([key if isinstance(key, int) else str(key) for key in leaf.path])
                names[index] = f"{name.rstrip('_')}_{hashlib.sha256(keys.encode()).hexdigest()[:8]}"
    return dict(zip(names, found, strict=True))


def _spelt_out(path: Path) -> str:
    return "_".join(map(str, ("observation", *path)))


def _walk(space: spaces.Space, path: Path) -> Iterator[tuple[Path, spaces.Space]]:
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from _walk(child, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space):
            yield from _walk(child, (*path, index))
    else:
        yield path, space
