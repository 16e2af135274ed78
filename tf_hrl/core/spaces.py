"""Gymnasium spaces as flat, named arrays.

Inside the library an observation is a dict with one batched tensor per leaf of its space. The
keys are the names of the exported model's inputs, and their order never depends on the user's.
A `Sequence` is padded to arrays. Other entries without a fixed shape, such as text, have no leaf.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tf_hrl.core.errors import UsageError

ACTION_MASK = "action_mask"  # a mask that the environment gives beside its observation
ACHIEVED_GOAL = "observation_achieved_goal"
DESIRED_GOAL = "observation_desired_goal"
ITEMS, PRESENT = "items", "present"  # the keys of a padded `Sequence`

Path = tuple[str | int, ...]

_LOOSE_WIDTH = 999_999  # from here on, a range only means "large"
_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
_READABLE = spaces.Dict | spaces.Tuple | _ARRAYS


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
        f"The space {space} is not supported where arrays are needed, as they are for an action. "
        "Have a wrapper, such as gymnasium's TransformAction, stand for it with a Box, Discrete, "
        "MultiDiscrete or MultiBinary, or a Dict of those."
    )


def leaves(space: spaces.Space) -> dict[str, Leaf]:
    """The arrays of an observation by input name, in alphabetical order."""
    found = named_leaves(space, ())
    if not found:
        entries = ", ".join(f"{name} is {kind}" for name, kind in left_out(space).items())
        raise UsageError(
            f"The observation has no numbers of a fixed shape: {entries or 'it is empty'}. Wrap "
            "the environment so that it gives a Box, Discrete, MultiDiscrete or MultiBinary."
        )
    return dict(sorted(found.items()))


def left_out(space: spaces.Space) -> dict[str, str]:
    """The entries that `leaves` leaves out, each with the kind of its space."""
    return {entry_name(path): type(x).__name__ for path, x in unreadable(space).items()}


def unreadable(space: spaces.Space) -> dict[Path, spaces.Space]:
    """Gives the entries that are not arrays, by their paths."""
    return {path: entry for path, entry in _walk(space, ()) if not isinstance(entry, _ARRAYS)}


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
    return _nested(
        space, flat, {x.path: name for name, x in named_leaves(space, path).items()}, path
    )


def raw_rows(
    space: spaces.Space, flat: Mapping[str, np.ndarray], origins: Mapping[str, np.ndarray]
) -> list[Any]:
    """Returns a copy of each row of a flat batch, with the nesting, units and types of `space`."""
    found = named_leaves(space)
    arrays = {
        name: (flat[name] + origins[name] if name in origins else flat[name]).astype(x.space.dtype)
        for name, x in found.items()
    }
    names = {leaf.path: name for name, leaf in found.items()}
    rows = (dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True))
    return [_nested(space, row, names, ()) for row in rows]


def _nested(
    node: spaces.Space, flat: Mapping[str, Any], names: Mapping[Path, str], at: Path
) -> Any:
    if at in names:
        return flat[names[at]]
    if isinstance(node, spaces.Dict):
        kept = ((key, x) for key, x in node.items() if isinstance(x, _READABLE))
        return {key: _nested(x, flat, names, (*at, key)) for key, x in kept}
    children = enumerate(node) if isinstance(node, spaces.Tuple) else ()
    return tuple(_nested(child, flat, names, (*at, index)) for index, child in children)


def readable_space(
    space: spaces.Space, max_length: int, ignored: Collection[str] = ()
) -> spaces.Space:
    """Gives `space` without the `ignored` keys, and with each `Sequence` padded to `max_length`."""
    found = set()

    def build(node: Any, path: Path) -> Any:
        if path and entry_name(path) in ignored:
            found.add(entry_name(path))
            return None
        if isinstance(node, spaces.Sequence) and not left_out(node.feature_space):
            items = _repeated(node.feature_space, max_length)
            return spaces.Dict({ITEMS: items, PRESENT: spaces.MultiBinary(max_length)})
        return _with_children(node, lambda key, child: build(child, (*path, key)))

    readable = build(space, ())
    if missing := [key for key in ignored if key not in found]:
        known = [entry_name(path) for path, _ in _walk(space, ()) if path]
        raise UsageError(
            f"EnvironmentParameters.ignored_keys names {missing[0]!r}, which the observation does "
            f"not have. Its keys are {known}."
        )
    return readable


def pad_sequences(space: spaces.Space | None, observation: Any, path: Path = ()) -> Any:
    """Pads the sequences of one observation as a `readable_space` has them.

    What is padded already, or does not fit the space, stays as it is.
    """
    is_dict = isinstance(observation, Mapping)
    if isinstance(space, spaces.Dict) and set(space) == {ITEMS, PRESENT}:
        return observation if is_dict and PRESENT in observation else _pad(space, observation, path)
    if isinstance(space, spaces.Dict) and is_dict:
        known = space.spaces
        return {k: pad_sequences(known.get(k), x, (*path, k)) for k, x in observation.items()}
    if isinstance(space, spaces.Tuple) and isinstance(observation, tuple | list):
        parts = enumerate(zip(space, observation, strict=False))
        return tuple(pad_sequences(child, x, (*path, index)) for index, (child, x) in parts)
    return observation


def centred_space(space: spaces.Space, origins: Mapping[str, np.ndarray]) -> spaces.Space:
    """Gives the space of observations from which `origins`, by input name, have been subtracted."""
    by_path = {leaf.path: origins[name] for name, leaf in leaves(space).items() if name in origins}

    def build(node: Any, path: Path) -> Any:
        if path in by_path:
            ends = (np.where(np.abs(x) < 1e30, x, np.copysign(np.inf, x)) for x in _ends(node))
            return box(*(x - by_path[path] for x in ends))
        return _with_children(node, lambda key, child: build(child, (*path, key)))

    return build(space, ())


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


def _with_children(space: Any, change: Callable[[Any, Any], Any]) -> Any:
    """Applies `change` to each key and child of a Dict or a Tuple. None removes the child."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return space
    pairs: list[Any] = list(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
    changed = [(key, change(key, child)) for key, child in pairs]
    if all(old is new for (_, old), (_, new) in zip(pairs, changed, strict=True)):
        return space
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, child) for key, child in changed if child is not None])
    return spaces.Tuple([spaces.Tuple(()) if child is None else child for _, child in changed])


def _repeated(space: Any, count: int) -> spaces.Space:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _with_children(space, lambda _, child: _repeated(child, count))
    low, high = (np.repeat(np.asarray(x)[None], count, axis=0) for x in _ends(space))
    if isinstance(space, spaces.Box):
        return spaces.Box(low, high, dtype=low.dtype.type)
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary(low.shape)
    return spaces.MultiDiscrete(high - low + 1, start=low)


def _pad(space: Any, sequence: Any, path: Path) -> dict[str, Any]:
    """The sequence is a tuple of items or, with `stack=True`, an item of stacked arrays."""
    present = np.zeros(space[PRESENT].shape, np.int8)
    is_stacked = not isinstance(sequence, tuple | list) or (
        isinstance(space[ITEMS], spaces.Tuple) and any(isinstance(x, np.ndarray) for x in sequence)
    )

    def build(node: Any, at: Path) -> Any:
        if isinstance(node, spaces.Dict):
            return {key: build(child, (*at, key)) for key, child in node.items()}
        if isinstance(node, spaces.Tuple):
            return tuple(build(child, (*at, index)) for index, child in enumerate(node))
        values = pick(sequence, at) if is_stacked else [pick(item, at) for item in sequence]
        if len(values) > len(present):
            raise UsageError(
                f"The sequence {entry_name(path)!r} has {len(values):,} items, and is read up to "
                f"{len(present):,}. Train with a larger EnvironmentParameters.max_sequence_length."
            )
        padded = np.clip(0, *_ends(node)).astype(node.dtype)
        padded[: len(values)] = np.reshape(values, (len(values), *node.shape[1:]))
        present[: len(values)] = 1
        return padded

    return {ITEMS: build(space[ITEMS], ()), PRESENT: present}


def _ends(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape), np.ones(space.shape)
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return space.start, space.start + count - 1


def named_leaves(space: spaces.Space, root: Path = ()) -> dict[str, Leaf]:
    """`leaves` in the space's own order.

    Entries that would share a name get a suffix, but for the only one that is spelt just so.
    """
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
