"""One-row environments of any kind, as a plain PyEnvironment."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep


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
