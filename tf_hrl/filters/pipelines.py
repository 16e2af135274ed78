"""One level's observation and reward filters, fitted to its spaces and joined up."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import dropwhile
from typing import Any

import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, is_image, leaf_of, left_out
from tf_hrl.core.tensors import (
    Nest,
    Observation,
    as_float,
    batch_size_of,
    flatten_rows,
    spec,
    specs_of_leaves,
    zeros,
)
from tf_hrl.core.transitions import Features
from tf_hrl.core.variables import Stateful
from tf_hrl.filters.base import Filter, as_double, check_kinds
from tf_hrl.filters.entries import Entry, Reading, achieved_twins, fit_entries
from tf_hrl.filters.image import FrameStack, Resize
from tf_hrl.filters.observation import (
    ObservationFilter,
    ObservationNormalization,
    ObservationRescale,
)
from tf_hrl.filters.output_pipeline import OutputPipeline
from tf_hrl.filters.reward import RewardFilter, RewardNormalization, RewardRescale

__all__ = ["InputPipeline", "OutputPipeline"]


class InputPipeline(Stateful):
    """Takes a raw observation to an agent's features, in two stages with memory between them.

    `view` reads each entry, and applies its filters up to the last one that has state or must run
    before memory. `features` applies the rest, when acting and again when sampling, so that old
    experience is seen through today's statistics.

    Args:
        space: The observation space.
        filters: Observation and reward filters, in order.
        hidden: The input names of the entries that the agent does not see.
        reading_version: The format in which the level was first stored.
        share_goal_statistics: Whether `desired_goal` is normalised as `achieved_goal` is.
        stacked_frames: If each observation is the last one moved on by one frame along the first
            axis, the length of that axis.
        centred: The input names of the entries that the environment measures from an origin.
        beside: The sizes of further inputs, by name, which the agent sees without filters.

    Attributes:
        feature_entries: What each entry that the agent sees becomes in its features, in order.
    """

    def __init__(
        self,
        space: spaces.Space,
        filters: Sequence[Filter],
        hidden: Collection[str] = (),
        reading_version: int = 3,
        share_goal_statistics: bool = True,
        stacked_frames: int = 1,
        centred: Collection[str] = (),
        beside: Mapping[str, int] | None = None,
    ) -> None:
        check_kinds("input_filter", filters, (ObservationFilter, RewardFilter))
        self.rewards = [f.fresh_copy() for f in filters if isinstance(f, RewardFilter)]
        templates = [f for f in filters if isinstance(f, ObservationFilter)]
        self._stacked_frames = stacked_frames
        twins = achieved_twins(space) if share_goal_statistics else {}
        entries = self._entries = fit_entries(space, templates, reading_version, twins)
        for name, size in (beside or {}).items():
            shares = spaces.Box(0, 1, (size,))
            entries[name] = Entry(leaf_of(shares, (name,)), Reading(shares))
        self.early = {name: entry.early for name, entry in entries.items()}
        self.late = {name: entry.late for name, entry in entries.items()}
        self._left_out = left_out(space)
        self._names = [n for n, x in entries.items() if n not in hidden and 0 not in x.output.shape]
        self.view_spec = specs_of_leaves({n: leaf_of(entries[n].stored) for n in self._names})
        self.state_spec = {
            name: [() if f.state_spec is None else f.state_spec for f in self.early[name]]
            for name in self._names
        }
        self.feature_entries = {name: entries[name].feature for name in self._names}
        self._mask_name: str | None = None
        self._learns_from = {name: name for name in self._names}  # each entry's key in a view
        # Further keys of a view, each with its entry and what is made of that.
        self._unfiltered: dict[str, tuple[str, Callable[[tf.Tensor], tf.Tensor]]] = {}
        for desired, achieved in twins.items():
            if desired in self._names and entries[desired].normalizer is not None:
                self._share_statistics(desired, achieved)
        for name in self._names if reading_version > 1 else ():
            entries[name].check(name in centred)

    @property
    def hidden(self) -> list[str]:
        """The input names of the entries that the agent does not see."""
        return [name for name in self._entries if name not in self._names]

    @property
    def image_depths(self) -> dict[str, int]:
        """For each image in a view, how many frames it stacks."""
        depths = {name: 1 for name, row in self.view_spec.items() if row.dtype == tf.uint8}
        for name in depths.keys() & self._names:
            early, frames = self.early[name], self._entries[name].reading.frames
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
        return {x: self._view_alone(x, entries[x]) for x in self._names if x in entries}

    def hold_for(self, other: "InputPipeline", owner: str) -> Callable[[Observation], Observation]:
        """Has each view also hold that of `owner`'s stateless pipeline, and gives its reader.

        An entry that both store alike is stored once.
        """
        keys = {}
        for name in other._names:
            is_shared = name in self._names and self._storage(name) == other._storage(name)
            key = keys[name] = name if is_shared else f"{owner}_{name}"
            if not is_shared:
                self._unfiltered[key] = (name, partial(other._view_alone, name))
                self.view_spec[key] = other.view_spec[name]
        return lambda view: {name: view[key] for name, key in keys.items()}

    def features(self, view: Observation, extra: Sequence[tf.Tensor] = ()) -> Features:
        """The agent's input, with the columns of `extra` at the end of its vector."""
        columns, images = [], []
        for name in self._names:
            x, entry = view[name], self._entries[name]
            for fitted in self.late[name]:
                x = fitted(x)
            if is_image(entry.output):
                images.append(x)
            else:
                columns.append(entry.columns(x))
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

    def reward(
        self,
        reward: tf.Tensor,
        discount: tf.Tensor,
        counted: tf.Tensor | None = None,
        repeats: tuple[tf.Tensor, tf.Tensor] | None = None,
    ) -> tf.Tensor:
        """The reward as the agent learns from it. All tensors are [B].

        Args:
            reward: Of one action.
            discount: The weight of the next state's value, which is 0 after a terminal step.
            counted: If given, filters with running statistics learn from these rows.
            repeats: A count, and a further reward that is paid so often. It is filtered by itself.
        """
        for fitted in self.rewards:
            if not isinstance(fitted, RewardNormalization):
                if counted is not None:
                    fitted.update(reward)
                reward, repeats = fitted(reward), repeats and (repeats[0], fitted(repeats[1]))
                continue
            reward, repeats = _with_repeats(reward, repeats), None
            if counted is not None:
                fitted.observe(reward, discount, counted)
            reward = fitted(reward, discount)
        return _with_repeats(reward, repeats)

    def task_value(self, value: tf.Tensor) -> tf.Tensor:
        """An agent's Q or return, in the units that rewards had before `RewardNormalization`."""
        origin, scale = self._value_units()
        return as_float(origin + scale * as_double(value))

    def agent_value(self, value: tf.Tensor) -> tf.Tensor:
        """The inverse of `task_value`."""
        origin, scale = self._value_units()
        return as_float((as_double(value) - origin) / scale)

    def keep_reward_units(self) -> None:
        """Leaves out `RewardNormalization`, for a level whose values have bounds in fixed units."""
        self.rewards = [x for x in self.rewards if not isinstance(x, RewardNormalization)]

    def describe(self) -> dict[str, str]:
        """For each entry of the observation, what becomes of it, in words."""
        return {
            entry.key: entry.describe(self._learns_from[name] != name)
            if name in self._names
            else "hidden from the agent"
            for name, entry in self._entries.items()
        } | dict.fromkeys(self._left_out, "left out")

    def _value_units(self) -> tuple[tf.Tensor | float, tf.Tensor | float]:
        origin, scale = 0.0, 1.0
        for fitted in dropwhile(lambda x: not isinstance(x, RewardNormalization), self.rewards):
            if isinstance(fitted, RewardNormalization):
                own_origin, own_scale = fitted.units()
                origin, scale = origin + scale * own_origin, scale * own_scale
            elif isinstance(fitted, RewardRescale):
                scale /= fitted.factor
        return origin, scale

    def _share_statistics(self, desired: str, achieved: str) -> None:
        """Has the goal's filters learn from achieved goals, which relabelling puts in its place."""
        kinds = [list(map(type, self.early[name])) for name in (desired, achieved)]
        if kinds[0] == kinds[1] and self.view_spec.get(achieved) == self.view_spec[desired]:
            self._learns_from[desired] = achieved
        elif not self.early[desired]:
            key = self._learns_from[desired] = achieved.replace("observation", "unfiltered", 1)
            self._unfiltered[key] = (achieved, self._entries[desired].reading)
            self.view_spec[key] = self.view_spec[desired]

    def _storage(self, name: str) -> tuple[Any, ...]:
        filters = [(type(f), repr(f._arguments)) for f in self.early[name]]
        return self.view_spec[name], filters

    def _view_alone(self, name: str, x: tf.Tensor) -> tf.Tensor:
        rows = batch_size_of(x)
        return self._view(name, x, zeros(self.state_spec[name], rows), tf.ones([rows], tf.bool))[0]

    def _view(
        self, name: str, x: tf.Tensor, state: Nest, restart: tf.Tensor
    ) -> tuple[tf.Tensor, list[Nest]]:
        x, next_state = self._entries[name].reading(x), []
        for fitted, past in zip(self.early[name], state, strict=True):
            x, present = fitted.step(x, past, restart)
            next_state.append(present)
        return x, next_state


def default_filters(reading_version: int, learns: bool) -> list[Filter]:
    """The input filters of a level for which neither the config nor the environment names any."""
    if reading_version < 3 or not learns:  # Only training gathers statistics.
        return [ObservationRescale()]
    return [ObservationNormalization(), RewardNormalization()]


def with_normalization(filters: Sequence[Filter]) -> list[Filter]:
    """Adds to `filters` what stands in for gymnasium's normalising wrappers, where they lack it."""
    filters = list(filters)
    if not any(isinstance(f, ObservationNormalization) for f in filters):
        filters.append(ObservationNormalization())
    if not any(isinstance(f, RewardFilter) for f in filters):
        filters.append(RewardNormalization())
    return filters


def _with_repeats(reward: tf.Tensor, repeats: tuple[tf.Tensor, tf.Tensor] | None) -> tf.Tensor:
    return reward if repeats is None else reward + repeats[0] * repeats[1]
