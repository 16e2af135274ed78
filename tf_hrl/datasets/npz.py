"""NumPy archives in the layouts of D4RL and OGBench. Nothing is unpickled."""

import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.episodes import Episodes, check_size, numbers

_KEYS = re.compile(r"(next_)?observations(/.+)?|actions|rewards|terminals|timeouts")
_ROUNDING = 1e-3  # as of float16, in which one of two copies may have been saved
_AS_SAVED = "Save it with numpy.savez, as arrays of numbers."

Arrays = dict[str, np.ndarray]


def read_npz(path: Path, terminals: str = "auto") -> Episodes:
    """The episodes of a file. `terminals` is as in `DatasetParameters`."""
    name, arrays = f"The dataset {path}", _load(path)
    entries = [key for key in arrays if key.startswith("observations")]
    _check_keys(name, arrays, entries)
    terminated, is_last = _endings(name, arrays, terminals)
    has_next = f"next_{entries[0]}" in arrays
    following = {
        key: arrays[f"next_{key}"] if has_next else _shifted(arrays[key], is_last)
        for key in entries
    }
    for key in entries if has_next else ():  # A jump is the end of an episode, marked or not.
        jumps = ~np.isclose(following[key][:-1], arrays[key][1:], _ROUNDING, _ROUNDING**2)
        is_last[:-1] |= jumps.any(axis=tuple(range(1, jumps.ndim)))
    # A cut-off episode's last row has no result, and is only the observation that it ended in.
    rows = np.flatnonzero(has_next | ~is_last | terminated)
    episode = (np.cumsum(is_last) - is_last)[rows]
    lengths = np.unique(episode, return_counts=True)[1]
    ends = np.cumsum(lengths)
    observations = {
        key.partition("/")[2] or key[:-1]: np.insert(
            arrays[key][rows], ends, following[key][rows[ends - 1]], axis=0
        )
        for key in entries
    }
    return Episodes(
        name,
        observations,
        arrays["actions"][rows],
        arrays["rewards"][rows].astype(np.float32) if "rewards" in arrays else None,
        lengths,
        terminated[rows[ends - 1]],
        _observation_space(observations, is_nested=entries != ["observations"]),
        _action_space(arrays["actions"]),
        lambda step: f"row {rows[step]}",
    )


def write_npz(file: IO[bytes], steps: Mapping[str, Any], is_nested: bool) -> None:
    """Writes D4RL's layout. In `steps`, the two observations are dicts of their entries."""
    arrays: dict[str, Any] = {}
    for key, value in steps.items():
        if isinstance(value, Mapping):
            arrays |= {f"{key}/{entry}" if is_nested else key: x for entry, x in value.items()}
        else:
            arrays[key] = value
    np.savez_compressed(file, **arrays)


def _load(path: Path) -> Arrays:
    arrays, key = {}, None
    try:
        with zipfile.ZipFile(path) as archive:
            members = {x.filename.removesuffix(".npy"): x for x in archive.infolist()}
            wanted = {key: x for key, x in sorted(members.items()) if _KEYS.fullmatch(key)}
            if "actions" not in wanted or not any(x.startswith("observations") for x in wanted):
                raise UsageError(
                    f"The dataset {path} needs the keys 'observations' and 'actions', but it has "
                    f"{list(members)[:12]}. Rename them."
                )
            check_size(f"The dataset {path}", sum(x.file_size for x in wanted.values()))
            for key, member in wanted.items():
                with archive.open(member) as file:
                    values = np.lib.format.read_array(file, allow_pickle=False)
                arrays[key] = numbers(values, f"{key!r} in {path}", "row {}".format)
    except UsageError:
        raise
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        what = f"{key!r} in {path}" if key else f"the dataset {path} as an .npz file"
        fix = "Give its path with --dataset." if isinstance(error, FileNotFoundError) else _AS_SAVED
        raise UsageError(f"Cannot read {what}: {str(error).rstrip('.')}. {fix}") from None
    return arrays


def _check_keys(name: str, arrays: Arrays, entries: list[str]) -> None:
    """Refuses shapes that disagree, and makes vectors of columns."""
    count = len(arrays["actions"])
    following = [f"next_{key}" for key in entries]
    if all(len(arrays[key]) == count + 1 for key in entries) and following[0] not in arrays:
        for key, after in zip(entries, following, strict=True):  # The last observation is there.
            arrays[key], arrays[after] = arrays[key][:-1], arrays[key][1:]
        if any(np.any(arrays.get(key, [])[:-1]) for key in ("terminals", "timeouts")):
            raise UsageError(
                f"{name} has several episodes, and one row more of {entries[0]!r} than of "
                "'actions'. Give each episode's last observation in 'next_observations'."
            )
    if any(key.startswith("next_") for key in arrays):
        for key, after in zip(entries, following, strict=True):
            if after not in arrays or arrays[after].shape != arrays[key].shape:
                found = f"the shape {arrays[after].shape}" if after in arrays else "no such key"
                raise UsageError(
                    f"{name} needs {after!r} in the shape of {key!r}, {arrays[key].shape}, but it "
                    f"has {found}."
                )
    for key, x in arrays.items():
        is_scalar = key in ("rewards", "terminals", "timeouts")
        if len(x) != count or (is_scalar and x.size != count):
            raise UsageError(
                f"{name} has {count:,} rows of 'actions', but {key!r} has the shape {x.shape}. "
                f"Give it one {'number' if is_scalar else 'row'} for each action."
            )
        arrays[key] = x.reshape(count) if is_scalar else x


def _endings(name: str, arrays: Arrays, meaning: str) -> tuple[np.ndarray, np.ndarray]:
    """For each row, whether it terminated, and whether it is its episode's last."""
    if not {"terminals", "timeouts"} & arrays.keys():
        raise UsageError(
            f"{name} does not say where its episodes end. Add 'terminals' or 'timeouts', with a "
            "flag for each row."
        )
    never = np.zeros(len(arrays["actions"]), bool)
    marked, timeouts = (arrays.get(key, never) != 0 for key in ("terminals", "timeouts"))
    if meaning == "auto" and "timeouts" not in arrays and "rewards" in arrays and marked.any():
        raise UsageError(
            f"{name} has 'rewards' and 'terminals' but no 'timeouts', so its 'terminals' may be "
            "true ends, as in D4RL, or just the last rows of episodes, as in OGBench. Set "
            "DatasetParameters.terminals to 'terminations' or to 'boundaries'."
        )
    terminates = meaning == "terminations" or (meaning == "auto" and "timeouts" in arrays)
    is_last = marked | timeouts
    is_last[-1:] = True
    return marked & terminates, is_last


def _shifted(x: np.ndarray, is_last: np.ndarray) -> np.ndarray:
    """Each row's successor. After a termination, which needs no value, it is the row itself."""
    return x[np.arange(len(x)) + ~is_last]


def _observation_space(observations: Arrays, is_nested: bool) -> spaces.Space:
    def space_of(x: np.ndarray) -> spaces.Space:
        if x.dtype == np.uint8:
            return spaces.Box(0, 255, x.shape[1:], np.uint8)
        return (
            _index_space(x)
            if x.ndim == 1 and x.dtype.kind != "f"
            else spaces.Box(-np.inf, np.inf, x.shape[1:])
        )

    def nested(prefix: str) -> spaces.Space:
        if prefix[:-1] in observations:
            return space_of(observations[prefix[:-1]])
        below = (x.removeprefix(prefix) for x in observations if x.startswith(prefix))
        keys = sorted({x.partition("/")[0] for x in below})
        return spaces.Dict({key: nested(f"{prefix}{key}/") for key in keys})

    return nested("" if is_nested else "observation/")


def _action_space(actions: np.ndarray) -> spaces.Space:
    """Both layouts have actions within [-1, 1]. Larger ones widen that."""
    if actions.dtype.kind != "f":
        return _index_space(actions)
    bound = np.abs(actions).max(axis=0, initial=1)
    return spaces.Box(-bound, bound, actions.shape[1:])


def _index_space(x: np.ndarray) -> spaces.Space:
    first, last = (np.asarray(y, np.int64) for y in (x.min(0, initial=0), x.max(0, initial=0)))
    if first.size == 1:
        return spaces.Discrete((last - first + 1).item(), start=first.item())
    return spaces.MultiDiscrete(last - first + 1, start=first)
