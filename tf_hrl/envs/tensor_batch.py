"""Runs a tensor environment: holds its state, counts its steps and resets it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.actions import layout_of
from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.core.random import Rng
from tf_hrl.core.spaces import ACTION_MASK, Leaf, join, leaves, left_out, readable_space, split
from tf_hrl.core.tensors import (
    Nest,
    Observation,
    action_parts,
    as_count,
    as_float,
    clear,
    flatten_rows,
    select,
    spec,
)
from tf_hrl.core.variables import NestVariable, counter
from tf_hrl.envs import masks
from tf_hrl.envs.batch import BatchedEnvironment, Command, EnvStep, GoalTerms, given_origins
from tf_hrl.envs.goals import GoalLayout
from tf_hrl.envs.info import SUCCESS_UNKNOWN, describe_missing
from tf_hrl.envs.making import check_rows_fit
from tf_hrl.envs.origins import find_origins
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.envs.tensor import TensorEnvironment

_LOG = logging.getLogger(__name__)
_MANY_ROWS = 1024
_TRIAL_ROWS = 64
_COPIES_IN_A_STEP = 4  # of the state and the observation: before, after, reset and chosen
_ACTING_BYTES_PER_ROW = 4096  # the levels' own state, and the activations of their networks


class TensorBatch(BatchedEnvironment):
    """A `TensorEnvironment` behind the batched interface."""

    in_graph = True

    def __init__(
        self,
        task: TensorEnvironment,
        rows: int,
        max_frames: int | None = None,
        parameters: EnvironmentParameters | None = None,
    ) -> None:
        parameters, self.model = parameters or EnvironmentParameters(), task
        length, ignored = parameters.max_sequence_length, parameters.ignored_keys
        space = readable_space(task.observation_space, length, ignored)
        if (origins := given_origins(parameters, space)) is None:
            origins = self._find_origins(space, min(rows, _MANY_ROWS))
        super().__init__(task, rows, max_frames or task.max_frames, parameters, space, origins)
        if rows > _MANY_ROWS:
            self._check_fits()
        self.seed, self.steps, self.clock = counter(), counter(), counter(rows)
        self.state = NestVariable(state := self._call("reset", rows, Rng(0)))
        self.size_in_bytes = self._bytes_for(state, rows)
        self._tracks_goals = False
        has_entry = masks.choice_counts(self.action_space) and masks.has_mask_entry(space)
        if parameters.reading_version > 1 and not parameters.ignore_action_mask:
            self._use_mask(masks.FROM_ENTRY if has_entry else self.declared("mask_source"))
        self._mask_guard = _MaskGuard(self._mask) if self._mask else None
        if self.parameters.log_info:
            self._logged(self._call("info", state))
        if self.parameters.processes not in (None, 1):
            _LOG.warning(
                "EnvironmentParameters.processes has no effect: a task in TensorFlow steps inside "
                "the training program."
            )

    def reset(self, seed: int) -> Observation:
        self.seed.assign(seed)
        self.steps.assign(0)
        return self._begin(Rng(seed))

    def restart(self) -> Observation:
        return self._begin(Rng(self.seed, self.steps.assign_add(1)))

    def borrow(self) -> "TensorBatch":
        return TensorBatch(self.model, 1, self.max_frames, self.parameters)

    def step(self, command: Command, meanwhile: Callable[[], Any] | None = None) -> EnvStep:
        if meanwhile is not None:
            meanwhile()
        rng = Rng(self.seed, self.steps.assign_add(1))
        before, action = self.state.read(), command.action
        if layout := layout_of(self.action_space):
            action = layout.nest(action_parts(layout, action))
        state, reward, terminated = self._call("step", before, action, rng)
        terminated = tf.broadcast_to(terminated, [self.rows])
        clock = self.clock + 1
        truncated = clock >= self.max_frames if self.max_frames else tf.zeros_like(terminated)
        resets = terminated | truncated | command.reset_env
        following = select(command.end_episode, self._call("new_episode", state, rng), state)
        following = select(resets, self._call("reset", self.rows, rng), following)
        self.state.write(following)
        self.clock.assign(clear(resets, clock))
        flags = dict(self._call("info", state))
        logged = self._logged(flags)
        success = as_float(flags.pop("is_success", tf.fill([self.rows], SUCCESS_UNKNOWN)))
        step = EnvStep(
            self._observe(state),
            tf.broadcast_to(self._centred_reward(reward), [self.rows]),
            terminated,
            truncated,
            success,
            flags,
            self._observe(following),
            logged=logged,
            states=(before, state),
        )
        if self._mask_guard:
            self._mask_guard.check(step.next_observation, self.clock)
        return step._replace(goal_terms=self._goal_terms(step)) if self._tracks_goals else step

    def track_goal_terms(self) -> GoalTerms:
        self._tracks_goals = True
        return GoalTerms(spec(), spec(dtype=tf.bool), spec(0))

    def compute_reward(
        self, achieved: tf.Tensor, desired: tf.Tensor, info: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        goals = [self._goal_layout.nest(flatten_rows(x), _shaped) for x in (achieved, desired)]
        reward = self._centred_reward(self._call("compute_reward", *goals))
        if self.declared("compute_terminated") is None:
            return reward, None
        return reward, self._call("compute_terminated", *goals)

    @contextmanager
    def own_errors(self) -> Iterator[None]:
        with super().own_errors():
            yield
        if self._mask_guard:
            self._mask_guard.raise_if_tripped()

    @cached_property
    def _goal_layout(self) -> GoalLayout:
        return GoalLayout(self.uncentred_space, self.origins)

    def _find_origins(self, space: Any, rows: int) -> dict[str, np.ndarray]:
        """Looks at first observations, if the task computes any in more than float32."""
        boxes = {name: x for name, x in leaves(space).items() if x.dtype == "float32"}
        if not any(np.dtype(x.space.dtype).itemsize > 4 for x in boxes.values()):
            return {}
        starts = (self._call("reset", rows, Rng(seed)) for seed in range(0, _TRIAL_ROWS, rows))
        seen = [split(space, self._call("observe", state)) for state in starts]
        return find_origins({name: np.concatenate([x[name] for x in seen]) for name in boxes})

    def _centred_reward(self, reward: Any) -> tf.Tensor:
        origin = self.reward_origin
        return as_float(tf.cast(reward, tf.float64) - origin if origin else reward)

    def _begin(self, rng: Rng) -> Observation:
        state = self._call("reset", self.rows, rng)
        self.clock.assign(tf.zeros_like(self.clock))
        self.state.write(state)
        observation = self._observe(state)
        if self._mask_guard:
            self._mask_guard.check(observation, self.clock)
        return observation

    def _goal_terms(self, step: EnvStep) -> GoalTerms:
        achieved, desired = (
            tf.concat([flatten_rows(step.observation[name]) for name in names], axis=1)
            for names in self._goal_layout.names
        )
        reward, ends = self.compute_reward(achieved, desired)
        terminal = step.terminated if ends is None else step.terminated & ~ends
        return GoalTerms(step.reward - reward, terminal, tf.zeros([self.rows, 0]))

    def _logged(self, info: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        for key in self.parameters.log_info:
            if key not in info:
                where = f"{type(self.model).__name__}.info"
                raise UsageError(describe_missing(key, list(info), where))
        return {key: as_float(info[key]) for key in self.parameters.log_info}

    def _check_fits(self) -> None:
        one_row = ()
        with suppress(UserEnvironmentError):  # A task may insist on its number of rows.
            one_row = self._call("reset", 1, Rng(0))
        size = _COPIES_IN_A_STEP * self._bytes_for(one_row, 1) + _ACTING_BYTES_PER_ROW
        check_rows_fit(self.rows, self.rows * size)

    def _bytes_for(self, state: Nest, rows: int) -> int:
        def size(nest: Nest) -> int:
            return sum(x.shape.num_elements() * x.dtype.size for x in tf.nest.flatten(nest))

        return size(state) + rows * size(self.observation_spec)

    def _observe(self, state: Nest) -> Observation:
        nested = self._call("observe", state)
        if self.parameters.reading_version > 2:
            for key, kind in left_out(self.model.observation_space).items():
                if key not in self.parameters.ignored_keys:
                    raise UsageError(
                        f"The observation's {key!r} is a {kind}, which a task in TensorFlow cannot "
                        "give. Make it an array, or train without it: "
                        f"EnvironmentParameters.ignored_keys = [{key!r}]."
                    )
        observation = split(self.observation_space, nested)
        for name, x in observation.items():
            if x.shape != (expected := (self.rows, *self.leaves[name].shape)):
                raise UsageError(
                    f"{type(self.model).__name__}.observe gives {name} the shape {x.shape}, but "
                    f"{self.rows} rows of its space are {expected}. Make them agree."
                )
        observation |= {n: tf.cast(observation[n], tf.float64) - x for n, x in self.origins.items()}
        observation = {name: tf.cast(x, self.leaves[name].dtype) for name, x in observation.items()}
        if self.mask_name == ACTION_MASK:  # The entry is a tuple, with a mask for each element.
            parts = tf.nest.flatten(join(self.observation_space, observation)["action_mask"])
            mask = observation[ACTION_MASK] = tf.concat(list(map(flatten_rows, parts)), 1) != 0
            self._mask.check_size(mask.shape[1])  # type: ignore[union-attr]
        return observation

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self.model, method)(*arguments)
        except UsageError:
            raise
        except Exception as error:
            name = type(self.model).__name__
            raise UserEnvironmentError(f"{name}.{method} raised {error!r}.") from error


class _MaskGuard:
    """Notes the first empty mask inside a graph, where nothing can be raised."""

    def __init__(self, layout: masks.MaskLayout) -> None:
        self._layout = layout
        self._fault = counter(2)  # zeros, or the row counted from 1 and its clock

    def check(self, observation: Observation, clock: tf.Variable) -> None:
        elements = tf.split(
            flatten_rows(observation[self._layout.name]) != 0, self._layout.counts, 1
        )
        empty = as_count(~tf.reduce_all([tf.reduce_any(x, axis=1) for x in elements], axis=0))
        row = tf.argmax(empty)
        found = tf.reduce_max(empty) * tf.stack([row + 1, tf.gather(clock.read_value(), row)])
        self._fault.assign(tf.where(self._fault[0] > 0, self._fault, found))
        if tf.executing_eagerly():
            self.raise_if_tripped()

    def raise_if_tripped(self) -> None:
        row, clock = self._fault.numpy()
        if row:
            self._fault.assign([0, 0])
            where = f"at step {clock:,} of an episode of environment {row - 1}"
            raise self._layout.empty_error(where)


def _shaped(columns: tf.Tensor, leaf: Leaf, origin: np.ndarray | None) -> tf.Tensor:
    goals = tf.reshape(columns, [-1, *leaf.shape])
    if origin is None:
        return tf.cast(goals, leaf.dtype)
    return tf.cast(tf.cast(goals, tf.float64) + origin, leaf.space.dtype)
