"""Finds where recorded episodes really end, by checking their flags against their observations.

A reset shows as a jump between two rows, but so does a teleport or a collision. So no single jump
changes anything: only a pattern does, which chance would not give.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.pieces import mapped

_MOST_COLUMNS = 64  # of an observation key, which may be an image
_MOST_COMPARED = 300
_MOST_INTERLEAVED = 256
_FEWEST_MOVES = 6
_FEWEST_FOR_RETURNS = 6  # numbers, which are seldom all near their start by chance
_FEWEST_LOOKALIKES = 4
_MOSTLY, _SELDOM = 0.6, 0.3
_CHANCE = 0.003
_SHORTEST_LIMIT = 4


class Ends(NamedTuple):
    """A flag of each kind for each row, and what was read otherwise than the file says."""

    terminals: np.ndarray
    is_last: np.ndarray
    has_result: np.ndarray  # the observation that its action led to is known
    corrections: list[str]


def ends_as_flagged(terminals: np.ndarray, timeouts: np.ndarray, breaks: np.ndarray | None) -> Ends:
    """Takes the flags at their word.

    `breaks` are the rows whose next observation is not the following row's. None says that the
    file has no next observations.
    """
    is_last = terminals | timeouts | (False if breaks is None else breaks)
    is_last[-1:] = True
    return Ends(terminals, is_last, ~is_last | (breaks is not None), [])


def find_ends(
    name: str,
    observations: Sequence[np.ndarray],
    rewards: np.ndarray | None,
    flags: tuple[np.ndarray, np.ndarray],
    breaks: np.ndarray | None,
    at_every_jump: bool = False,
) -> Ends:
    """Corrects the terminals and timeouts where they are late, early, repeated or missing.

    Refuses jumps that may be resets without a flag, unless episodes end `at_every_jump`.
    """
    moves = _Moves(observations, flags[0] | flags[1], breaks)
    corrections, (terminals, timeouts) = list[str](), flags
    terminals, offset = _corrected("terminals", terminals, moves, corrections)
    timeouts, _ = _corrected("timeouts", timeouts, moves, corrections)
    if offset is None:  # They marked no ends, so neither does one that falls on a timeout.
        terminals = terminals & ~timeouts
    if breaks is None or moves.share(terminals | timeouts, of=breaks) < _SELDOM:
        timeouts = _with_missing_timeouts(terminals, timeouts, moves, corrections)
        if at_every_jump:
            timeouts = timeouts | (moves.is_far & ~terminals)
        elif breaks is None:
            _refuse_unflagged_resets(name, terminals | timeouts, moves)
    ends = ends_as_flagged(terminals, timeouts, breaks)._replace(corrections=corrections)
    if breaks is not None:
        _forget_next_starts(ends, breaks, moves)
    if offset == 1:
        _keep_final_observations(ends, terminals & ~flags[0], rewards)
    return ends


class _Moves:
    """How far the observation changes from each row to the next, against its usual change.

    Attributes:
        jumps: [rows], where that is well above the usual.
        is_far: [rows], where it is far above.
        is_smooth: Whether some number changes gradually, so that a reset would show.
    """

    def __init__(
        self, observations: Sequence[np.ndarray], flags: np.ndarray, breaks: np.ndarray | None
    ) -> None:
        self.columns = [column for x in observations for column in _varying_columns(x)]
        inner = ~(flags | np.roll(flags, 1) | np.roll(flags, -1))
        inner[-1:] = False
        if inner.sum() < _FEWEST_MOVES:
            self.columns = []
        total, weights, self.is_smooth = np.zeros(len(flags)), 0.0, False
        for column in self.columns:
            weight, is_smooth = _add_changes(total, column, inner)
            weights, self.is_smooth = weights + weight, self.is_smooth or is_smooth
        self.sizes = np.expm1(np.divide(total, weights or 1, out=total), out=total)
        threshold = 2 * np.quantile(self.sizes[inner], 0.8) if self.columns else np.inf
        if len(self.columns) >= _FEWEST_FOR_RETURNS:
            returns = _returns_to_start(self.columns)
            self.sizes[returns] = np.maximum(self.sizes[returns], 3 * threshold)
        self.jumps = (self.sizes > threshold) | (False if breaks is None else breaks)
        self.is_far = self.sizes > 2 * threshold
        self._rate = (self.jumps[inner].sum() + 1) / (inner.sum() + 1)

    def share(self, rows: np.ndarray, of: np.ndarray | None = None) -> float:
        """The share of the flagged `rows` that jump. The file's last row cannot tell."""
        hits = (self.jumps if of is None else of)[:-1][rows[:-1]]
        return float(hits.mean()) if hits.size else 0.0

    def mostly_jump(self, rows: np.ndarray) -> bool:
        """Whether most of the flagged `rows` jump, and too many for chance."""
        count, hits = int(rows[:-1].sum()), int((rows & self.jumps)[:-1].sum())
        ways = math.lgamma(count + 1) - math.lgamma(hits + 1) - math.lgamma(count - hits + 1)
        is_rare = ways + hits * math.log(self._rate) < math.log(_CHANCE)
        return hits >= _MOSTLY * count and is_rare

    def states(self, rows: np.ndarray) -> np.ndarray:
        """The observations of these row numbers in standard deviations: [rows, numbers]."""
        return np.stack([x[rows] / (x.std() or 1) for x in map(_finite, self.columns)], axis=1)


def _add_changes(total: np.ndarray, column: np.ndarray, inner: np.ndarray) -> tuple[float, bool]:
    """Adds the weighted changes of a number. Gives that weight, and whether they are gradual."""
    is_index = column.dtype.kind != "f" and column.dtype.itemsize > 1
    change = _finite(column)
    spread = change.std()
    change = _rarity(change) if is_index else _changes(change)
    # The floor is for numbers that only a reset changes, such as a goal.
    usual = max(change.mean(where=inner), 0.1 * change.mean()) or 1.0
    # A number that changes slowly, such as a place, says more than a speed or a contact.
    weight = np.log1p(spread / usual) ** 2
    total += mapped(lambda x: weight * np.log1p(x / usual), change)
    return weight, column.dtype.kind == "f" and usual < 0.5 * spread


def _corrected(
    key: str, flags: np.ndarray, moves: _Moves, corrections: list[str]
) -> tuple[np.ndarray, int | None]:
    """One kind of flag, and by how many rows it was moved on. None says that some were dropped."""
    # A row that stays as it is may be a whole episode, from a fixed start.
    astray = flags & ~moves.jumps & (moves.sizes > 0)
    share = moves.share(flags, of=astray)
    if share < _SELDOM or astray.sum() < 2:
        return flags, 0
    offset = max((-1, 1, -2, 2, -3, 3), key=lambda by: moves.share(_shifted(astray, by)))
    if moves.mostly_jump(_shifted(astray, offset)):
        are_all_astray = moves.share(flags) < _SELDOM
        moved = flags if are_all_astray else astray & _shifted(moves.jumps | flags, -offset)
        when = "late" if offset < 0 else "early"
        corrections.append(
            f"{moved.sum():,} of its {key} lie {abs(offset)} row(s) {when}, so they are moved to "
            "where the observations jump"
        )
        return flags & ~moved | _shifted(moved, offset), offset
    is_repeated = _shifted(flags, 1) | _shifted(flags, -1)
    if moves.is_smooth and moves.share(astray, of=is_repeated) >= _MOSTLY:
        corrections.append(
            f"play goes on after {astray.sum():,} of its {key}, which are repeated, so they end "
            "no episode"
        )
        return flags & ~astray, None
    return flags, 0


def _with_missing_timeouts(
    terminals: np.ndarray, timeouts: np.ndarray, moves: _Moves, corrections: list[str]
) -> np.ndarray:
    """Adds the ends of a time limit that the observations show, and the flags leave out."""
    # Timeouts that lie at no jumps may have been counted with the wrong limit.
    kept = timeouts if moves.share(timeouts) >= _SELDOM else np.zeros_like(timeouts)
    known = terminals | kept
    ages = _ages(known)
    unflagged = np.flatnonzero(moves.jumps & ~known)
    counts = Counter([*ages[unflagged].tolist(), *np.diff(unflagged).tolist()])
    for limit in sorted(x for x, _ in counts.most_common(8) if x >= _SHORTEST_LIMIT):
        due = (ages % limit == 0) & ~known
        due[-1] = False
        seen = (due & moves.jumps).sum() + (ages[known] == limit).sum()
        if seen >= 3 and moves.mostly_jump(due) and _lead_to_starts(due, known, moves):
            corrections.append(
                f"its observations start afresh every {limit:,} steps, so {due.sum():,} timeouts "
                "that it lacks are added"
            )
            return kept | due
    return timeouts


def _lead_to_starts(rows: np.ndarray, known: np.ndarray, moves: _Moves) -> bool:
    """Whether these jumps are as large as the known resets, and land where those do."""
    resets, rows = _some(known & moves.jumps), _some(rows & moves.jumps)
    if len(resets) < _FEWEST_MOVES or not moves.columns:
        return moves.is_far[rows].mean() >= _SELDOM
    is_as_large = np.median(moves.sizes[rows]) >= 0.5 * np.median(moves.sizes[resets])
    are_alike = _are_among(moves.states(rows + 1), moves.states(resets + 1))
    return is_as_large and are_alike.mean() >= _MOSTLY


def _refuse_unflagged_resets(name: str, flags: np.ndarray, moves: _Moves) -> None:
    if not moves.is_smooth and (count := _interleaving(moves.columns)):
        raise UsageError(
            f"{name} seems to take its rows from {count} environments in turn: each is far nearer "
            f"to the row {count} on than to the next. Put each episode's rows together, or add "
            "'next_observations'. If the order is right, set DatasetParameters.episode_ends = "
            "'flags'."
        )
    if moves.is_smooth and len(rows := _unflagged_resets(flags, moves)):
        raise UsageError(
            f"{name} has jumps that look like resets and have no flag, after the rows "
            f"{', '.join(map(str, rows[:5]))}{' and more' * (len(rows) > 5)}. If episodes end "
            "there, add their flags, or set DatasetParameters.episode_ends = 'jumps'. If they are "
            "moves of the task, such as teleports, set it to 'flags'."
        )


def _unflagged_resets(flags: np.ndarray, moves: _Moves) -> np.ndarray:
    """The numbers of the rows whose jumps cannot be told from the flagged ones."""
    resets, rows = _some(flags & moves.jumps), _some(moves.is_far & ~flags)
    if not flags[:-1].any():
        is_apart = moves.sizes[rows] > 4 * np.quantile(moves.sizes[~moves.jumps], 0.99)
        return rows if is_apart.sum() >= 2 else rows[:0]
    if len(resets) < _FEWEST_MOVES or moves.share(flags) < _MOSTLY or not len(rows):
        return rows[:0]
    # If episodes with jumps in them end just at the time limit, their clocks ran on.
    lengths = np.diff(np.flatnonzero(np.append(flags[:-1], True)), prepend=-1)
    is_full = lengths == lengths.max()
    if is_full.sum() > 2 and is_full[np.cumsum(flags)[rows]].any():
        return rows[:0]

    def described(rows: np.ndarray) -> np.ndarray:
        before, after = moves.states(rows), moves.states(rows + 1)
        return np.hstack([before, after, np.abs(after - before)])

    # Teleports resemble each other. Resets resemble flagged ones as often as their numbers say.
    ours, theirs = described(rows), described(resets)
    is_nearer = _nearest(ours, theirs) <= _nearest(ours)
    is_as_large = moves.sizes[rows] >= np.quantile(moves.sizes[resets], 0.05)
    alike = is_nearer & is_as_large & _are_among(ours, theirs)
    expected = len(resets) / (len(resets) + len(rows) - 1)
    # If episodes start anywhere, a few teleports may well land where one has started.
    starts_anywhere = _are_among(moves.states(_some(~flags)), moves.states(resets + 1)).mean() > 0.5
    is_enough = alike.sum() >= (_FEWEST_LOOKALIKES if starts_anywhere else 1)
    return rows[alike] if is_enough and alike.mean() >= 0.5 * expected else rows[:0]


def _forget_next_starts(ends: Ends, breaks: np.ndarray, moves: _Moves) -> None:
    """Drops a last next observation that is really the next episode's first."""
    for kind in (ends.terminals, ends.is_last & ~ends.terminals):
        rows = kind & ~breaks
        rows[-1] = False
        is_habit = moves.share(kind, of=rows) >= _MOSTLY
        # A terminal's result has no value, so little is lost where the moves cannot tell.
        is_unclear = kind is ends.terminals and not moves.is_smooth
        if not (is_habit and (is_unclear or moves.share(rows) >= _MOSTLY)):
            rows &= moves.is_far & moves.is_smooth
        if rows.any():
            ends.has_result[rows] = False
            ends.corrections.append(
                f"{rows.sum():,} of its episodes end with the next one's first observation, which "
                "is left out"
            )


def _keep_final_observations(ends: Ends, moved: np.ndarray, rewards: np.ndarray | None) -> None:
    """A row after a terminal that has neither reward nor result holds the final observation."""
    if not (ends.has_result[moved].any() or (rewards is not None and rewards[moved].any())):
        before = _shifted(moved, -1)
        ends.terminals[moved] = False
        ends.terminals[before] = ends.is_last[before] = ends.has_result[before] = True


def _interleaving(columns: Sequence[np.ndarray]) -> int:
    """How many environments seem to take turns in the rows, or 0."""
    floats = [_finite(x[: 20 * _MOST_INTERLEAVED]) for x in columns if x.dtype.kind == "f"]
    if not floats:
        return 0
    x = np.stack([x / (x.std() or 1) for x in floats], axis=1)
    lags = range(1, max(min(_MOST_INTERLEAVED, len(x) // 10), 1) + 1)
    distances = np.array([np.median(np.abs(x[lag:] - x[:-lag]).mean(axis=1)) for lag in lags])
    # An exact return is a cycle of the task.
    return int(distances.argmin()) + 1 if 0 < distances.min() < _SELDOM * distances[0] else 0


def _varying_columns(x: np.ndarray) -> list[np.ndarray]:
    flat = x.reshape(len(x), math.prod(x.shape[1:]))
    varying = np.flatnonzero(flat.max(axis=0) != flat.min(axis=0))
    return [flat[:, i] for i in varying[:: math.ceil(len(varying) / _MOST_COLUMNS) or 1]]


def _finite(column: np.ndarray) -> np.ndarray:
    values = column.astype(float)
    values[np.isinf(values)] = 0
    return values


def _changes(values: np.ndarray) -> np.ndarray:
    """The size of each row's change, the short way round for what spans a circle."""
    change, span = np.zeros_like(values), np.ptp(values)
    np.abs(np.subtract(values[1:], values[:-1], out=change[:-1]), out=change[:-1])
    for circle in (2 * np.pi, 360):
        if 0.9 * circle < span < 1.001 * circle:
            return np.minimum(change, np.abs(circle - change), out=change)
    return change


def _returns_to_start(columns: Sequence[np.ndarray]) -> np.ndarray:
    """The rows that lead from afar to near the first. A wild body's reset is no larger a move."""
    away = sum((np.abs(x - x[0]) / (x.std() or 1) for x in map(_finite, columns)), np.zeros(1))
    after, usual = np.append(away[1:], np.inf), np.median(away)
    return (after < _SELDOM * usual) & (away > np.maximum(2 * after, 0.5 * usual))


def _rarity(indices: np.ndarray) -> np.ndarray:
    """How rare each row's change is, since that of an index has no meaningful size."""
    changes = np.diff(indices, append=indices[-1])
    _, kind, counts = np.unique(changes, return_inverse=True, return_counts=True)
    return (changes != 0) / counts[kind]


def _ages(flags: np.ndarray) -> np.ndarray:
    """Each row's place in its episode, from 1."""
    ages, firsts = np.ones(len(flags), np.int64), np.flatnonzero(flags[:-1]) + 1
    ages[firsts] -= np.diff(firsts, prepend=0)
    return np.cumsum(ages, out=ages)


def _shifted(flags: np.ndarray, by: int) -> np.ndarray:
    return np.pad(flags, abs(by))[abs(by) - by :][: len(flags)]


def _some(flags: np.ndarray) -> np.ndarray:
    """The numbers of some flagged rows, evenly spread, without the file's last."""
    rows = np.flatnonzero(flags[:-1])
    return rows[:: math.ceil(len(rows) / _MOST_COMPARED) or 1]


def _nearest(points: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """Each point's distance to the nearest of `others`, or else to the nearest other point."""
    pool = points if others is None else others
    distances = np.stack([np.linalg.norm(pool - x, axis=1) for x in points])
    if others is None:
        np.fill_diagonal(distances, np.inf)
    return distances.min(axis=1)


def _are_among(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each point is as near to `others` as those are to each other."""
    return _nearest(points, others) <= np.quantile(_nearest(others), 0.95)
