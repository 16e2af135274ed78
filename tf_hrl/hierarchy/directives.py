"""What a level can be told to do."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_vector
from tf_hrl.core.spaces import DESIRED_GOAL, Leaf, bounds, goal_leaves, join, pick
from tf_hrl.core.tensors import Nest, Observation, batch_size_of, flatten_rows, zeros
from tf_hrl.core.variables import Stateful, named_variables
from tf_hrl.envs.batch import BatchedEnvironment, EnvStep, GoalTerms
from tf_hrl.filters.pipelines import InputPipeline

Embedder = Callable[[Observation], tf.Tensor]  # from a stored view to points, [B, size]
Score = tuple[tf.Tensor, tf.Tensor]  # rewards and terminal flags, both [B]


class Move(NamedTuple):
    """One action in the space of targets: where it began and ended, and what it aimed at."""

    start: tf.Tensor
    end: tf.Tensor
    target: tf.Tensor
    duration: tf.Tensor | float = 1.0  # of a manager's action, as a share of a full turn below

    def at_rate(self, reward: tf.Tensor, terminal: tf.Tensor) -> tf.Tensor:
        """Returns a reward that a full turn earns, for the time that this action took."""
        if isinstance(self.duration, float) and self.duration == 1:
            return reward
        return tf.where(terminal, reward, reward * self.duration)


class Steps(NamedTuple):
    """Real steps, played or recorded. The first axis of each tensor is [time * rows]."""

    before: Nest  # the raw observations
    after: Nest
    desired: tf.Tensor | None  # the task's goal, if it has one
    episode: np.ndarray  # [time, rows]: a number that changes with each episode
    action: np.ndarray | None = None  # the environment's, if they were played


class Evidence(NamedTuple):
    """What a level's parts estimate their settings from. Nothing is played unless one asks."""

    steps: Callable[[], list[Steps]]  # random play, then a dataset if there is one
    far_steps: Callable[[], list[Steps]]  # those, and play that holds each action for long
    turn_length: int | None  # the real steps over which one directive has to reach
    seed: int
    reading_version: int
    env: Any = None  # the batch of environments, for its spaces


class LevelKind(Protocol):
    """A setting that may have its level built by a subclass of `LevelManager`."""

    @property
    def level_class(self) -> type | None: ...


class LevelPart(Stateful):
    """One instance in a config may serve several levels and graphs, so each takes `own_copy`."""

    _construct: Callable[[], Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        part = super().__new__(cls)
        part._construct = partial(cls, *args, **kwargs)
        return part

    def own_copy(self) -> Self:
        """Returns a copy with new variables and layers, but for those passed to the constructor."""
        own = copy.copy(self)
        if stateful := [name for name, value in vars(self).items() if _holds_state(value)]:
            fresh = vars(self._construct())
            vars(own).update({name: fresh[name] for name in stateful if name in fresh})
        return own

    def estimate(self, evidence: Evidence) -> dict[str, Any]:
        """Returns values for the constructor's arguments that were left open, as plain lists.

        A fitted directive space and a learner are asked, before they are built. The values become
        attributes, and go into the run's config.
        """
        return {}

    def summary(self) -> tuple[str, str]:
        """Says what `estimate` finds, and what it came to."""
        return f"settings of {type(self).__name__}", "see config.gin"


class DirectiveSpace(LevelPart):
    """The directives that a level accepts. This base class is the top level's: there are none.

    A directive is the action of the level above. While it is in force, the level holds it as a
    `target`, float32 [B, size], which does not change as the agent moves. A subclass sets `space`
    and `size`, and writes `achieved`, `encode` and `score`. Variables held as attributes are saved
    and exported with the level.

    Attributes:
        space: The action space of the level above: a flat Box, or Discrete from 0.
        size: How many numbers a target has, and so has a point from `achieved`.
        has_goal: Whether `distance` and `reached` mean something.
        stop_at_goal: Whether the turn ends once `reached` is true.
        has_preconditions: Whether `can_start` masks the choices of the level above.
        takes_any_point: Whether every point from `achieved` can be a target, as hindsight needs.
        has_places: Whether targets are elements of the observation, which a report can draw.
        absorbs: Whether an episode that terminates short of the target goes on paying
            `goal_reward`, so that ending it is no escape from costs.
        is_task_goal: Whether the target is the environment's own goal, which it also scores.
        is_learned: Whether training changes `achieved`. Such a space is also a `Learner`.
        hidden: The inputs that its level's agent does not see, besides the task's goal.
        level_class: The subclass of `LevelManager` that such a level needs, if any.
    """

    space: Any = None
    size = 0
    has_goal = stop_at_goal = takes_any_point = has_places = absorbs = False
    is_task_goal = is_learned = has_preconditions = False
    hidden: Sequence[str] = ()
    level_class: type | None = None

    @property
    def uses_task_reward(self) -> bool:
        """Whether its level needs the task's reward. By default, unless it has its own `score`."""
        return type(self).score is DirectiveSpace.score

    @property
    def is_new(self) -> bool:
        """Whether it is learned, and has had no update yet."""
        return False

    def fitted(self, env: BatchedEnvironment) -> Self:
        """Returns the level's own copy, checked against `env`. Raises UsageError for a misfit."""
        return self.own_copy()

    def summary(self) -> tuple[str, str]:
        return "directives", str(self.space)

    def signature(self) -> np.ndarray:
        """Returns numbers that change whenever a directive would mean something else."""
        return np.ravel(bounds(self.space)) if self.space is not None else np.zeros(0)

    def with_levels(self, change: Callable[[Any], Any]) -> Self:
        """Returns the space with `change` applied to any `AgentParameters` that it holds."""
        return self

    def environment_settings(self) -> dict[str, Any]:
        """Returns the `EnvironmentParameters` that it needs, such as `events`."""
        return {}

    def read(self, observation: Observation, env: BatchedEnvironment) -> Nest:
        """Returns what `achieved` and `can_start` get of a flat observation. This nests it."""
        return join(env.observation_space, observation)

    def can_start(self, observation: Nest) -> tf.Tensor:
        """Returns which of a list of directives may be given: bool [B, directives]."""
        raise NotImplementedError

    def achieved(self, observation: Nest) -> tf.Tensor:
        """Returns where a raw, nested observation lies in the space of targets: [B, size]."""
        return tf.zeros([batch_size_of(observation), self.size])

    def embedder(self, pipeline: InputPipeline) -> Embedder | None:
        """If it is learned, has `pipeline`'s views hold its input, and returns their `achieved`."""
        return None

    def task_target(self, observation: Observation, env: BatchedEnvironment) -> tf.Tensor:
        """Returns the task's goal in a flat observation as a target, for the top level."""
        columns = [flatten_rows(observation[name]) for name in desired_leaves(env)]
        return tf.concat(columns or [tf.zeros([batch_size_of(observation), 0])], axis=1)

    def as_target(self, setting: str, point: Any) -> np.ndarray:
        """Returns the point in a setting such as `end_goal` as a target: [size]."""
        return check_vector(setting, point, self.size)

    def target(self, directive: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        """Returns what a directive given at `achieved` aims at: [B, size]."""
        return flatten_rows(directive)

    def directive_for(self, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor | None:
        """Returns, in hindsight, the directive that a turn between two points fulfilled, if any."""
        return None

    def encode(self, target: tf.Tensor, achieved: tf.Tensor) -> list[tf.Tensor]:
        """Returns the columns, each [B, n], that tell the agent its directive."""
        return []

    def describe(self, target: tf.Tensor) -> tf.Tensor:
        """Returns the target as the export reports it."""
        return target

    def names(self) -> list[str]:
        """Returns what to call each directive, if they are a list."""
        count = int(self.space.n) if isinstance(self.space, spaces.Discrete) else 0
        return [str(index) for index in range(count)]

    def distance(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """Returns how far each row is from its target: [B]."""
        return tf.norm(target - achieved, axis=1)

    def reached(self, achieved: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """Returns whether each row has met its target: bool [B]."""
        return tf.zeros([batch_size_of(achieved)], tf.bool)

    def goal_reward(self, start: tf.Tensor, end: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """Returns the reward, [B], for an action that leads from `start` to `end`."""
        no = tf.zeros([batch_size_of(end)], tf.bool)
        return self.score(Move(start, end, target), tf.zeros_like(no, tf.float32), no)[0]

    def score(self, move: Move, reward: tf.Tensor, terminal: tf.Tensor) -> Score:
        """Returns the level's reward and terminal flag for an action, given the environment's."""
        return reward, terminal

    def score_with(self, terms: GoalTerms, move: Move, terminal: tf.Tensor) -> Score:
        """As `score`, for the task's goal, keeping what had nothing to do with that goal."""
        raise NotImplementedError

    def read_step(self, step: EnvStep) -> EnvStep:
        """Sees each real step of training, and returns it as the level should remember it."""
        return step


class OneHotDirectives(DirectiveSpace):
    """A list of `size` directives, which the agent sees one-hot and the export gives by index."""

    def target(self, directive: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(directive, self.size)

    def encode(self, target: tf.Tensor, achieved: tf.Tensor) -> list[tf.Tensor]:
        return [target]

    def describe(self, target: tf.Tensor) -> tf.Tensor:
        return tf.argmax(target, axis=1)


def joined(observation: Nest, leaves: Iterable[Leaf]) -> tf.Tensor:
    """Returns some arrays of a nested observation, side by side: [B, n]."""
    return tf.concat([flatten_rows(pick(observation, leaf.path)) for leaf in leaves], axis=1)


def origins_of(leaves: dict[str, Leaf], env: BatchedEnvironment) -> np.ndarray:
    """Returns what the environment subtracts from the numbers that `joined` gives: float64 [n]."""
    each = [
        np.broadcast_to(env.origins.get(name, 0.0), leaf.shape) for name, leaf in leaves.items()
    ]
    return np.concatenate(each, axis=None)


def size_of(leaves: Iterable[Leaf]) -> int:
    """Counts the numbers that the arrays hold together."""
    return sum(math.prod(leaf.shape) for leaf in leaves)


def desired_leaves(env: BatchedEnvironment) -> dict[str, Leaf]:
    """Returns the arrays that make up the task's own goal, if it has one."""
    if DESIRED_GOAL in env.leaves:
        return {DESIRED_GOAL: env.leaves[DESIRED_GOAL]}
    return goal_leaves(env.observation_space, "desired_goal")


def task_goal_size(goals: DirectiveSpace, env: BatchedEnvironment) -> int:
    """Counts the numbers of the task's own goal, for a level with these `goals`."""
    return goals.task_target(zeros(env.observation_spec, 1), env).shape[1]


def _holds_state(value: object) -> bool:
    return isinstance(value, keras.Layer) or bool(named_variables(value))  # a layer may be unbuilt
