"""What a level can be told to do."""

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import tensorflow as tf
from gymnasium.spaces import Discrete

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import DESIRED_GOAL, Leaf, goal_leaves, pick
from tf_hrl.core.tensors import Nest, Observation, batch_size_of, flatten_rows, zeros
from tf_hrl.envs.batch import BatchedEnvironment, GoalTerms
from tf_hrl.hierarchy.parts import LevelPart

if TYPE_CHECKING:
    from tf_hrl.hierarchy.level import LevelManager


class Move(NamedTuple):
    """One action in the space of targets: where it began and ended, and what it aimed at."""

    start: tf.Tensor
    end: tf.Tensor
    target: tf.Tensor


def joined(observation: Nest, leaves: Iterable[Leaf]) -> tf.Tensor:
    """Some arrays of a nested observation, side by side: [B, n]."""
    return tf.concat([flatten_rows(pick(observation, leaf.path)) for leaf in leaves], axis=1)


def desired_leaves(env: BatchedEnvironment) -> dict[str, Leaf]:
    """The arrays that make up the task's own goal, if it has one."""
    if DESIRED_GOAL in env.leaves:
        return {DESIRED_GOAL: env.leaves[DESIRED_GOAL]}
    return goal_leaves(env.observation_space, "desired_goal")


def size_of(leaves: Iterable[Leaf]) -> int:
    """How many numbers the arrays hold together."""
    return sum(math.prod(leaf.shape) for leaf in leaves)


class DirectiveSpace(LevelPart):
    """The directives that a level accepts. This base class is the top level's: there are none.

    A directive is the action of the level above. While it is in force, the level holds it as a
    `target`, [B, size] in the environment's units, which does not change as the agent moves.
    Variables held as attributes are the level's own, and are saved and exported with it.
    """

    space: Any = None  # the action space of the level above
    size = 0
    has_goal = False  # whether `distance` and `reached` mean something
    stop_at_goal = False

    def fitted(self, env: BatchedEnvironment) -> Self:
        """A copy that has been checked against `env` and knows its size."""
        return self.own_copy()

    def achieved(self, observation: Nest) -> tf.Tensor:
        """Where the raw observation lies in the space of targets."""
        return tf.zeros([batch_size_of(observation), self.size])

    def embedder(self, level: "LevelManager") -> Callable[[Observation], tf.Tensor] | None:
        """If training changes `achieved`: what gives it anew from a view that `level` stored."""
        return None

    def embedded_goal(self, observation: Observation) -> tf.Tensor | None:
        """The task's goal as a target, if that is not `desired_goal` as it stands."""
        return None

    def directive_for(self, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor | None:
        """In hindsight, the directive for a turn between two achieved points, if there is one."""
        return None

    def target(self, directive: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        """What a directive given at `achieved` aims at."""
        return flatten_rows(directive)

    def encode(self, target: tf.Tensor, achieved: tf.Tensor) -> list[tf.Tensor]:
        """The columns that tell the agent its directive."""
        return []

    def describe(self, target: tf.Tensor) -> tf.Tensor:
        """The target as the export reports it."""
        return target

    def names(self) -> list[str]:
        """What to call each directive, if they are a list."""
        count = int(self.space.n) if isinstance(self.space, Discrete) else 0
        return [str(index) for index in range(count)]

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


def task_goal_size(goals: DirectiveSpace, env: BatchedEnvironment) -> int:
    """How many numbers the task's own goal has for a level with these `goals`."""
    embedded = goals.embedded_goal(zeros(env.observation_spec, 1))
    return size_of(desired_leaves(env).values()) if embedded is None else embedded.shape[1]


class EnvironmentGoal(DirectiveSpace):
    """A goal environment's own goal, for a top level whose goals are relabelled.

    The agent reads it from the observation, and `compute_reward` scores it.
    """

    def __init__(self, env: BatchedEnvironment) -> None:
        self._env = env
        self._achieved = goal_leaves(env.observation_space, "achieved_goal")
        self._desired = desired_leaves(env)
        self.size = size_of(self._desired.values())
        if (achieved := size_of(self._achieved.values())) != self.size:
            raise UsageError(
                f"The environment's achieved_goal has {achieved} numbers and its desired_goal "
                f"{self.size}, so one cannot replace the other. Give the two the same space."
            )

    def achieved(self, observation: Nest) -> tf.Tensor:
        return joined(observation, self._achieved.values())

    def as_observed(self, target: tf.Tensor) -> tf.Tensor:
        """A target in the shape and type of a `desired_goal` that is one array."""
        return self.entries(target)[DESIRED_GOAL]

    def entries(self, target: tf.Tensor) -> Observation:
        """A target as the arrays of the observation's `desired_goal`."""
        pieces = tf.split(target, [size_of([leaf]) for leaf in self._desired.values()], axis=1)
        return {
            name: tf.cast(tf.reshape(piece, [-1, *leaf.shape]), leaf.dtype)
            for (name, leaf), piece in zip(self._desired.items(), pieces, strict=True)
        }

    def score(
        self, move: Move, reward: tf.Tensor, terminal: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        reward, ends = self._env.compute_reward(move.end, move.target)
        return reward, terminal if ends is None else ends

    def score_with(
        self, terms: GoalTerms, move: Move, terminal: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`score`, keeping the rewards and the endings that had nothing to do with the goal."""
        reward, ends = self._env.compute_reward(move.end, move.target, terms.info)
        return reward + terms.reward, terminal if ends is None else ends | terms.terminal
