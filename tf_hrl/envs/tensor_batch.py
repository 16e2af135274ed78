"""Runs a tensor environment: holds its state, counts its steps and resets it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.core.random import Rng
from tf_hrl.core.spaces import split
from tf_hrl.core.tensors import Nest, Observation, as_float, clear, select
from tf_hrl.core.variables import NestVariable, counter
from tf_hrl.envs.batch import SUCCESS_UNKNOWN, BatchedEnvironment, Command, EnvStep
from tf_hrl.envs.tensor import TensorEnvironment


class TensorBatch(BatchedEnvironment):
    """A `TensorEnvironment` behind the batched interface."""

    in_graph = True

    def __init__(self, task: TensorEnvironment, rows: int, max_frames: int | None = None) -> None:
        super().__init__(task, rows, max_frames or task.max_frames)
        self.seed, self.steps, self.clock = counter(), counter(), counter(rows)
        self.state = NestVariable(self._call("reset", rows, Rng(0)))

    def reset(self, seed: int) -> Observation:
        state = self._call("reset", self.rows, Rng(seed))
        self.seed.assign(seed)
        self.steps.assign(0)
        self.clock.assign(tf.zeros_like(self.clock))
        self.state.write(state)
        return self._observe(state)

    def step(self, command: Command, meanwhile: Callable[[], Any] | None = None) -> EnvStep:
        if meanwhile is not None:
            meanwhile()
        rng = Rng(self.seed, self.steps.assign_add(1))
        state, reward, terminated = self._call("step", self.state.read(), command.action, rng)
        terminated = tf.broadcast_to(terminated, [self.rows])
        clock = self.clock + 1
        truncated = clock >= self.max_frames if self.max_frames else tf.zeros_like(terminated)
        resets = terminated | truncated | command.reset_env
        following = select(command.end_episode, self._call("new_episode", state, rng), state)
        following = select(resets, self._call("reset", self.rows, rng), following)
        self.state.write(following)
        self.clock.assign(clear(resets, clock))
        flags = dict(self._call("info", state))
        success = as_float(flags.pop("is_success", tf.fill([self.rows], SUCCESS_UNKNOWN)))
        return EnvStep(
            self._observe(state),
            tf.broadcast_to(as_float(reward), [self.rows]),
            terminated,
            truncated,
            success,
            flags,
            self._observe(following),
        )

    def compute_reward(
        self, achieved: tf.Tensor, desired: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        reward = as_float(self._call("compute_reward", achieved, desired))
        if self.declared("compute_terminated") is None:
            return reward, None
        return reward, self._call("compute_terminated", achieved, desired)

    def _observe(self, state: Nest) -> Observation:
        observation = split(self.observation_space, self._call("observe", state))
        for name, x in observation.items():
            if x.shape != (expected := (self.rows, *self.leaves[name].shape)):
                raise UsageError(
                    f"{type(self.model).__name__}.observe gives {name} the shape {x.shape}, but "
                    f"{self.rows} rows of its space are {expected}. Make them agree."
                )
        return {name: tf.cast(x, self.leaves[name].dtype) for name, x in observation.items()}

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self.model, method)(*arguments)
        except UsageError:
            raise
        except Exception as error:
            name = type(self.model).__name__
            raise UserEnvironmentError(f"{name}.{method} raised {error!r}.") from error
