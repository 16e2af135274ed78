"""What a level can be told to do."""

import copy
from typing import Any, NamedTuple, Self

import tensorflow as tf

from tf_hrl.core.spaces import ACHIEVED_GOAL, DESIRED_GOAL, pick
from tf_hrl.core.tensors import Nest, batch_size_of, flatten_rows
from tf_hrl.envs.batch import BatchedEnvironment


class Move(NamedTuple):
    """One action in the space of targets: where it began and ended, and what it aimed at."""

    start: tf.Tensor
    end: tf.Tensor
    target: tf.Tensor


class DirectiveSpace:
    """The directives that a level accepts. This base class is the top level's: there are none.

    A directive is the action of the level above. While it is in force, the level holds it as a
    `target`, [B, size] in the environment's units, which does not change as the agent moves.
    """

    space: Any = None  # the action space of the level above
    size = 0
    has_goal = False  # whether `distance` and `reached` mean something
    stop_at_goal = False

    def fitted(self, env: BatchedEnvironment) -> Self:
        """A copy that has been checked against `env` and knows its size."""
        return copy.copy(self)

    def achieved(self, observation: Nest) -> tf.Tensor:
        """Where the raw observation lies in the space of targets."""
        return tf.zeros([batch_size_of(observation), self.size])

    def target(self, directive: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        """What a directive given at `achieved` aims at."""
        return flatten_rows(directive)

    def encode(self, target: tf.Tensor, achieved: tf.Tensor) -> list[tf.Tensor]:
        """The columns that tell the agent its directive."""
        return []

    def describe(self, target: tf.Tensor) -> tf.Tensor:
        """The target as the export reports it."""
        return target

    def distance(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """How far each row is from its target."""
        return tf.norm(target - achieved, axis=1)

    def reached(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """Whether each row has met its target."""
        return tf.zeros([batch_size_of(achieved)], tf.bool)

    def score(
        self, move: Move, reward: tf.Tensor, terminal: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The level's reward and terminal flag for an action, given the real ones."""
        return reward, terminal


class EnvironmentGoal(DirectiveSpace):
    """A goal environment's own goal, for a top level whose goals are relabelled.

    The agent reads it from the observation, and `compute_reward` scores it.
    """

    def __init__(self, env: BatchedEnvironment) -> None:
        self._env = env
        self.size = env.observation_spec[DESIRED_GOAL].shape.num_elements()

    def achieved(self, observation: Nest) -> tf.Tensor:
        return flatten_rows(pick(observation, self._env.leaves[ACHIEVED_GOAL].path))

    def as_observed(self, target: tf.Tensor) -> tf.Tensor:
        """A target in the shape and type of the observation's goals."""
        leaf = self._env.leaves[DESIRED_GOAL]
        return tf.cast(tf.reshape(target, [-1, *leaf.shape]), leaf.dtype)

    def score(
        self, move: Move, reward: tf.Tensor, terminal: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        reward, ends = self._env.compute_reward(*map(self.as_observed, (move.end, move.target)))
        return reward, terminal if ends is None else ends
