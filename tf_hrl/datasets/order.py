"""Checks that each row leads to the next, and puts interleaved or shuffled rows in order."""

import math
from collections import Counter

import numpy as np

from tf_hrl.core.resources import check_fits
from tf_hrl.datasets.arrays import Arrays, under
from tf_hrl.datasets.pieces import mapped

ROUNDING = 1e-3  # as of float16, in which one of two copies may have been saved

_MOST_INTERLEAVED = 4096
_MOST_FOR_SPREAD = 1 << 20  # numbers
_BYTES_PER_LINK = 512  # with room to spare, in the dicts that link shuffled rows


def find_breaks(arrays: Arrays) -> np.ndarray:
    """Whether each row leads elsewhere than to the row that follows it."""
    entries = under("observations", arrays)
    breaks = np.zeros(len(arrays[entries[0]]), bool)
    for key in entries if len(breaks) > 1 else ():
        breaks[:-1] |= _differ(arrays[f"next_{key}"][:-1], arrays[key][1:])
    return breaks


def is_scattered(breaks: np.ndarray, flags: np.ndarray) -> bool:
    """Whether most rows within episodes are not followed by their successors."""
    return bool(breaks[~flags].sum() > max(0.5 * (~flags).sum(), 2))


def gathering_order(name: str, arrays: Arrays, is_last: np.ndarray) -> np.ndarray:
    """An order of the rows that puts those of each episode together, as far as that is clear."""
    rows, inner = np.arange(len(is_last)), np.flatnonzero(~is_last)

    def hashes(head: str) -> np.ndarray:
        parts = zip(*(arrays[key] for key in under(head, arrays)), strict=True)
        return np.fromiter((hash(tuple(x.tobytes() for x in row)) for row in parts), np.int64)

    begins, leads = hashes("observations"), hashes("next_observations")
    some = inner[:_MOST_INTERLEAVED]
    for count in range(2, min(_MOST_INTERLEAVED, len(rows) // 2) + 1):
        if (leads[some] == begins[(some + count) % len(rows)])[some + count < len(rows)].all():
            return np.argsort(rows % count, kind="stable")
    what = f"{name} has shuffled rows, and putting them in order"
    check_fits(_BYTES_PER_LINK * len(rows), what, "Save them in the order of play.")
    # Shuffled rows are linked wherever only one leads to an observation, and only one begins there.
    links = Counter(begins.tolist()), Counter(leads[inner].tolist())
    row_at = dict(zip(begins.tolist(), rows.tolist(), strict=True))
    after = {i: row_at[x] for i in inner.tolist() if links[0][x := leads[i]] == links[1][x] == 1}
    order = dict[int, None]()
    for row in [*np.setdiff1d(rows, list(after.values())).tolist(), *rows.tolist()]:
        while row not in order:
            order[row], row = None, after.get(row, row)
    return np.array(list(order))


def _differ(results: np.ndarray, following: np.ndarray) -> np.ndarray:
    axes = tuple(range(1, results.ndim))
    differs = mapped(lambda x, y: (x != y).any(axis=axes), results, following)
    if differs.mean() <= 0.5 or results.dtype.kind != "f":
        return differs
    some = following[:: math.ceil(following.size / _MOST_FOR_SPREAD)]
    spread = np.nan_to_num(some, posinf=0, neginf=0).std(axis=0)

    def beyond_rounding(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        limit = np.minimum(ROUNDING * np.abs(y), 0.1 * spread) + ROUNDING**2 * spread
        return ~np.isclose(x, y, 0, limit).all(axis=axes)

    return mapped(beyond_rounding, results, following)
