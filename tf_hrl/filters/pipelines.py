"""One level's filters, fitted to its spaces and joined up."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import bounds, box, find_leaf, is_image, leaf_of, leaves, main_leaf
from tf_hrl.core.tensors import Nest, Observation, batch_size_of, flatten_rows, specs_of_leaves
from tf_hrl.core.transitions import Features
from tf_hrl.core.variables import Stateful
from tf_hrl.filters.action import ActionFilter, ActionRescale, ActionTable
from tf_hrl.filters.base import Filter
from tf_hrl.filters.image import FrameStack
from tf_hrl.filters.observation import ObservationFilter, ObservationSelection
from tf_hrl.filters.reward import RewardFilter


class InputPipeline(Stateful):
    """Takes a raw observation to an agent's features, in two stages with memory between them.

    `view` applies each entry's filters up to the last one that has state or must run before
    memory. `features` applies the rest, when acting and again when sampling, so that old
    experience is seen through today's statistics.
    """

    def __init__(
        self, space: spaces.Space, filters: Sequence[Filter], hidden: Collection[str] = ()
    ) -> None:
        _check_kinds("input_filter", filters, (ObservationFilter, RewardFilter))
        self.rewards = [f.fresh_copy() for f in filters if isinstance(f, RewardFilter)]
        self._inputs = {name: _with_channels(leaf.space) for name, leaf in leaves(space).items()}
        self._outputs, stored = dict(self._inputs), dict(self._inputs)
        self.early: dict[str, list[ObservationFilter]] = {name: [] for name in self._inputs}
        self.late: dict[str, list[ObservationFilter]] = {name: [] for name in self._inputs}
        for template in (f for f in filters if isinstance(f, ObservationFilter)):
            for name in self._entries_for(template, space):
                fitted = template.fresh_copy()
                self._outputs[name] = fitted.prepare(self._outputs[name])
                self.late[name].append(fitted)
                if fitted.before_memory or fitted.state_spec is not None:
                    self._move_before_memory(name)
                    stored[name] = self._outputs[name]
        self._names = [n for n, s in self._outputs.items() if n not in hidden and 0 not in s.shape]
        self.view_spec = specs_of_leaves({name: leaf_of(stored[name]) for name in self._names})
        self.state_spec = {
            name: [() if f.state_spec is None else f.state_spec for f in self.early[name]]
            for name in self._names
        }

    @property
    def image_depths(self) -> dict[str, int]:
        """For each image in a view, how many frames it stacks."""
        depths = {name: 1 for name, row in self.view_spec.items() if row.dtype == tf.uint8}
        for name in depths:
            if self.early[name] and isinstance(last := self.early[name][-1], FrameStack):
                depths[name] = last.frames
        return depths

    def view(
        self, observation: Observation, state: Nest, restart: tf.Tensor
    ) -> tuple[Observation, Nest]:
        """What memory holds of `observation`, and the filters' state once they have seen it."""
        view: Observation = {}
        next_state: dict[str, list[Nest]] = {name: [] for name in self._names}
        for name in self._names:
            x = observation[name]
            if tuple(x.shape[1:]) != self._inputs[name].shape:
                x = tf.expand_dims(x, -1)
            for fitted, past in zip(self.early[name], state[name], strict=True):
                x, present = fitted.step(x, past, restart)
                next_state[name].append(present)
            view[name] = x
        return view, next_state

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
        for name in self._names:
            x = view[name]
            for fitted in self.late[name]:
                fitted.update(x, mask)
                x = fitted(x)

    def reward(self, reward: tf.Tensor) -> tf.Tensor:
        """The reward as the agent learns from it."""
        for fitted in self.rewards:
            reward = fitted(reward)
        return reward

    def _entries_for(self, template: ObservationFilter, space: spaces.Space) -> list[str]:
        kind = type(template).__name__
        names = list(self._outputs)
        is_aimed = template.key is not None or isinstance(template, ObservationSelection)
        if is_aimed:
            names = [find_leaf(space, template.key, f"{kind}.key")]
        elif isinstance(template, FrameStack):
            names = [name for name in names if is_image(self._outputs[name])] or [main_leaf(space)]
        boxes = {n: s for n in names if isinstance(s := self._outputs[n], spaces.Box)}
        fitting = [name for name, entry in boxes.items() if template.accepts(entry)]
        # Scaling filters are harmless defaults for any observation; the others were meant for one.
        if not fitting and (is_aimed or template.before_memory):
            found = ", ".join(str(self._outputs[name]) for name in names)
            raise UsageError(f"{kind} cannot work on {found}. Remove it or set its `key`.")
        return fitting

    def _move_before_memory(self, name: str) -> None:
        *before, last = self.late[name]
        for fitted in before:
            if type(fitted).update is not ObservationFilter.update:
                raise UsageError(
                    f"{type(fitted).__name__} keeps statistics, so it must come after "
                    f"{type(last).__name__} in input_filter. Swap them."
                )
        self.early[name] += self.late[name]
        self.late[name] = []


class OutputPipeline(Stateful):
    """Takes an agent's action to the space below. The first filter is the nearest to that space.

    It always ends so that the agent acts in a flat box of [-1, 1] or picks an index from 0.
    """

    def __init__(self, space: spaces.Space, filters: Sequence[Filter]) -> None:
        _check_kinds("output_filter", filters, (ActionFilter,))
        self.filters: list[Any] = [template.fresh_copy() for template in filters]
        for fitted in self.filters:
            space = fitted.prepare(space)
        if not (self.filters and isinstance(self.filters[-1], ActionRescale | ActionTable)):
            self.filters.append(ActionRescale() if isinstance(space, spaces.Box) else ActionTable())
            space = self.filters[-1].prepare(space)
        self.agent_space = space

    def __call__(self, action: tf.Tensor) -> tf.Tensor:
        for fitted in reversed(self.filters):
            action = fitted(action)
        return action

    def inverse(self, output: tf.Tensor) -> tf.Tensor:
        """The agent's action that comes nearest to `output`."""
        for fitted in self.filters:
            output = fitted.inverse(output)
        return output


def _check_kinds(setting: str, filters: Sequence[object], kinds: tuple[type, ...]) -> None:
    for item in filters:
        if not isinstance(item, kinds):
            raise UsageError(
                f"{setting} takes instances of {' or '.join(kind.__name__ for kind in kinds)}, "
                f"not {item!r}. In gin, end a filter's name with ()."
            )


def _with_channels(space: Any) -> Any:
    """Gives scalars a last axis and flat images a channel, so that filters need not."""
    if is_image(space):
        return spaces.Box(0, 255, (*space.shape, 1)[:3], np.uint8)
    return box(*map(np.atleast_1d, bounds(space))) if isinstance(space, spaces.Box) else space


def _as_columns(x: tf.Tensor, space: Any) -> tf.Tensor:
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return flatten_rows(x)
    low, high = (np.ravel(bound) for bound in bounds(space))
    element = np.repeat(np.arange(low.size), (high - low + 1).astype(int))
    value = np.concatenate([np.arange(a, b + 1) for a, b in zip(low, high, strict=True)])
    x = flatten_rows(x) if low.size == 1 else tf.gather(flatten_rows(x), element, axis=1)
    return tf.cast(tf.equal(x, value.astype(np.float32)), tf.float32)
