"""Makes episodes of the two layouts that files have: one long table, or one for each episode."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, compress

import numpy as np
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.arrays import (
    FLAGS,
    Arrays,
    Group,
    check_size,
    entry_of,
    infos_in,
    load,
    needed,
    under,
)
from tf_hrl.datasets.ends import ends_as_flagged, find_ends
from tf_hrl.datasets.episodes import Episodes, Info, nested
from tf_hrl.datasets.order import ROUNDING, find_breaks, gathering_order, is_scattered
from tf_hrl.datasets.parameters import DatasetParameters

_SAY_WHICH = "Set DatasetParameters.terminals to 'terminations' or to 'boundaries'."


def read_table(name: str, table: Callable[[], Group], parameters: DatasetParameters) -> Episodes:
    """Reads rows whose flags say where episodes end. The table is asked again for its infos."""
    group = needed(name, table(), parameters.observation_keys)
    check_size(name, sum(x.size for x in group.values()))
    arrays = load(name, group)
    terminals, timeouts, is_clear = _flags(arrays)
    _check_flags(name, group, arrays, is_clear or parameters.terminals != "auto")
    entries, count, order, breaks = under("observations", arrays), len(terminals), None, None
    if under("next_observations", arrays):
        breaks = find_breaks(arrays)
        if is_scattered(breaks, terminals | timeouts):
            order = gathering_order(name, arrays, terminals | timeouts)
            for key in arrays:
                arrays[key] = arrays[key][order]
            breaks, terminals, timeouts = find_breaks(arrays), terminals[order], timeouts[order]
    if parameters.episode_ends == "flags" or not count:
        ends = ends_as_flagged(terminals, timeouts, breaks)
    else:
        flags, at_jumps = (terminals, timeouts), parameters.episode_ends == "jumps"
        rewards = arrays.get("rewards")
        ends = find_ends(name, [arrays[x] for x in entries], rewards, flags, breaks, at_jumps)
    if order is not None and (np.diff(order) < 0).any():
        ends.corrections.append("its rows are interleaved or shuffled, so they are put in order")
    terminated = _terminated(arrays, ends.terminals, is_clear, parameters)
    lasts = np.flatnonzero(ends.is_last | terminated)
    following = np.minimum(lasts + 1, count - 1)
    for key in entries:
        after = f"next_{key}"
        arrays[after] = arrays[key][following] if breaks is None else arrays[after][lasts]
    episodes = _cut(
        name,
        arrays,
        (lasts, ends.has_result[lasts], terminated[lasts]),
        lambda row: f"row {row if order is None else order[row]}",
        lambda: infos_in(table(), count, order),
        parameters.picked,
    )
    in_no_order = breaks is not None and is_scattered(breaks, terminals | timeouts)
    return replace(episodes, corrections=ends.corrections, is_scattered=in_no_order)


def read_groups(
    name: str,
    groups: Callable[[], Iterator[tuple[str, Group]]],
    parameters: DatasetParameters,
    size: int | None = None,
    may_play_on: bool = True,
) -> Episodes:
    """Reads one episode from each labelled group. Only the flags of its last row count.

    Args:
        name: How messages name the dataset.
        groups: Goes through them anew on each call.
        parameters: Their `episodes` must have been applied already.
        size: The bytes of all the groups, if those do not know their own.
        may_play_on: Whether the format lets an episode go on after a flag.
    """

    def each() -> Iterator[tuple[str, str, Group]]:
        for label, group in groups():
            own = f"{name}, in {label},"
            yield label, own, needed(own, group, parameters.observation_keys)

    check_size(name, size or sum(x.size for *_, group in each() for x in group.values()))
    columns, labels, counts = dict[str, _Column](), list[str](), list[int]()
    for label, own, group in each():
        arrays = load(own, group)
        labels.append(label)
        counts.append(len(arrays[under("actions", arrays)[0]]))
        if counts[-1]:
            _check_one_episode(own, group, arrays, may_play_on)
            columns = columns or {key: _Column(x) for key, x in arrays.items()}
            _check_alike(own, arrays, columns)
            for key, x in arrays.items():
                columns[key].append(x[-1:] if key in FLAGS or key.startswith("next_") else x)
    if not columns:
        raise UsageError(f"{name} has no steps. Record some episodes first.")
    arrays = {key: columns.pop(key).array() for key in list(columns)}
    stops = np.cumsum(counts)
    lasts = stops[np.flatnonzero(counts)] - 1
    terminals, _, is_clear = _flags(arrays, len(lasts))
    # Flags that some episodes lack are no mere boundaries, but a short one may be unfinished.
    lengths = np.diff(lasts, prepend=-1)
    may_tell = (lengths == lengths.max()) | ("terminals" in arrays)
    is_clear |= (may_tell & ~terminals).any()
    terminated = _terminated(arrays, terminals, is_clear, parameters)
    has_result = np.full(len(lasts), bool(under("next_observations", arrays)))
    doubt = None
    if parameters.terminals == "auto" and not is_clear and "masks" not in arrays:
        doubt = (
            f"{name} flags the last row of its longest episodes, so the task may have ended there, "
            f"or just the recording. {_SAY_WHICH}"
        )

    def place(row: int) -> str:
        index = np.searchsorted(stops, row, "right")
        return f"{labels[index]}, row {row - stops[index] + counts[index]}"

    def infos() -> Iterator[Info]:
        pairs = zip(groups(), counts, strict=True)
        return chain.from_iterable(infos_in(group, count) for (_, group), count in pairs)

    return replace(_cut(name, arrays, (lasts, has_result, terminated), place, infos), doubt=doubt)


class _Column:
    """Rows in one buffer that grows. A list of arrays would have to be copied to join them."""

    def __init__(self, like: np.ndarray) -> None:
        self.shape, self._dtype, self._bytes, self._rows = (
            like.shape[1:],
            like.dtype,
            bytearray(),
            0,
        )

    def append(self, x: np.ndarray) -> None:
        if (dtype := np.promote_types(self._dtype, x.dtype)) != self._dtype:
            self._bytes, self._dtype = bytearray(self.array().astype(dtype).data), dtype
        self._bytes.extend(np.ascontiguousarray(x, dtype).data)
        self._rows += len(x)

    def array(self) -> np.ndarray:
        return np.frombuffer(self._bytes, self._dtype).reshape(self._rows, *self.shape)


def _check_alike(name: str, arrays: Arrays, columns: dict[str, _Column]) -> None:
    for key in sorted({*arrays, *columns}):
        own = f"rows of shape {arrays[key].shape[1:]}" if key in arrays else "nothing"
        first = f"rows of shape {columns[key].shape}" if key in columns else "nothing"
        if own != first:
            raise UsageError(
                f"{name} has {own} for {key!r}, where the first episode has {first}. Record all "
                "episodes alike, or leave that one out."
            )


def _check_one_episode(name: str, group: Group, arrays: Arrays, may_play_on: bool) -> None:
    goes_on = ~np.logical_or(*_flags(arrays)[:2]) & arrays.get("masks", True)
    ends = np.append(~goes_on[:-1] & goes_on[1:] & (not may_play_on), False)
    if under("next_observations", group):
        ends |= find_breaks(arrays)
    if ends.any():
        raise UsageError(
            f"{name} must be one episode, but its flags or its next observations end one in row "
            f"{ends.argmax()}. Save each episode apart, or all of them as one table."
        )


def _flags(arrays: Arrays, count: int | None = None) -> tuple[np.ndarray, np.ndarray, bool]:
    """The terminals, the timeouts, and whether the file tells the two apart."""
    never = np.zeros(count or len(arrays[under("actions", arrays)[0]]), bool)
    terminals, timeouts, dones = (arrays.get(key, never) for key in FLAGS[:3])
    is_clear = "timeouts" in arrays or {"terminals", "dones"} <= arrays.keys()
    if "terminals" in arrays:  # An episode that is done either terminated or timed out.
        return terminals, timeouts | (dones & ~terminals), is_clear
    return dones & ~timeouts, timeouts, is_clear


def _check_flags(name: str, group: Group, arrays: Arrays, is_clear: bool) -> None:
    terminals, timeouts, _ = _flags(arrays)
    if not arrays.keys() & FLAGS[:3]:
        raise UsageError(
            f"{name} does not say where its episodes end. Add 'terminals' or 'timeouts', with a "
            "flag for each row."
        )
    has_last_observation = arrays.keys() != group.keys()
    if has_last_observation and (terminals | timeouts)[:-1].any():
        raise UsageError(
            f"{name} has several episodes, and one row more of 'observations' than of 'actions'. "
            "Give each episode's last observation in 'next_observations'."
        )
    if not is_clear and "masks" not in arrays and "rewards" in arrays and terminals.any():
        raise UsageError(
            f"{name} has 'rewards' and 'terminals' but no 'timeouts', so its 'terminals' may be "
            f"true ends, as in D4RL, or just the last rows of episodes, as in OGBench. {_SAY_WHICH}"
        )


def _terminated(
    arrays: Arrays, terminals: np.ndarray, is_clear: bool, parameters: DatasetParameters
) -> np.ndarray:
    if "masks" in arrays:
        return ~arrays["masks"]
    is_auto = parameters.terminals == "auto"
    return terminals & (is_clear if is_auto else parameters.terminals == "terminations")


def _cut(
    name: str,
    arrays: Arrays,
    ends: tuple[np.ndarray, np.ndarray, np.ndarray],
    place: Callable[[int], str],
    infos: Callable[[], Iterator[Info]],
    pick: Callable[[int], np.ndarray] = np.arange,
) -> Episodes:
    """Takes the rows out of `arrays`, whose next observations are those of the last rows alone.

    `ends` has each episode's last row, whether that row's result is known, and whether it
    terminated. Without a result, a termination ends where it began, and any other last row is only
    the last observation.
    """
    lasts, has_result, terminated = ends
    spans = np.diff(lasts, prepend=-1)
    lengths = spans - ~(has_result | terminated)
    kept = np.flatnonzero(lengths)[pick(int(np.count_nonzero(lengths)))]
    is_step = np.repeat(np.bincount(kept, minlength=len(lasts)) > 0, spans)
    is_step[lasts] &= has_result | terminated
    copies = is_step.astype(np.intp)
    copies[lasts[kept]] += 1
    finals, is_known = np.cumsum(lengths[kept] + 1) - 1, has_result[kept]
    observations, is_nested = {}, "observations" not in arrays
    for key in under("observations", arrays):
        observations[entry_of(key)] = x = np.repeat(arrays.pop(key), copies, axis=0)
        if is_known.any():
            x[finals[is_known]] = arrays.pop(f"next_{key}")[kept[is_known]]
    del copies
    observed = {entry: _observed_space(x) for entry, x in observations.items()}
    ranges = {key: _action_space(arrays[key]) for key in under("actions", arrays)}
    return Episodes(
        name,
        observations,
        nested({key: arrays.pop(key)[is_step] for key in ranges})["actions"],
        arrays.pop("rewards")[is_step] if "rewards" in arrays else None,
        lengths[kept],
        terminated[kept],
        nested(observed, spaces.Dict) if is_nested else observed["observation"],
        nested(ranges, spaces.Dict)["actions"],
        where=lambda step: place(np.flatnonzero(is_step)[step]),
        infos=lambda: compress(infos(), is_step),
    )


def _observed_space(x: np.ndarray) -> spaces.Space:
    if x.dtype == np.uint8:
        return spaces.Box(0, 255, x.shape[1:], np.uint8)
    is_index = x.ndim == 1 and x.dtype.kind != "f"
    return _index_space(x) if is_index else spaces.Box(-np.inf, np.inf, x.shape[1:])


def _action_space(actions: np.ndarray) -> spaces.Space:
    """The range of the recorded actions."""
    if actions.dtype.kind != "f" or not len(actions):
        return _index_space(actions)
    low, high = (np.asarray(x, np.float32) for x in (actions.min(axis=0), actions.max(axis=0)))
    slack = (low == high) * (ROUNDING * np.abs(low) + ROUNDING**3).astype(np.float32)
    return spaces.Box(low - slack, high + slack, actions.shape[1:])


def _index_space(x: np.ndarray) -> spaces.Space:
    first, last = (np.asarray(y, np.int64) for y in (x.min(0, initial=0), x.max(0, initial=0)))
    if first.size == 1:
        return spaces.Discrete((last - first + 1).item(), start=first.item())
    return spaces.MultiDiscrete(last - first + 1, start=first)
