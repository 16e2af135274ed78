"""What a level's parts see of it, and the interface for whatever learns beside its agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Set
from typing import Any

import tensorflow as tf

from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest, Observation
from tf_hrl.core.transitions import Features
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.filters.output_pipeline import OutputPipeline
from tf_hrl.filters.pipelines import InputPipeline
from tf_hrl.hierarchy.directives import DirectiveSpace, LevelPart
from tf_hrl.memory.memory import Experience
from tf_hrl.memory.windows import Window


class Level(ABC):
    """What relabellers and learners may use of their level.

    Attributes:
        name: How messages, logs and gin scopes name it.
        parameters: Its `AgentParameters`.
        is_top: Whether no level stands above it.
        below: The level below, or None at the bottom.
        real_environment: The batch of environments.
        steps_limit: The most of its actions in one turn, or None.
        in_action_space: The directives that it accepts.
        agent: Its `Agent`, or None if it plays skills.
        input: Its observation and reward filters.
        output: Its action filters: `output(action)`, and `output.inverse`.
    """

    name: str
    parameters: Any
    is_top: bool
    below: "Level | None"
    real_environment: BatchedEnvironment
    steps_limit: int | None
    in_action_space: DirectiveSpace
    agent: Any = None
    input: InputPipeline
    output: OutputPipeline

    @property
    @abstractmethod
    def learns(self) -> bool:
        """Whether training changes its agent."""

    @property
    @abstractmethod
    def moves_points(self) -> bool:
        """Whether training changes where an observation lies in its space of targets."""

    @abstractmethod
    def variables(self) -> dict[str, tf.Variable]:
        """Returns its own variables, by the names under which they are saved."""

    @abstractmethod
    def features(self, view: Observation, target: tf.Tensor, achieved: tf.Tensor) -> Features:
        """Returns the agent's input for a stored observation under a target."""

    @abstractmethod
    def with_target(self, experience: Experience, target: tf.Tensor, mask: tf.Tensor) -> Experience:
        """Returns `experience` as if the rows in `mask` had been aiming at `target`."""


class Learner(LevelPart):
    """Learns from a level's experience: counts, a model, a representation or a reward.

    A subclass writes any of the methods after `build`, and pays only for those. Each level
    has its own copy, whose variables are saved with that level. With several processes, each copy
    observes all their actions, and float32 variables are averaged whenever they meet.
    """

    window_length = 1  # consecutive actions in each sample of `learn`
    batch_size = 256
    updates_per_step = 1.0  # calls of `learn` for each of the level's actions after heatup
    needs_below = False  # whether `Experience.below` tells of the lower turn, and of its path
    state_spec: Nest = ()  # TensorSpecs of what `note` keeps for each environment, from zeros

    @property
    def name(self) -> str:
        """What its metrics begin with."""
        return type(self).__name__.lower()

    def build(self, level: Level) -> None:
        """Takes the finished level and makes variables. Raises UsageError if it does not fit."""
        self.level = level

    def hold_unfiltered(self, names: Set[str]) -> Callable[[Observation], Observation]:
        """For `build`: has replay keep these inputs as they came, and returns their reader."""
        env = self.level.real_environment
        unfiltered = InputPipeline(env.observation_space, [], env.leaves.keys() - names)
        return self.level.input.hold_for(unfiltered, self.name)

    def note(self, experience: Experience, mask: tf.Tensor, state: Nest) -> tuple[tf.Tensor, Nest]:
        """Returns a number to store with each action, [B], and each environment's next state.

        Only the rows in `mask` count. The number comes back in `experience.notes`, under `name`.
        """
        return tf.zeros_like(experience.reward), state

    def gives_up(self, state: Nest) -> tf.Tensor:
        """Returns where training resets the environment after its next step, from `note`'s state.

        The result is bool [B]. The episode is cut off as by a time limit. A learner that writes
        this begins every episode with a state of zeros. It is not asked on a vector environment
        that resets only by itself.
        """
        raise NotImplementedError

    def observe(self, experience: Experience, mask: tf.Tensor) -> dict[str, tf.Tensor] | None:
        """Sees each completed action once, in the rows where `mask` is true. May give metrics."""
        return None

    def learn(self, window: Window, rng: Rng) -> dict[str, tf.Tensor] | None:
        """Takes one update on replayed actions, as they were stored. May give scalar metrics."""
        return None

    def guide(
        self, view: Observation, target: tf.Tensor, achieved: tf.Tensor, action: tf.Tensor, rng: Rng
    ) -> tf.Tensor:
        """Returns what an off-policy agent does in training, given what it would have done."""
        return action

    def rescore(self, window: Window) -> Window:
        """The agent's batch, relabelled and scored, with other rewards or terminal flags."""
        return window

    def bonus(self, experience: Experience) -> tf.Tensor:
        """Returns what to add to the rewards of the agent's batch after their filters: [B].

        Normalised rewards are about 1 in size, so this does not depend on the task's units.
        """
        return tf.zeros_like(experience.reward)

    def defines(self, method: str) -> bool:
        """Whether its class has written one of the methods above."""
        return getattr(type(self), method) is not getattr(Learner, method)
