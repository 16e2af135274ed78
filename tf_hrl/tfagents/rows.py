"""The rows of a batch of time steps, which tf-agents can neither restart nor take apart.

A row stepper has `step_rows(action, reset, new_episode) -> TimeStep`. Rows in the mask `reset`
reset, those in `new_episode` keep their simulator as it is, and the others take their action.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import (
    BatchedPyEnvironment,
    PyEnvironment,
    TFEnvironment,
    TFPyEnvironment,
)
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import StepType, TimeStep

from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import select
from tf_hrl.core.variables import NestVariable


class PythonRows:
    """Reaches through a TFPyEnvironment to each of its environments."""

    def __init__(self, env: TFPyEnvironment) -> None:
        self._envs: Sequence[PyEnvironment] = env.pyenv.envs
        self._spec = env.time_step_spec()
        self._action_spec = env.action_spec()

    def step_rows(self, action: Any, reset: tf.Tensor, new_episode: tf.Tensor) -> TimeStep:
        specs = tf.nest.flatten(self._spec)
        inputs = [reset, new_episode, *tf.nest.flatten(action)]
        outputs = tf.numpy_function(self._step_all, inputs, [spec.dtype for spec in specs])
        for output, spec in zip(outputs, specs, strict=True):
            output.set_shape([len(self._envs), *spec.shape])
        return tf.nest.pack_sequence_as(self._spec, outputs)

    def _step_all(self, reset: Any, new_episode: Any, *actions: Any) -> list[np.ndarray]:
        rows = []
        for row, env in enumerate(self._envs):
            if reset[row]:
                time_step = env.reset()
            elif new_episode[row]:
                time_step = getattr(env, "new_episode", env.current_time_step)()
            else:
                action = tf.nest.pack_sequence_as(self._action_spec, [a[row] for a in actions])
                time_step = env.step(action)
            rows.append(tf.nest.flatten(time_step))
        return [np.stack(column) for column in zip(*rows, strict=True)]


class SingleRow:
    """Any TFEnvironment with a batch of one, where the row is the whole environment."""

    def __init__(self, env: TFEnvironment) -> None:
        self._env = env

    def step_rows(self, action: Any, reset: tf.Tensor, new_episode: tf.Tensor) -> TimeStep:
        cases = [(reset[0], self._env.reset), (new_episode[0], self._env.current_time_step)]
        return tf.case(cases, default=lambda: self._env.step(action), strict=True)


def row_stepper(env: TFEnvironment) -> Any:
    """The row stepper that fits `env`."""
    # Asked of the class: tf-agents' wrappers forward unknown attributes, and would be bypassed.
    if hasattr(type(env), "step_rows"):
        return env
    if type(env) is TFPyEnvironment and isinstance(env.pyenv, BatchedPyEnvironment):
        return PythonRows(env)
    if env.batch_size == 1:
        return SingleRow(env)
    raise UsageError(
        f"The rows of this {type(env).__name__} cannot be reset one by one. Call with_conditions "
        "on each single environment, and batch the results."
    )


class CurrentTimeStep(NestVariable):
    """An environment's latest time step, which has to outlive a call of a `tf.function`."""

    def replace(self, time_step: TimeStep, restarts: tf.Tensor | None = None) -> TimeStep:
        """Stores and returns `time_step`, as a FIRST step in the rows of the mask `restarts`."""
        if restarts is not None:
            first = first_step(time_step.observation, restarts.shape[0])
            no_reward = tf.nest.map_structure(tf.zeros_like, time_step.reward)
            time_step = select(restarts, first._replace(reward=no_reward), time_step)
        self.write(time_step)
        return self.read()


def first_step(observation: Any, rows: int) -> TimeStep:
    """The time step that starts an episode in every row."""
    return TimeStep(tf.fill([rows], StepType.FIRST), tf.zeros(rows), tf.ones(rows), observation)


class UnbatchedEnvironment(PyEnvironment):
    """A TFEnvironment or PyEnvironment with a batch of one, without the batch axis.

    `owner` is the environment that is seeded, rendered and closed.
    """

    def __init__(self, env: TFEnvironment | PyEnvironment, owner: Any) -> None:
        super().__init__()
        self._env = env
        self._owner = owner

    def observation_spec(self) -> Any:
        return tensor_spec.to_nest_array_spec(self._env.observation_spec())

    def action_spec(self) -> Any:
        return tensor_spec.to_nest_array_spec(self._env.action_spec())

    def seed(self, seed: int) -> Any:
        return self._delegate("seed", seed)

    def get_info(self) -> Any:
        return self._delegate("get_info")

    def render(self, mode: str = "rgb_array") -> Any:
        return self._delegate("render", mode)

    def close(self) -> None:
        if isinstance(self._owner, PyEnvironment):
            self._owner.close()

    def _delegate(self, method: str, *arguments: Any) -> Any:
        if not isinstance(self._owner, PyEnvironment):
            raise NotImplementedError(f"A TFEnvironment has no {method}.")
        return getattr(self._owner, method)(*arguments)

    def _reset(self) -> TimeStep:
        return _only_row(self._env.reset())

    def _step(self, action: Any) -> TimeStep:
        batch = tf.nest.map_structure(
            lambda spec, value: np.asarray(value, spec.dtype)[None], self.action_spec(), action
        )
        return _only_row(self._env.step(batch))


def _only_row(time_step: TimeStep) -> TimeStep:
    return tf.nest.map_structure(lambda batch: np.asarray(batch)[0, ...], time_step)
