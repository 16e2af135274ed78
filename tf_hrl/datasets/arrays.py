"""A file's arrays by key: which are needed, what they are called, and whether they agree."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.core.resources import check_fits, describe_bytes
from tf_hrl.core.spaces import ACTION_MASK
from tf_hrl.datasets.episodes import Info, nested
from tf_hrl.datasets.pieces import first_row

FLAGS = ("terminals", "timeouts", "dones", "masks")
USE_A_PART = "Use a part of it: see DatasetParameters.episodes and observation_keys."

_COPIES = 3  # the most that reading and replay take together
_SCALARS = ("rewards", *FLAGS)
_SYNONYMS = {
    "observations": ("obs",),
    "next_observations": ("next_obs",),
    "terminals": ("terminations", "terminated", "terminateds", "terminal"),
    "timeouts": ("truncations", "truncated", "truncateds", "timeout", "time_limits"),
    "dones": ("done",),
}


class Stored(NamedTuple):
    """An array that has not been read yet, and its size in bytes."""

    size: int
    read: Callable[[], Any]


Arrays = dict[str, np.ndarray]
Group = dict[str, Stored]  # by key, 'a/b' when nested


@contextmanager
def explaining(what: str, fix: str) -> Iterator[None]:
    """Goes around a library's reading of a file, since each has exceptions of its own."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        fixes = {FileNotFoundError: "Check its path.", MemoryError: USE_A_PART}
        fix = next((x for kind, x in fixes.items() if isinstance(error, kind)), fix)
        reason = str(error).rstrip(".") or type(error).__name__
        raise UsageError(f"Cannot read {what}: {reason}. {fix}") from None


def check_size(name: str, size: int) -> None:
    """Refuses a dataset of `size` bytes that memory cannot hold, before it is read."""
    what = f"{name} holds {describe_bytes(size)}, and training on it"
    check_fits(_COPIES * size, what, USE_A_PART)


def in_natural_order(names: Sequence[Any]) -> list[Any]:
    """Sorts 'demo_2' before 'demo_10'."""
    return sorted(names, key=lambda x: re.sub(r"\d+", lambda n: n[0].zfill(20), str(x)))


def under(head: str, keys: Mapping[str, Any]) -> list[str]:
    """The key `head` itself, or else those that are nested in it."""
    return [head] if head in keys else sorted(x for x in keys if x.startswith(f"{head}/"))


def entry_of(key: str) -> str:
    """The name of the observation entry that is stored under `key`."""
    return key.partition("/")[2] or "observation"


def needed(name: str, group: Group, entries: Sequence[str] | None) -> Group:
    """What training needs of a group, under the usual names, with only these observations."""
    found: Group = {}
    for head in ("observations", "next_observations", "actions", *_SCALARS):
        own = next((x for x in (head, *_SYNONYMS.get(head, ())) if under(x, group)), head)
        keys = [x for x in under(own, group) if x == own or head not in _SCALARS]
        found |= {head + key.removeprefix(own): group[key] for key in keys}
    known = list(map(entry_of, under("observations", found)))
    if not (known and under("actions", found)):
        raise UsageError(
            f"{name} needs the keys 'observations' and 'actions', but it has {list(group)[:12]}. "
            "Rename them, or add what is missing."
        )
    if absent := [x for x in entries or () if x not in known]:
        raise UsageError(
            f"{name} has no observation {absent[0]!r}. Choose DatasetParameters.observation_keys "
            f"from {known}."
        )
    others = [x for x in known if entries and x not in entries and not x.endswith(ACTION_MASK)]
    return {
        key: x
        for key, x in found.items()
        if not (key.startswith(("observations", "next_")) and entry_of(key) in others)
    }


def load(name: str, group: Group) -> Arrays:
    """Reads what is `needed`, with a row for each action. A last observation becomes a next one."""
    arrays = {key: _numbers(x.read(), key, name) for key, x in group.items()}
    entries, action = under("observations", arrays), under("actions", arrays)[0]
    count, has_next = len(arrays[action]), bool(under("next_observations", arrays))
    if not has_next and all(len(arrays[key]) == count + 1 for key in entries):
        for key in entries:
            arrays[key], arrays[f"next_{key}"] = arrays[key][:-1], arrays[key][1:]
    for key in entries if has_next else ():
        if (after := f"next_{key}") not in arrays or arrays[after].shape != arrays[key].shape:
            found = f"the shape {arrays[after].shape}" if after in arrays else "no such key"
            raise UsageError(
                f"{name} needs {after!r} in the shape of {key!r}, {arrays[key].shape}, but it "
                f"has {found}."
            )
    for key, x in arrays.items():
        is_scalar = key in _SCALARS
        if len(x) != count or (is_scalar and x.size != count):
            raise UsageError(
                f"{name} has {count:,} rows of {action!r}, but {key!r} has the shape {x.shape}. "
                f"Give it one {'number' if is_scalar else 'row'} for each action."
            )
        arrays[key] = x = x.reshape(count) if is_scalar else x
        if key in FLAGS:
            if (row := first_row(lambda x: (x != 0) & (x != 1), x)) is not None:
                raise UsageError(
                    f"{name} has {x[row]} for {key!r} in row {row}, where a flag must be 0 or 1."
                )
            arrays[key] = x != 0
    return arrays


def infos_in(group: Group, count: int, rows: np.ndarray | None = None) -> Iterator[Info]:
    """A dict for each of `count` rows, or for these. A row more is the reset's, and is skipped."""
    arrays = {key[6:]: x.read() for key, x in group.items() if key.startswith("infos/")}
    arrays = {k: x[-count:] for k, x in arrays.items() if np.ndim(x) and len(x) - count in (0, 1)}
    for row in (range(count) if rows is None else rows) if arrays else ():
        yield nested({key: x[row] for key, x in arrays.items()})


def _numbers(values: Any, key: str, name: str) -> np.ndarray:
    """Floats come back as float32 or float64. Only an observation may be infinite: out of range."""
    x = np.asarray(values)
    if x.dtype.kind not in "biuf" or not x.ndim:
        raise UsageError(
            f"{name} has the type {x.dtype} and the shape {x.shape} for {key!r}, which must be an "
            "array of numbers with a row for each step."
        )
    if x.dtype.kind != "f":
        return x.astype(x.dtype.newbyteorder("="), copy=False)

    def is_unusable(x: np.ndarray) -> np.ndarray:
        return ~((np.abs(x) <= np.finfo(np.float32).max) | (np.isinf(x) & ("observations" in key)))

    x = x.astype(np.float32 if x.dtype.itemsize <= 4 else np.float64, copy=False)
    if (row := first_row(is_unusable, x)) is not None:
        raise UsageError(
            f"{name} has NaN, infinity or a value too large for float32 for {key!r} in row {row}. "
            "Correct that value, or leave its episode out."
        )
    return x
