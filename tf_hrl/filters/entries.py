"""Decides how each entry of an observation is read, and which filters it passes through."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import (
    Leaf,
    bounds,
    box,
    entry_name,
    find_leaf,
    goal_leaves,
    integer_bounds,
    is_image,
    leaves,
    main_leaf,
    useful_bounds,
)
from tf_hrl.core.tensors import as_float, flatten_rows
from tf_hrl.core.transitions import FeatureEntry
from tf_hrl.filters.image import BytesToFloats, FrameStack
from tf_hrl.filters.observation import (
    Categories,
    ObservationClipping,
    ObservationFilter,
    ObservationNormalization,
    ObservationRescale,
    ObservationSelection,
)

# The shortest side of a picture. Smaller arrays of bytes are mostly codes, such as MiniGrid's.
_MIN_BYTE_SIDE = 16
# Likewise for other types, by the number of axes. Tables of floats are common, so it is longer.
_MIN_OTHER_SIDE = {2: 64, 3: 32, 4: 32}
_PICTURE_RANGES = ((0, 1), (-1, 1), (0, 255))
_MAX_COLOURS = 4


class Reading:
    """Takes an entry as it is, and gives a scalar an axis. `space` is what the filters get."""

    frames = 1  # the length of the first axis, if that may be a stack of frames

    def __init__(self, space: Any) -> None:
        self.space = space

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return x if tuple(x.shape[1:]) == self.space.shape else tf.expand_dims(x, -1)

    def steps(self) -> list[str]:
        """What it does, in words."""
        return []


class Grid(Reading):
    """Bytes as [height, width, channels]. A stack's frames lie along the channels, oldest first.

    A picture is stretched from its bounds to 0..255. Any other grid keeps its values.
    """

    def __init__(self, declared: spaces.Box, is_picture: bool) -> None:
        self.is_picture, self._declared = is_picture, declared
        self._axes, self._shape = _layout(declared.shape)
        self.frames = declared.shape[0] if self._axes[0] else 1
        low, high = (x.transpose(self._axes).reshape(self._shape) for x in bounds(declared))
        self._stretch = None
        if is_picture:
            if (low != 0).any() or (high != 255).any() or declared.dtype != np.uint8:
                # One range for all pixels, since convolutions share their weights.
                self._stretch = float(low.min()), float(high.max())
            low, high = np.zeros_like(low), np.full_like(high, 255)
        super().__init__(spaces.Box(low.astype(np.uint8), high.astype(np.uint8), dtype=np.uint8))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        if self._stretch is not None:
            low, high = self._stretch
            x = (as_float(x) - low) * (255 / max(high - low, 1))
            x = tf.clip_by_value(x, 0, 255) + 0.5
        x = tf.cast(x, tf.uint8)
        if self._axes[0]:
            x = tf.transpose(x, [0, *(axis + 1 for axis in self._axes)])
        return x if tuple(x.shape[1:]) == self._shape else tf.reshape(x, [-1, *self._shape])

    def steps(self) -> list[str]:
        steps = []
        if self._axes[0]:
            steps.append(f"axes moved from {self._declared.shape} to {self._shape}")
        if self._stretch not in (None, (0, 255)):
            steps.append("{:g}..{:g} stretched to 0..255".format(*self._stretch or ()))
        return steps


def plain_reading(space: Any, reading_version: int) -> Reading:
    """Numbers as numbers. Version 1 takes all bytes on two or three axes for a picture."""
    if not isinstance(space, spaces.Box):
        return Reading(space)
    if reading_version == 1 and is_image(space):
        return Reading(spaces.Box(0, 255, (*space.shape, 1)[:3], np.uint8))
    ends = bounds(space) if reading_version == 1 else useful_bounds(space)
    return Reading(box(*map(np.atleast_1d, ends)))


def may_be_grid(space: Any) -> bool:
    """Whether an entry can be held as a grid of bytes: it is one, or has a picture's range."""
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3, 4) or 0 in space.shape:
        return False
    ranges = ((space.low == a).all() and (space.high == b).all() for a, b in _PICTURE_RANGES)
    return space.dtype == np.uint8 or any(ranges)


def has_size_of_picture(space: spaces.Box) -> bool:
    """Whether a box of two to four axes is high and wide enough for convolutions."""
    side = _MIN_BYTE_SIDE if space.dtype == np.uint8 else _MIN_OTHER_SIDE[len(space.shape)]
    return min(_layout(space.shape)[1][:2]) >= side


def _layout(shape: tuple[int, ...]) -> tuple[list[int], tuple[int, ...]]:
    """The order of axes that puts height and width first, and the shape with one more axis."""
    frame = shape[-3:]
    channels_first = len(frame) == 3 and frame[0] < min(frame[1:]) and frame[2] > _MAX_COLOURS
    height = len(shape) - len(frame) + channels_first
    others = [axis for axis in range(len(shape)) if axis not in (height, height + 1)]
    channels = math.prod(shape[axis] for axis in others)
    return [height, height + 1, *others], (shape[height], shape[height + 1], channels)


_LOG = logging.getLogger(__name__)
_MAX_ONE_HOT = 100_000
_OLD_MIN_STD = 0.02  # the default with which formats 1 and 2 were trained
_SCALES = ObservationRescale | ObservationNormalization
_KEEPS_UNITS = ObservationClipping | ObservationSelection | FrameStack


class Entry:
    """One array of an observation, with its reading and its own copies of the filters.

    Attributes:
        early: The filters that run before memory, and give values in the space `stored`.
        late: The others, which give values in the space `output`.
    """

    def __init__(self, leaf: Leaf, reading: Reading) -> None:
        self.leaf, self.reading, self.key = leaf, reading, entry_name(leaf.path)
        self.stored = self.output = reading.space
        self.early: list[ObservationFilter] = []
        self.late: list[ObservationFilter] = []

    @property
    def filters(self) -> list[ObservationFilter]:
        """Those that change its values, in order."""
        return [f for f in self.early + self.late if not isinstance(f, BytesToFloats)]

    @property
    def normalizer(self) -> ObservationFilter | None:
        """The first filter that keeps statistics, if any."""
        return next((f for f in self.late if type(f).update is not ObservationFilter.update), None)

    @property
    def one_hot_width(self) -> int:
        """The number of one-hot columns, or 0 if it is not discrete."""
        if not isinstance(self.output, spaces.Discrete | spaces.MultiDiscrete):
            return 0
        low, high = integer_bounds(self.output)
        return sum((high - low + 1).tolist())

    @property
    def feature(self) -> FeatureEntry:
        """Its name and shape within an agent's features."""
        shape = (self.one_hot_width,) if self.one_hot_width else self.output.shape or (1,)
        return FeatureEntry(self.key, shape, is_image(self.output))

    def append(self, template: ObservationFilter) -> None:
        """Adds a copy of a filter. One that must run before memory takes the others with it."""
        fitted = template.fresh_copy()
        self.output = fitted.prepare(self.output)
        if not fitted.before_memory and fitted.state_spec is None:
            self.late.append(fitted)
            return
        if self.normalizer is not None:
            raise UsageError(
                f"{type(self.normalizer).__name__} keeps statistics, so it must come after "
                f"{type(fitted).__name__} in input_filter. Swap them."
            )
        self.early += [*self.late, fitted]
        self.late, self.stored = [], self.output

    def columns(self, x: tf.Tensor) -> tf.Tensor:
        """A batch of its outputs as float32 [B, n], one-hot if they are discrete."""
        x = flatten_rows(x)
        if not self.one_hot_width:
            return x
        low, high = integer_bounds(self.output)
        value = np.concatenate([np.arange(a, b + 1) for a, b in zip(low, high, strict=True)])
        if low.size > 1:
            x = tf.gather(x, np.repeat(np.arange(low.size), high - low + 1), axis=1)
        return tf.cast(tf.equal(x, value.astype(np.float32)), tf.float32)

    def describe(self, shares_statistics: bool) -> str:
        """Says what the agent gets, and through which steps."""
        size = math.prod(self.feature.shape)
        if is_image(self.output):
            is_coded = any(isinstance(f, Categories) for f in self.late)
            result = "a {}x{}x{} {}".format(*self.output.shape, "grid" if is_coded else "picture")
        elif self.one_hot_width:
            result = f"one-hot, {size:,} inputs"
        else:
            result = f"{size:,} {'numbers' if size > 1 else 'number'}"
        steps = self.reading.steps() + [type(f).__name__ for f in self.filters]
        if shares_statistics:
            steps.append("with achieved_goal's statistics")
        return f"{result} ({', '.join(steps)})" if steps else result

    def check(self, is_centred: bool) -> None:
        """Refuses what an agent cannot be given, and notes what the filters leave hard to learn."""
        named, space = f"The observation key {self.key!r}", self.leaf.space
        if self.one_hot_width > _MAX_ONE_HOT:
            raise UsageError(
                f"{named} is {self.output}, which one-hot would be {self.one_hot_width:,} inputs, "
                f"over the limit of {_MAX_ONE_HOT:,}. Declare it as a Box if it is a quantity, or "
                "split it into a MultiDiscrete of smaller parts."
            )
        readers = [f for f in self.filters if not isinstance(f, ObservationSelection | FrameStack)]
        if is_centred and readers and not isinstance(readers[0], _SCALES):
            raise UsageError(
                f"{named} is measured from an origin, since float32 cannot resolve it otherwise, "
                f"so {type(readers[0]).__name__} would get shifted values. Put it after "
                "ObservationNormalization, or do its work in a wrapper of the environment."
            )
        if not isinstance(space, spaces.Box) or is_image(self.output):
            return
        if len(space.shape) in (3, 4) and has_size_of_picture(space):
            _LOG.warning(
                f"{named} has the shape of an image, but is read as one long vector. For "
                "convolutions, declare it as uint8 or from 0 to 1, and apply no filter for vectors."
            )
        is_loose = not np.array_equal(bounds(space), useful_bounds(space))
        is_loose |= isinstance(self.reading, Grid) and space.high.min() == 255
        if is_loose and readers and self.normalizer is None:
            _LOG.warning(
                f"{named} has bounds too wide to scale by. Declare the real ones, or put "
                "ObservationNormalization in input_filter."
            )


def fit_entries(
    space: spaces.Space,
    templates: Sequence[ObservationFilter],
    reading_version: int,
    twins: Mapping[str, str],
) -> dict[str, Entry]:
    """Each entry by its input name. One that is a key of `twins` is read as its twin is."""
    found, entries = leaves(space), {}
    aims = [(template, _aim(template, space)) for template in templates]
    for name, leaf in found.items():
        declared = _declared_space(leaf, found[twins.get(name, name)])
        own = [f for f, aim in aims if aim == name or (aim is None and not isinstance(f, _SCALES))]
        entries[name] = Entry(leaf, _read(declared, own, reading_version))
    _append_all(entries, aims, main_leaf(space))
    for fitted in (f for entry in entries.values() for f in entry.late if reading_version < 3):
        if isinstance(fitted, ObservationNormalization) and fitted.min_std is None:
            fitted.min_std = _OLD_MIN_STD
    for entry in entries.values() if reading_version > 1 else ():
        is_bytes = isinstance(entry.leaf.space, spaces.Box) and entry.leaf.space.dtype == np.uint8
        is_raw = all(isinstance(f, _KEEPS_UNITS) for f in entry.filters)
        if is_bytes and is_raw and not is_image(entry.output):
            entry.append(ObservationRescale())
    return entries


def achieved_twins(space: spaces.Space) -> dict[str, str]:
    """For each array of a desired goal, the achieved goal's array at the same place."""
    achieved = {
        (leaf.path[1:], leaf.shape, leaf.dtype): name
        for name, leaf in goal_leaves(space, "achieved_goal").items()
    }
    return {
        name: achieved[place]
        for name, leaf in goal_leaves(space, "desired_goal").items()
        if (place := (leaf.path[1:], leaf.shape, leaf.dtype)) in achieved
    }


def _declared_space(leaf: Leaf, twin: Leaf) -> Any:
    """A goal is read by its twin's bounds, unless that could cut off some of its own values."""
    if leaf is twin or (leaf.dtype == "float32" and not may_be_grid(twin.space)):
        return twin.space
    (low, high), (twin_low, twin_high) = bounds(leaf.space), bounds(twin.space)
    return twin.space if (twin_low <= low).all() and (high <= twin_high).all() else leaf.space


def _aim(template: ObservationFilter, space: spaces.Space) -> str | None:
    """The one entry that a filter is meant for, if any."""
    if template.key is None and not isinstance(template, ObservationSelection):
        return None
    return find_leaf(space, template.key, f"{type(template).__name__}.key")


def _read(space: Any, templates: Sequence[ObservationFilter], reading_version: int) -> Reading:
    """Whether an entry is a picture depends on its size, unless a filter needs it one way."""
    plain = plain_reading(space, reading_version)
    if reading_version == 1 or not may_be_grid(space):
        return plain
    picture = Grid(space, is_picture=True)
    needs = {
        f.accepts(picture.space)
        for f in templates
        if f.accepts(picture.space) != f.accepts(plain.space)
    }
    is_large = has_size_of_picture(space)
    if is_image(space):
        return picture if is_large or True in needs else Grid(space, is_picture=False)
    return picture if is_large and needs != {False} else plain


def _append_all(
    entries: Mapping[str, Entry], aims: Sequence[tuple[ObservationFilter, str | None]], main: str
) -> None:
    # Memory holds a small grid as bytes, so its scaling waits until all other filters are done.
    postponed: dict[str, list[ObservationFilter]] = {
        name: []
        for name, entry in entries.items()
        if isinstance(entry.reading, Grid) and not entry.reading.is_picture
    }
    for template, aim in aims:
        scaled = list(postponed) if isinstance(template, _SCALES | Categories) else []
        for name in _names_for(template, aim, entries, main, scaled):
            (postponed[name] if name in scaled else entries[name]).append(template)
    for name, scales in postponed.items():
        as_codes = [x for x in scales if isinstance(x, Categories)][:1]
        for template in as_codes or (BytesToFloats(), *(scales or [ObservationRescale()])):
            entries[name].append(template)


def _names_for(
    template: ObservationFilter,
    aim: str | None,
    entries: Mapping[str, Entry],
    main: str,
    also: Collection[str],
) -> list[str]:
    """The entries that a filter applies to: those that it accepts now, and `also` these."""
    names = list(entries) if aim is None else [aim]
    if aim is None and isinstance(template, FrameStack):
        names = [name for name in names if is_image(entries[name].output)] or [main]
    boxes = {n: s for n in names if isinstance(s := entries[n].output, spaces.Box)}
    fitting = [name for name, space in boxes.items() if name in also or template.accepts(space)]
    # Scaling filters are harmless defaults for any observation; the others were meant for one.
    if not fitting and (aim is not None or template.before_memory):
        found = ", ".join(str(entries[name].output) for name in names)
        raise UsageError(
            f"{type(template).__name__} cannot work on {found}. Remove it or set its `key`."
        )
    return fitting
