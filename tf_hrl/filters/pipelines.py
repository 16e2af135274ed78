"""One level's observation and reward filters, fitted to its spaces and joined up."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import (
    ACTION_MASK,
    Leaf,
    bounds,
    entry_name,
    find_leaf,
    goal_leaves,
    integer_bounds,
    is_image,
    leaf_of,
    leaves,
    left_out,
    main_leaf,
    useful_bounds,
)
from tf_hrl.core.tensors import (
    Nest,
    Observation,
    batch_size_of,
    flatten_rows,
    spec,
    specs_of_leaves,
    zeros,
)
from tf_hrl.core.transitions import Features
from tf_hrl.core.variables import Stateful
from tf_hrl.filters.base import Filter, check_kinds
from tf_hrl.filters.image import BytesToFloats, FrameStack, Resize
from tf_hrl.filters.observation import (
    ObservationClipping,
    ObservationFilter,
    ObservationNormalization,
    ObservationRescale,
    ObservationSelection,
)
from tf_hrl.filters.output_pipeline import OutputPipeline
from tf_hrl.filters.reading import Grid, Reading, has_size_of_picture, may_be_grid, plain_reading
from tf_hrl.filters.reward import RewardFilter

__all__ = ["InputPipeline", "OutputPipeline"]

_MAX_ONE_HOT = 100_000
_SCALES = ObservationRescale | ObservationNormalization
_KEEPS_UNITS = ObservationClipping | ObservationSelection | FrameStack


class InputPipeline(Stateful):
    """Takes a raw observation to an agent's features, in two stages with memory between them.

    `view` reads each entry, and applies its filters up to the last one that has state or must run
    before memory. `features` applies the rest, when acting and again when sampling, so that old
    experience is seen through today's statistics.

    Args:
        space: The observation space.
        filters: Observation and reward filters, in order.
        hidden: The input names of the entries that the agent does not see.
        reading_version: As in `AgentParameters`.
        share_goal_statistics: As in `AgentParameters`.
        stacked_frames: If each observation is the last one moved on by one frame along the first
            axis, the length of that axis.
    """

    def __init__(
        self,
        space: spaces.Space,
        filters: Sequence[Filter],
        hidden: Collection[str] = (),
        reading_version: int = 2,
        share_goal_statistics: bool = True,
        stacked_frames: int = 1,
    ) -> None:
        check_kinds("input_filter", filters, (ObservationFilter, RewardFilter))
        self.rewards = [f.fresh_copy() for f in filters if isinstance(f, RewardFilter)]
        templates = [f for f in filters if isinstance(f, ObservationFilter)]
        self._space, self._leaves = space, leaves(space)
        self._version, self._stacked_frames = reading_version, stacked_frames
        twins = _achieved_twins(space) if share_goal_statistics else {}
        self._readings = {
            name: self._read(
                name, _declared_space(leaf, self._leaves[twins.get(name, name)]), templates
            )
            for name, leaf in self._leaves.items()
        }
        self._outputs = {name: reading.space for name, reading in self._readings.items()}
        self._stored = dict(self._outputs)
        self.early: dict[str, list[ObservationFilter]] = {name: [] for name in self._leaves}
        self.late: dict[str, list[ObservationFilter]] = {name: [] for name in self._leaves}
        self._fit(templates)
        self._names = [n for n, s in self._outputs.items() if n not in hidden and 0 not in s.shape]
        self.view_spec = specs_of_leaves({n: leaf_of(self._stored[n]) for n in self._names})
        self.state_spec = {
            name: [() if f.state_spec is None else f.state_spec for f in self.early[name]]
            for name in self._names
        }
        self._mask_name: str | None = None
        self._learns_from = {name: name for name in self._names}  # each entry's key in a view
        self._unfiltered: dict[str, tuple[str, Reading]] = {}  # further keys of a view
        for desired, achieved in twins.items():
            self._share_statistics(desired, achieved)
        if reading_version > 1:
            self._check_one_hots()

    @property
    def image_depths(self) -> dict[str, int]:
        """For each image in a view, how many frames it stacks."""
        depths = {name: 1 for name, row in self.view_spec.items() if row.dtype == tf.uint8}
        for name in depths.keys() & self._names:
            early, frames = self.early[name], self._readings[name].frames
            if early and isinstance(early[-1], FrameStack):
                depths[name] = early[-1].frames
            elif frames == self._stacked_frames and all(type(f) is Resize for f in early):
                depths[name] = frames
        return depths

    def carry_mask(self, name: str, size: int) -> None:
        """Has each view hold the action mask `name`, past all filters, under `ACTION_MASK`."""
        self._mask_name = name
        self.view_spec[ACTION_MASK] = spec(size, dtype=tf.bool)

    def view(
        self, observation: Observation, state: Nest, restart: tf.Tensor
    ) -> tuple[Observation, Nest]:
        """What memory holds of `observation`, and the filters' state once they have seen it."""
        view = {key: read(observation[name]) for key, (name, read) in self._unfiltered.items()}
        next_state = {}
        for name in self._names:
            view[name], next_state[name] = self._view(name, observation[name], state[name], restart)
        if self._mask_name is not None:
            view[ACTION_MASK] = flatten_rows(observation[self._mask_name]) != 0
        return view, next_state

    def view_of_goal(self, entries: Observation) -> Observation:
        """What a view would hold of these entries, had they been the same all along."""
        view = {}
        for name in entries.keys() & self._names:
            rows = batch_size_of(entries[name])
            state, restart = zeros(self.state_spec[name], rows), tf.ones([rows], tf.bool)
            view[name], _ = self._view(name, entries[name], state, restart)
        return view

    def features(self, view: Observation, extra: Sequence[tf.Tensor] = ()) -> Features:
        """The agent's input, with the columns of `extra` at the end of its vector."""
        columns, images = [], []
        for name in self._names:
            x, space = view[name], self._outputs[name]
            for fitted in self.late[name]:
                x = fitted(x)
            if is_image(space):
                images.append(x)
            else:
                columns.append(_as_columns(x, space))
        columns += extra
        if not columns and not images:
            raise UsageError("input_filter hides the whole observation. Keep some of it.")
        vector = tf.concat(columns, axis=1) if columns else tf.zeros([batch_size_of(view), 0])
        return Features(vector, tuple(images))

    def update(self, view: Observation, mask: tf.Tensor) -> None:
        """Lets filters with running statistics learn from the rows where `mask` is true."""
        for name, key in self._learns_from.items():
            x = view[key]
            for fitted in self.late[name]:
                fitted.update(x, mask)
                x = fitted(x)

    def reward(self, reward: tf.Tensor) -> tf.Tensor:
        """The reward as the agent learns from it."""
        for fitted in self.rewards:
            reward = fitted(reward)
        return reward

    def describe(self) -> dict[str, str]:
        """For each entry of the observation, what becomes of it, in words."""
        described = {entry_name(leaf.path): self._describe(n) for n, leaf in self._leaves.items()}
        return described | dict.fromkeys(left_out(self._space), "left out")

    @property
    def notes(self) -> list[str]:
        """What the user should know about the reading of the observation."""
        notes = [
            f"The observation entry {name!r} is a {kind}, not an array of numbers, so it is left "
            "out. If the agent needs it, encode it with a wrapper."
            for name, kind in left_out(self._space).items()
        ]
        for name in self._names if self._version > 1 else ():
            if note := self._note(name):
                notes.append(f"The entry {entry_name(self._leaves[name].path)!r} {note}")
        return notes

    def _read(self, name: str, space: Any, templates: list[ObservationFilter]) -> Reading:
        """Whether an entry is a picture depends on its size, unless a filter needs it one way."""
        plain = plain_reading(space, self._version)
        if self._version == 1 or not may_be_grid(space):
            return plain
        picture = Grid(space, is_picture=True)
        needs = {
            f.accepts(picture.space)
            for f in templates
            if f.accepts(picture.space) != f.accepts(plain.space)
            if self._aim(f) == name or (self._aim(f) is None and not isinstance(f, _SCALES))
        }
        is_large = has_size_of_picture(space)
        if is_image(space):
            return picture if is_large or True in needs else Grid(space, is_picture=False)
        return picture if is_large and needs != {False} else plain

    def _fit(self, templates: list[ObservationFilter]) -> None:
        # Memory holds a small grid as bytes, so its scaling waits until all other filters are done.
        postponed: dict[str, list[ObservationFilter]] = {
            name: []
            for name, x in self._readings.items()
            if isinstance(x, Grid) and not x.is_picture
        }
        for template in templates:
            scaled = list(postponed) if isinstance(template, _SCALES) else []
            for name in self._entries_for(template, scaled):
                if name in scaled:
                    postponed[name].append(template)
                else:
                    self._append(name, template)
        for name, scales in postponed.items():
            for template in (BytesToFloats(), *(scales or [ObservationRescale()])):
                self._append(name, template)
        for name, leaf in self._leaves.items():
            is_raw = all(isinstance(f, _KEEPS_UNITS) for f in self._filters(name))
            is_bytes = isinstance(leaf.space, spaces.Box) and leaf.space.dtype == np.uint8
            if self._version > 1 and is_bytes and is_raw and not is_image(self._outputs[name]):
                self._append(name, ObservationRescale())

    def _aim(self, template: ObservationFilter) -> str | None:
        """The one entry that a filter is meant for, if any."""
        if template.key is None and not isinstance(template, ObservationSelection):
            return None
        return find_leaf(self._space, template.key, f"{type(template).__name__}.key")

    def _entries_for(self, template: ObservationFilter, also: Collection[str]) -> list[str]:
        names, aim = list(self._outputs), self._aim(template)
        if aim is not None:
            names = [aim]
        elif isinstance(template, FrameStack):
            names = [n for n in names if is_image(self._outputs[n])] or [main_leaf(self._space)]
        boxes = {n: s for n in names if isinstance(s := self._outputs[n], spaces.Box)}
        fitting = [name for name, entry in boxes.items() if name in also or template.accepts(entry)]
        # Scaling filters are harmless defaults for any observation; the others were meant for one.
        if not fitting and (aim is not None or template.before_memory):
            found = ", ".join(str(self._outputs[name]) for name in names)
            raise UsageError(
                f"{type(template).__name__} cannot work on {found}. Remove it or set its `key`."
            )
        return fitting

    def _append(self, name: str, template: ObservationFilter) -> None:
        fitted = template.fresh_copy()
        self._outputs[name] = fitted.prepare(self._outputs[name])
        if not fitted.before_memory and fitted.state_spec is None:
            self.late[name].append(fitted)
            return
        if learner := next(filter(_keeps_statistics, self.late[name]), None):
            raise UsageError(
                f"{type(learner).__name__} keeps statistics, so it must come after "
                f"{type(fitted).__name__} in input_filter. Swap them."
            )
        self.early[name] += [*self.late[name], fitted]
        self.late[name], self._stored[name] = [], self._outputs[name]

    def _share_statistics(self, desired: str, achieved: str) -> None:
        """Has the goal's filters learn from achieved goals, which relabelling puts in its place."""
        if desired not in self._names or not any(map(_keeps_statistics, self.late[desired])):
            return
        kinds = [list(map(type, self.early[name])) for name in (desired, achieved)]
        if kinds[0] == kinds[1] and self.view_spec.get(achieved) == self.view_spec[desired]:
            self._learns_from[desired] = achieved
        elif not self.early[desired]:
            key = self._learns_from[desired] = achieved.replace("observation", "unfiltered", 1)
            self._unfiltered[key] = (achieved, self._readings[desired])
            self.view_spec[key] = self.view_spec[desired]

    def _check_one_hots(self) -> None:
        for name in self._names:
            if (width := _one_hot_width(self._outputs[name])) > _MAX_ONE_HOT:
                raise UsageError(
                    f"The observation entry {entry_name(self._leaves[name].path)!r} is "
                    f"{self._outputs[name]}, which one-hot would be {width:,} inputs, over the "
                    f"limit of {_MAX_ONE_HOT:,}. Declare it as a Box if it is a quantity, or split "
                    "it into a MultiDiscrete of smaller parts."
                )

    def _view(
        self, name: str, x: tf.Tensor, state: Nest, restart: tf.Tensor
    ) -> tuple[tf.Tensor, list[Nest]]:
        x, next_state = self._readings[name](x), []
        for fitted, past in zip(self.early[name], state, strict=True):
            x, present = fitted.step(x, past, restart)
            next_state.append(present)
        return x, next_state

    def _filters(self, name: str) -> list[ObservationFilter]:
        return [f for f in self.early[name] + self.late[name] if not isinstance(f, BytesToFloats)]

    def _describe(self, name: str) -> str:
        if name not in self._names:
            return "hidden from the agent"
        space = self._outputs[name]
        if is_image(space):
            result = "a {}x{}x{} picture".format(*space.shape)
        elif width := _one_hot_width(space):
            result = f"one-hot, {width:,} inputs"
        else:
            size = math.prod(space.shape)
            result = f"{size:,} {'numbers' if size > 1 else 'number'}"
        steps = self._readings[name].steps() + [type(f).__name__ for f in self._filters(name)]
        if self._learns_from[name] != name:
            steps.append("with achieved_goal's statistics")
        return f"{result} ({', '.join(steps)})" if steps else result

    def _note(self, name: str) -> str | None:
        space, reading = self._leaves[name].space, self._readings[name]
        if not isinstance(space, spaces.Box):
            return None
        if is_image(self._outputs[name]):
            is_rounded = isinstance(reading, Grid) and np.dtype(space.dtype).kind == "f"
            return "is read as a picture, and so rounded to 256 levels." if is_rounded else None
        if len(space.shape) in (3, 4) and has_size_of_picture(space):
            return (
                "has the shape of a picture, but is read as one long vector. For convolutions, "
                "declare it as uint8 or from 0 to 1, and apply no filter for vectors to it."
            )
        if any(map(_keeps_statistics, self.late[name])):
            return None
        fix = "Declare the real bounds, or put ObservationNormalization in input_filter."
        if not np.array_equal(bounds(space), useful_bounds(space)):
            return f"has bounds too wide to scale by, so those elements are not scaled. {fix}"
        if isinstance(reading, Grid) and space.high.min() == 255:
            return f"is scaled from 0..255, which hardly tells small codes apart. {fix}"
        return None


def _keeps_statistics(fitted: ObservationFilter) -> bool:
    return type(fitted).update is not ObservationFilter.update


def _achieved_twins(space: spaces.Space) -> dict[str, str]:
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


def _one_hot_width(space: Any) -> int:
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return 0
    low, high = integer_bounds(space)
    return sum((high - low + 1).tolist())


def _as_columns(x: tf.Tensor, space: Any) -> tf.Tensor:
    if not _one_hot_width(space):
        return flatten_rows(x)
    low, high = (np.ravel(bound) for bound in bounds(space))
    element = np.repeat(np.arange(low.size), (high - low + 1).astype(int))
    value = np.concatenate([np.arange(a, b + 1) for a, b in zip(low, high, strict=True)])
    x = flatten_rows(x) if low.size == 1 else tf.gather(flatten_rows(x), element, axis=1)
    return tf.cast(tf.equal(x, value.astype(np.float32)), tf.float32)
