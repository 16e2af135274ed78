"""NumPy archives in the layouts of D4RL and OGBench. Nothing is unpickled."""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.ends import Ends, ends_as_flagged, find_ends
from tf_hrl.datasets.episodes import Episodes, Info, check_size, infos_by_row, numbers

_SCALARS = ("rewards", "terminals", "timeouts", "dones", "masks")
_KEYS = re.compile("|".join([r"(next_)?observations(/.+)?", "actions", *_SCALARS]))
_SYNONYMS = {
    "terminals": ("terminations", "terminated", "terminateds", "terminal"),
    "timeouts": ("truncations", "truncated", "truncateds", "timeout", "time_limits"),
    "dones": ("done",),
}
_ROUNDING = 1e-3  # as of float16, in which one of two copies may have been saved
_MOST_INTERLEAVED = 4096
_OTHER_FORMATS = {b"\x89HDF": "an HDF5 file", b"\x93NUM": "one .npy array", b"PAR1": "Parquet"}
_AS_SAVED = "Save it with numpy.savez, as arrays of numbers."

Arrays = dict[str, np.ndarray]


def read_npz(path: Path, terminals: str = "auto", episode_ends: str = "auto") -> Episodes:
    """Reads the episodes of a file. The settings are those of `DatasetParameters`."""
    name, arrays = f"The dataset {path}", _load(path)
    entries = [key for key in arrays if key.startswith("observations")]
    _check_keys(name, arrays, entries)
    *flags, terminates = _flags(name, arrays, terminals)
    order, breaks, has_next = np.arange(len(flags[0])), None, f"next_{entries[0]}" in arrays
    if has_next:
        breaks = _breaks(arrays, entries, order)
        if _is_scattered(breaks, flags[0] | flags[1]):
            order = _gathering_order(arrays, entries, flags[0] | flags[1])
            breaks, flags = _breaks(arrays, entries, order), [x[order] for x in flags]
            arrays = {key: x[order] for key, x in arrays.items()}
    if episode_ends == "flags" or not len(order):
        ends = ends_as_flagged(flags[0], flags[1], breaks)
    else:
        observed, rewards = [arrays[key] for key in entries], arrays.get("rewards")
        at_jumps = episode_ends == "jumps"
        ends = find_ends(name, observed, rewards, (flags[0], flags[1]), breaks, at_jumps)
    if (np.diff(order) < 0).any():
        ends.corrections.append("its rows are interleaved or shuffled, so they are put in order")
    terminated = arrays["masks"] == 0 if "masks" in arrays else ends.terminals & terminates
    ends = ends._replace(terminals=terminated, is_last=ends.is_last | terminated)

    # A cut-off episode's last row may have no result, and is then only its last observation.
    rows = np.flatnonzero(ends.has_result | terminated)
    lengths = np.unique((np.cumsum(ends.is_last) - ends.is_last)[rows], return_counts=True)[1]
    stops = np.cumsum(lengths)
    observations = {
        key.partition("/")[2] or key[:-1]: np.insert(
            arrays[key][rows], stops, _results(arrays, key, rows[stops - 1], ends), axis=0
        )
        for key in entries
    }
    in_file = order[rows]
    return Episodes(
        name,
        observations,
        arrays["actions"][rows],
        arrays["rewards"][rows] if "rewards" in arrays else None,
        lengths,
        terminated[rows[stops - 1]],
        _observation_space(observations, is_nested=entries != ["observations"]),
        _action_space(arrays["actions"]),
        where=lambda step: f"row {in_file[step]}",
        infos=partial(_infos, path, in_file, len(order)),
        corrections=ends.corrections,
        is_scattered=breaks is not None and _is_scattered(breaks, flags[0] | flags[1]),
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


def _load(path: Path, keys: re.Pattern[str] = _KEYS) -> Arrays:
    arrays, key = {}, None
    try:
        _refuse_other_formats(path)
        with zipfile.ZipFile(path) as archive:
            members = {x.filename.removesuffix(".npy"): x for x in archive.infolist()}
            for usual, others in _SYNONYMS.items():
                if found := [x for x in (usual, *others) if x in members]:
                    members[usual] = members[found[0]]
            if "actions" not in members or not any(x.startswith("observations") for x in members):
                raise UsageError(
                    f"The dataset {path} needs the keys 'observations' and 'actions', but it has "
                    f"{list(members)[:12]}. Rename them."
                )
            wanted = {key: x for key, x in sorted(members.items()) if keys.fullmatch(key)}
            check_size(f"The dataset {path}", sum(x.file_size for x in wanted.values()))
            for key, member in wanted.items():
                with archive.open(member) as file:
                    values = np.lib.format.read_array(file, allow_pickle=False)
                arrays[key] = numbers(values, key, str(path), "row {}".format)
    except UsageError:
        raise
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        what = f"{key!r} in {path}" if key else f"the dataset {path} as an .npz file"
        fix = "Check its path." if isinstance(error, FileNotFoundError) else _AS_SAVED
        raise UsageError(f"Cannot read {what}: {str(error).rstrip('.')}. {fix}") from None
    return arrays


def _refuse_other_formats(path: Path) -> None:
    with path.open("rb") as file:
        kind = _OTHER_FORMATS.get(file.read(4))
    if kind:
        raise UsageError(
            f"The dataset {path} is {kind}, which tf_hrl does not read. Save its 'observations', "
            "'actions', 'rewards', 'terminals' and 'timeouts' with numpy.savez."
        )


def _infos(path: Path, rows: np.ndarray, count: int) -> Iterator[Info]:
    """Reads the keys 'infos/...' only now, since few environments need them."""
    arrays = {key[6:]: x for key, x in _load(path, re.compile("infos/.+")).items()}
    return infos_by_row({key: x[rows] for key, x in arrays.items() if len(x) == count})


def _check_keys(name: str, arrays: Arrays, entries: list[str]) -> None:
    """Refuses shapes that disagree, and makes vectors of columns."""
    count = len(arrays["actions"])
    following = [f"next_{key}" for key in entries]
    if all(len(arrays[key]) == count + 1 for key in entries) and following[0] not in arrays:
        for key, after in zip(entries, following, strict=True):  # The last observation is there.
            arrays[key], arrays[after] = arrays[key][:-1], arrays[key][1:]
        if any(np.any(arrays.get(key, [])[:-1]) for key in ("terminals", "timeouts", "dones")):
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
        is_scalar = key in _SCALARS
        if len(x) != count or (is_scalar and x.size != count):
            raise UsageError(
                f"{name} has {count:,} rows of 'actions', but {key!r} has the shape {x.shape}. "
                f"Give it one {'number' if is_scalar else 'row'} for each action."
            )
        arrays[key] = x.reshape(count) if is_scalar else x


def _flags(name: str, arrays: Arrays, meaning: str) -> tuple[np.ndarray, np.ndarray, bool]:
    """The terminals, the timeouts, and whether those terminals are terminations."""
    for key in arrays.keys() & _SCALARS[1:]:
        if len(rows := np.flatnonzero((arrays[key] != 0) & (arrays[key] != 1))):
            raise UsageError(
                f"{name} has {arrays[key][rows[0]]} for {key!r} in row {rows[0]}, where a flag "
                "must be 0 or 1."
            )
    if not {"terminals", "timeouts", "dones"} & arrays.keys():
        raise UsageError(
            f"{name} does not say where its episodes end. Add 'terminals' or 'timeouts', with a "
            "flag for each row."
        )
    never = np.zeros(len(arrays["actions"]), bool)
    marked, timeouts, dones = (
        arrays.get(x, never) != 0 for x in ("terminals", "timeouts", "dones")
    )
    if "terminals" in arrays:  # An episode that is done either terminated or timed out.
        timeouts = timeouts | (dones & ~marked)
    else:
        marked = dones & ~timeouts
    is_told_apart = "timeouts" in arrays or {"terminals", "dones"} <= arrays.keys()
    is_ambiguous = not is_told_apart and "masks" not in arrays and "rewards" in arrays
    if meaning == "auto" and is_ambiguous and marked.any():
        raise UsageError(
            f"{name} has 'rewards' and 'terminals' but no 'timeouts', so its 'terminals' may be "
            "true ends, as in D4RL, or just the last rows of episodes, as in OGBench. Set "
            "DatasetParameters.terminals to 'terminations' or to 'boundaries'."
        )
    return marked, timeouts, meaning == "terminations" or (meaning == "auto" and is_told_apart)


def _breaks(arrays: Arrays, entries: list[str], order: np.ndarray) -> np.ndarray:
    """Whether each row, in this order, leads elsewhere than to the row that follows it."""
    breaks = np.zeros(len(order), bool)
    for key in entries if len(order) > 1 else ():
        results, following = arrays[f"next_{key}"][order[:-1]], arrays[key][order[1:]]
        axes = tuple(range(1, results.ndim))
        differs = (results != following).any(axis=axes)
        if differs.mean() > 0.5 and results.dtype.kind == "f":  # One copy may be rounded.
            spread = np.nan_to_num(following, posinf=0, neginf=0).std(axis=0)
            limit = np.minimum(_ROUNDING * np.abs(following), 0.1 * spread) + _ROUNDING**2 * spread
            differs = ~np.isclose(results, following, 0, limit).all(axis=axes)
        breaks[:-1] |= differs
    return breaks


def _is_scattered(breaks: np.ndarray, flags: np.ndarray) -> bool:
    """Whether most rows within episodes are not followed by their successors."""
    return bool(breaks[~flags].sum() > max(0.5 * (~flags).sum(), 2))


def _gathering_order(arrays: Arrays, entries: list[str], is_last: np.ndarray) -> np.ndarray:
    """An order of the rows that puts those of each episode together, as far as that is clear."""
    rows, inner = np.arange(len(is_last)), np.flatnonzero(~is_last)
    begins, leads = (
        np.array([hash(tuple(arrays[side + x][i].tobytes() for x in entries)) for i in rows])
        for side in ("", "next_")
    )
    some = inner[:_MOST_INTERLEAVED]
    for count in range(2, min(_MOST_INTERLEAVED, len(rows) // 2) + 1):
        if (leads[some] == begins[(some + count) % len(rows)])[some + count < len(rows)].all():
            return np.argsort(rows % count, kind="stable")
    # Shuffled rows are linked wherever only one leads to an observation, and only one begins there.
    links = Counter(begins.tolist()), Counter(leads[inner].tolist())
    row_at = dict(zip(begins.tolist(), rows.tolist(), strict=True))
    after = {i: row_at[x] for i in inner.tolist() if links[0][x := leads[i]] == links[1][x] == 1}
    order = dict[int, None]()
    for row in [*np.setdiff1d(rows, list(after.values())).tolist(), *rows.tolist()]:
        while row not in order:
            order[row], row = None, after.get(row, row)
    return np.array(list(order))


def _results(arrays: Arrays, key: str, rows: np.ndarray, ends: Ends) -> np.ndarray:
    """Where the steps in `rows` led. A termination of unknown result ends where it began."""
    is_known = ends.has_result[rows]
    results = arrays[key][rows]
    if f"next_{key}" in arrays:
        results[is_known] = arrays[f"next_{key}"][rows[is_known]]
    else:
        results[is_known] = arrays[key][rows[is_known] + 1]
    return results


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
    """The range of the recorded actions."""
    if actions.dtype.kind != "f" or not len(actions):
        return _index_space(actions)
    low, high = (np.asarray(x, np.float32) for x in (actions.min(axis=0), actions.max(axis=0)))
    slack = (low == high) * (_ROUNDING * np.abs(low) + _ROUNDING**3).astype(np.float32)
    return spaces.Box(low - slack, high + slack, actions.shape[1:])


def _index_space(x: np.ndarray) -> spaces.Space:
    first, last = (np.asarray(y, np.int64) for y in (x.min(0, initial=0), x.max(0, initial=0)))
    if first.size == 1:
        return spaces.Discrete((last - first + 1).item(), start=first.item())
    return spaces.MultiDiscrete(last - first + 1, start=first)
