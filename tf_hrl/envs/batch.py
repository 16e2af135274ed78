"""The one interface behind which training sees both kinds of environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UserEnvironmentError
from tf_hrl.core.spaces import join, leaf_of, leaves
from tf_hrl.core.tensors import Nest, Observation, as_float, spec, specs_of_leaves
from tf_hrl.core.variables import Stateful

SUCCESS_UNKNOWN = -1.0


class Command(NamedTuple):
    """An action for each row, and what to reset after it even if the episode would go on."""

    action: tf.Tensor
    end_episode: tf.Tensor
    reset_env: tf.Tensor


class GoalTerms(NamedTuple):
    """What a goal environment's step holds besides its goals, and relabelling has to keep."""

    reward: tf.Tensor  # the step's reward, less what `compute_reward` gives for it
    terminal: tf.Tensor  # it terminated, and `compute_terminated` does not account for that
    info: tf.Tensor  # [B, n]: the numbers in its info, for `compute_reward`


class EnvStep(NamedTuple):
    """The result of a command. A row whose episode ended has already begun the next one."""

    observation: Observation  # where the action led, before any reset
    reward: tf.Tensor
    terminated: tf.Tensor
    truncated: tf.Tensor  # by the environment or its time limit; not by the command
    success: tf.Tensor  # 1, 0 or SUCCESS_UNKNOWN
    flags: dict[str, tf.Tensor]
    next_observation: Observation  # what to act on next
    goal_terms: Nest = ()  # GoalTerms, after `track_goal_terms`


# Given whether to step at all and the command, gives whether it did step and the packed result.
StepIf = Callable[[tf.Tensor, Command], tuple[tf.Tensor, Nest]]


class BatchedEnvironment(Stateful, ABC):
    """`rows` copies of an environment that step together inside a TensorFlow graph."""

    in_graph: bool  # whether XLA can compile `step` and `compute_reward`

    def __init__(self, model: Any, rows: int, max_frames: int | None) -> None:
        self.model = model  # one copy, for what the environment declares
        self.rows, self.max_frames = rows, max_frames
        self.observation_space, self.action_space = model.observation_space, model.action_space
        self.leaves = leaves(self.observation_space)
        self.observation_spec = specs_of_leaves(self.leaves)
        action = leaf_of(self.action_space)
        dtype = "float32" if action.dtype == "uint8" else action.dtype
        self.action_spec = spec(*action.shape, dtype=dtype)
        self.success_fn: Callable[..., Any] | None = None
        self.python_hooks: list[str] = []
        # The entry of an observation that says which actions are allowed, if there is one.
        self.mask_name: str | None = None

    @abstractmethod
    def reset(self, seed: int) -> Observation:
        """Starts every row afresh. Not for use inside a graph."""

    @abstractmethod
    def step(self, command: Command, meanwhile: Callable[[], Any] | None = None) -> EnvStep:
        """Carries out a command, and runs `meanwhile` at the same time where that is possible."""

    def packed_step_from_xla(self) -> StepIf | None:
        """A `packed_step` that calls Python from inside an XLA program, if there can be one."""
        return None

    def packed_step(self, command: Command, meanwhile: Callable[[], Any] | None = None) -> Nest:
        """`step` without its `unpack`, which is cheaper inside the XLA program that follows."""
        return self.step(command, meanwhile)

    def unpack(self, packed: Nest) -> EnvStep:
        """The result of a `packed_step`."""
        return packed

    @abstractmethod
    def compute_reward(
        self, achieved: tf.Tensor, desired: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """A goal environment's reward for these goals, and its termination if it can tell."""

    def declared(self, name: str, default: Any = None) -> Any:
        """An attribute that the environment may have."""
        return getattr(self.model, name, default)

    def success(self, step: EnvStep) -> tf.Tensor:
        """The success of each row, should its episode end with this step."""
        if self.success_fn is None:
            return step.success
        observation = join(self.observation_space, step.observation)
        return as_float(self.success_fn(observation, step.reward, step.terminated))

    def get_record(self) -> dict[str, np.ndarray]:
        """The state that is not held in variables."""
        return {}

    def replay(self, record: Mapping[str, np.ndarray]) -> tuple[np.ndarray, Observation] | None:
        """Restores a record. If some rows had to restart, returns their mask and observation."""
        return None

    @contextmanager
    def own_errors(self) -> Iterator[None]:
        """Raises what the environment raises inside a graph, without TensorFlow's wrapping."""
        try:
            yield
        except UserEnvironmentError as error:  # TensorFlow may have wiped its cause on the way
            raise error from error.__cause__ or error.__context__

    def close(self) -> None:
        """Frees the environments."""
        return
