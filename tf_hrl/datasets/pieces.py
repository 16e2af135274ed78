"""Works through large arrays a piece at a time, so that no temporary copy is as large as they."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

ALIGNMENT = 64  # in bytes. TensorFlow can use an array that begins at a multiple without a copy.

_PIECE, _SAMPLE = 1 << 18, 1 << 20  # in numbers
_STRETCH, _FEWEST_STRETCHES = 1024, 4
_MOST_COLUMNS = 1024


def pieces(x: np.ndarray) -> Iterator[slice]:
    """The rows of `x`, a few at a time."""
    step = math.ceil(_PIECE / max(math.prod(x.shape[1:]), 1))
    return (slice(at, at + step) for at in range(0, len(x), step))


def mapped(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """What a function that keeps rows apart gives for all the rows, in a new and aligned array."""
    first = function(*(x[:1] for x in arrays))
    size = len(arrays[0]) * first.nbytes
    room = np.empty(size + ALIGNMENT, np.uint8)
    result = room[-room.ctypes.data % ALIGNMENT :][:size].view(first.dtype)
    result = result.reshape(len(arrays[0]), *first.shape[1:])
    for part in pieces(arrays[0]):
        result[part] = function(*(x[part] for x in arrays))
    return result


def first_row(test: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> int | None:
    """The first row in which `test` is true of some number."""
    for part in pieces(x):
        if (found := test(x[part])).any():
            return part.start + int(np.nonzero(found)[0][0])
    return None


def telling_rows(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The rows to estimate from: all, or even stretches and those around each column's extremes."""
    count, width = len(arrays[0]), sum(x[0].size for x in arrays)
    stretches = max(_SAMPLE // (max(width, 1) * _STRETCH), _FEWEST_STRETCHES)
    if count <= stretches * _STRETCH:
        return np.arange(count)
    firsts = np.linspace(0, count - _STRETCH, stretches, dtype=np.int64)
    rows = [(firsts[:, None] + np.arange(_STRETCH)).ravel()]
    for x in (x.reshape(count, -1) for x in arrays if 0 < x[0].size <= _MOST_COLUMNS):
        for find in (np.argmin, np.argmax):
            best = np.stack([part.start + find(x[part], axis=0) for part in pieces(x)])
            extremes = best[find(np.take_along_axis(x, best, 0), axis=0), np.arange(x.shape[1])]
            rows += [extremes, np.maximum(extremes - 1, 0)]
    return np.unique(np.concatenate(rows))
