"""A tensor task as a tf-agents TFEnvironment."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.environments import TFEnvironment
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import StepType, TimeStep, time_step_spec

from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.spaces import leaf_of, leaves, pick
from tf_hrl.core.tensors import Nest, as_float, clear, select
from tf_hrl.core.variables import NestVariable, counter
from tf_hrl.envs import TensorEnvironment
from tf_hrl.envs.factory import make_one
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.tfagents.rows import CurrentTimeStep, first_step
from tf_hrl.tfagents.specs import action_spec_of, nest_of, spec_of


class TensorTFEnvironment(TFEnvironment):
    """Each row restarts by itself, on the step after its LAST. No step leaves TensorFlow."""

    def __init__(
        self, task: TensorEnvironment, batch_size: int, max_frames: int | None, seed: int
    ) -> None:
        observation_spec, action_spec = (
            tensor_spec.from_spec(spec_of(task.observation_space)),
            tensor_spec.from_spec(action_spec_of(task.action_space)),
        )
        super().__init__(time_step_spec(observation_spec), action_spec, batch_size)
        self.task = task
        self._max_frames = max_frames or task.max_frames
        self._seed = seed
        self._calls, self._clock = counter(), counter(batch_size)
        state = task.reset(batch_size, self._next_rng())
        self._state = NestVariable(state)
        self._time_step = CurrentTimeStep(first_step(self._observe(state), batch_size))

    def step_rows(self, action: Any, reset: tf.Tensor, new_episode: tf.Tensor) -> TimeStep:
        """Makes this class a row stepper; see `rows`."""
        rng, before = self._next_rng(), self._state.read()
        action = tf.cast(action, leaf_of(self.task.action_space).dtype)
        action = tf.reshape(action, [self.batch_size, *self.action_spec().shape])
        state, reward, terminated = self.task.step(before, action, rng)
        state = select(new_episode, self.task.new_episode(before, rng), state)
        state = select(reset, self.task.reset(self.batch_size, rng), state)
        self._state.write(state)

        clock = self._clock.assign(clear(reset, self._clock + tf.cast(~new_episode, tf.int64)))
        terminated = tf.broadcast_to(terminated, [self.batch_size])
        is_last = terminated | (clock >= (self._max_frames or tf.int64.max))
        time_step = TimeStep(
            tf.where(is_last, StepType.LAST, StepType.MID),
            tf.broadcast_to(as_float(reward), [self.batch_size]),
            as_float(~terminated),
            self._observe(state),
        )
        return self._time_step.replace(time_step, restarts=reset | new_episode)

    def _current_time_step(self) -> TimeStep:
        return self._time_step.read()

    def _reset(self) -> TimeStep:
        state = self.task.reset(self.batch_size, self._next_rng())
        self._state.write(state)
        self._clock.assign(tf.zeros_like(self._clock))
        return self._time_step.replace(first_step(self._observe(state), self.batch_size))

    def _step(self, action: Any) -> TimeStep:
        is_over = self._time_step.read().is_last()
        return self.step_rows(action, reset=is_over, new_episode=tf.zeros_like(is_over))

    def _next_rng(self) -> Rng:
        return Rng(self._seed, self._calls.assign_add(1))

    def _observe(self, state: Nest) -> Nest:
        space, observation = self.task.observation_space, self.task.observe(state)
        entries = leaves(space).items()
        return nest_of(space, {n: tf.cast(pick(observation, e.path), e.dtype) for n, e in entries})


def to_tf_environment(
    env: str | TensorEnvironment | Callable[..., TensorEnvironment],
    batch_size: int = 1,
    max_frames: int | None = None,
    seed: int = 0,
    **kwargs: Any,
) -> TensorTFEnvironment:
    """Makes a TFEnvironment of a tensor task, given as an object, a class or an id."""
    if max_frames is not None:
        max_frames = check_count("max_frames", max_frames)
    if isinstance(env, TensorEnvironment) and kwargs:
        raise UsageError(f"The task is already made, so it cannot take {sorted(kwargs)}.")
    task = (
        env if isinstance(env, TensorEnvironment) else make_one(EnvironmentParameters(env), kwargs)
    )
    if not isinstance(task, TensorEnvironment):
        raise UsageError(
            f"{env!r} is not a tensor task. Use TFPyEnvironment(to_py_environment(...)) for it."
        )
    batch_size, seed = check_count("batch_size", batch_size), check_count("seed", seed, minimum=0)
    return TensorTFEnvironment(task, batch_size, max_frames, seed)
