"""Says in words what becomes of an entry of the observation."""

import math

import numpy as np
from gymnasium import spaces

from tf_hrl.core.spaces import bounds, is_image, useful_bounds
from tf_hrl.filters.entries import Entry
from tf_hrl.filters.one_hot import one_hot_width
from tf_hrl.filters.reading import Grid, has_size_of_picture


def describe_entry(entry: Entry, shares_statistics: bool) -> str:
    """What the agent gets, and through which steps."""
    if is_image(entry.output):
        result = "a {}x{}x{} picture".format(*entry.output.shape)
    elif width := one_hot_width(entry.output):
        result = f"one-hot, {width:,} inputs"
    else:
        size = math.prod(entry.output.shape)
        result = f"{size:,} {'numbers' if size > 1 else 'number'}"
    steps = entry.reading.steps() + [type(f).__name__ for f in entry.filters]
    if shares_statistics:
        steps.append("with achieved_goal's statistics")
    return f"{result} ({', '.join(steps)})" if steps else result


def note_on(entry: Entry) -> str | None:
    """What may surprise the user about it, as the rest of a sentence that names it."""
    space, is_grid = entry.leaf.space, isinstance(entry.reading, Grid)
    if not isinstance(space, spaces.Box):
        return None
    if is_image(entry.output):
        is_rounded = is_grid and np.dtype(space.dtype).kind == "f"
        return "is read as a picture, and so rounded to 256 levels." if is_rounded else None
    if len(space.shape) in (3, 4) and has_size_of_picture(space):
        return (
            "has the shape of a picture, but is read as one long vector. For convolutions, "
            "declare it as uint8 or from 0 to 1, and apply no filter for vectors to it."
        )
    if entry.normalizer is not None:
        return None
    fix = "Declare the real bounds, or put ObservationNormalization in input_filter."
    if not np.array_equal(bounds(space), useful_bounds(space)):
        return f"has bounds too wide to scale by, so those elements are not scaled. {fix}"
    if is_grid and space.high.min() == 255:
        return f"is scaled from 0..255, which hardly tells small codes apart. {fix}"
    return None
