"""The interface between a level and its algorithm."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf
from gymnasium.spaces import Discrete

from tf_hrl.agents.targets import ValueRange
from tf_hrl.core.checks import check_count, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest, spec, zeros
from tf_hrl.core.transitions import Features
from tf_hrl.core.variables import Stateful


@dataclass(frozen=True)
class AgentSpaces:
    """What an agent sees and does. The level works it out from its filters and goals."""

    observation: Features  # of TensorSpecs, without the batch axis
    action: Any  # a flat Box of [-1, 1], or Discrete from 0
    values: ValueRange = ValueRange()

    @property
    def is_discrete(self) -> bool:
        """Whether an action is an index."""
        return isinstance(self.action, Discrete)

    @property
    def action_size(self) -> int:
        """The number of choices, or of dimensions."""
        return int(self.action.n) if self.is_discrete else self.action.shape[0]

    @property
    def action_spec(self) -> tf.TensorSpec:
        """The shape and type of one action."""
        return spec(dtype=tf.int64) if self.is_discrete else spec(self.action_size)

    def example(self, rows: int = 1) -> Features:
        """Zero features, to build a network with."""
        return zeros(self.observation, rows)

    def random_actions(self, rows: int, rng: Rng) -> tf.Tensor:
        """Uniformly random actions."""
        if self.is_discrete:
            return rng.integers([rows], self.action_size)
        return rng.uniform([rows, self.action_size], -1.0, 1.0)


class Exploration(NamedTuple):
    """What an agent may use to explore. Evaluation and the export give it none."""

    rng: Rng
    steps: tf.Tensor  # the agent's actions so far, over all environments: a schedule's clock
    episode: Nest  # per row, what `begin_episode` drew


class Agent(Stateful):
    """An algorithm. A subclass writes `act` and `learn_from_batch` as batched TensorFlow code.

    Both are traced once and compiled, so they create no variables and branch with `tf.where` or
    `tf.cond`. Variables, Keras layers and optimisers held as attributes are saved with the run.
    """

    # An on-policy agent sets this: it then learns once from each `Rollout` of this many actions
    # per environment, where others learn from replayed batches of `Transition`s.
    rollout_steps: int | None = None
    learns = True

    def __init__(self, spaces: AgentSpaces, discount: float = 0.99, batch_size: int = 256) -> None:
        self.spaces = spaces
        self.name = type(self).__name__
        self.discount = check_range(self.setting("discount"), discount, 0.0, 1.0)
        self.batch_size = check_count(self.setting("batch_size"), batch_size)

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        """An action for each row. Without `exploration` it must be deterministic."""
        raise UsageError(f"{type(self).__name__} must define act(observation, exploration).")

    def learn_from_batch(self, batch: Any, rng: Rng) -> dict[str, tf.Tensor]:
        """Takes one update and returns scalar figures to log, such as 'loss' and 'q'."""
        raise UsageError(f"{type(self).__name__} must define learn_from_batch(batch, rng).")

    def begin_episode(self, rows: int, rng: Rng) -> Nest:
        """Draws what stays fixed for one episode, or below the top for one run."""
        return ()

    def annotate(self, observation: Features, action: tf.Tensor, rng: Rng) -> Nest:
        """What to store with an action. It comes back as `Transition.annotations`."""
        return ()

    def critic_net(self, observation: Features, action: tf.Tensor) -> tf.Tensor | None:
        """The value of each row's action, [B], if the agent estimates one."""
        return None

    def setting(self, parameter: str) -> str:
        """How a message names one of this agent's parameters."""
        return f"{type(self).__name__}.{parameter}"

    def require_continuous_actions(self) -> None:
        """Refuses a discrete action space."""
        if self.spaces.is_discrete:
            raise UsageError(
                f"{type(self).__name__} needs continuous actions, but has to choose one of "
                f"{self.spaces.action_size}. Use DQNAgent, BootstrappedDQNAgent or PPOAgent."
            )

    def require_discrete_actions(self) -> None:
        """Refuses a continuous action space."""
        if not self.spaces.is_discrete:
            raise UsageError(
                f"{type(self).__name__} needs discrete actions, but has to set "
                f"{self.spaces.action_size} continuous values. Use TD3Agent, SACAgent or PPOAgent, "
                "or put a BoxDiscretization in its output_filter."
            )
