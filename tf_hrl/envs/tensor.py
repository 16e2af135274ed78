"""Environments written in TensorFlow, which compile into one program with the agents."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest


class TensorEnvironment:
    """A batch of environments as pure functions of a state: any nest of [rows, ...] tensors.

    A subclass sets the two spaces and writes `reset`, `observe` and `step`. Resets and the time
    limit are taken care of. One with a goal dict for its observation also writes `compute_reward`.
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    max_frames: int | None = None
    default_eval_kwargs: Mapping[str, Any] = {}

    def reset(self, rows: int, rng: Rng) -> Nest:
        """The state of `rows` new episodes."""
        raise NotImplementedError

    def observe(self, state: Nest) -> Nest:
        """The batched observation, nested like `observation_space`."""
        raise NotImplementedError

    def step(self, state: Nest, action: tf.Tensor, rng: Rng) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        """The next state, the reward, and whether the episode has terminated."""
        raise NotImplementedError

    def new_episode(self, state: Nest, rng: Rng) -> Nest:
        """The state in which an episode begins when the simulator is not reset."""
        return state

    def info(self, state: Nest) -> dict[str, tf.Tensor]:
        """Flags by name, read on an episode's last step. `is_success` gives the success rate.

        Any other flag is logged as `<name>_share`, over all training episodes so far.
        """
        return {}

    def true_position(self, state: Nest) -> tf.Tensor | None:
        """Each row's (x, y), for reports, if the observation does not show it."""
        return None

    def draw(self, state: Nest, subgoals: Sequence[np.ndarray]) -> np.ndarray | None:
        """An RGB picture of one row's state, given in NumPy, if the task can be drawn."""
        return None
