"""Restarts single rows of a batch, for which tf-agents' environments have no method.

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
from tf_agents.trajectories import TimeStep

from tf_hrl.core.errors import UsageError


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
