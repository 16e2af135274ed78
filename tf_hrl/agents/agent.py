"""The interface between a level and its algorithm."""

import math
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Discrete, MultiDiscrete

from tf_hrl.agents.encoders import Encoders
from tf_hrl.agents.recurrence import Recurrence
from tf_hrl.agents.targets import ValueRange
from tf_hrl.core.checks import check_count, check_positive, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.resources import check_fits
from tf_hrl.core.schedules import Clock, Schedule
from tf_hrl.core.tensors import Nest, spec, zeros
from tf_hrl.core.transitions import FeatureEntry, Features, MaskedFeatures, Transition
from tf_hrl.core.variables import Stateful
from tf_hrl.networks.encoder import encoder_widths

_BARRED = -1e30  # finite, so that a probability of 0 times its logarithm is 0
_COPIES_OF_WEIGHTS = 6  # the layer's own, the flat vector, its target, its gradient and Adam's two

Discount = float | Literal["auto"]


@dataclass(frozen=True)
class AgentSpaces:
    """What an agent sees and does. The level works it out from its filters and goals."""

    observation: Features  # of TensorSpecs, without the batch axis
    action: Any  # a flat Box of [-1, 1], Discrete from 0, or a flat MultiDiscrete from 0
    values: ValueRange = ValueRange()
    choices: tuple[int, ...] = ()  # the number of values of each element, for `with_choices`
    is_masked: bool = False  # whether features have a `mask`; set once the agent is made
    entries: tuple[FeatureEntry, ...] = ()  # what the features are made of, if a level has said
    horizon: int = 100  # about how many actions it takes in an episode, or below the top in a turn

    @property
    def is_discrete(self) -> bool:
        """Whether an action is an index, or one for each element."""
        return isinstance(self.action, Discrete | MultiDiscrete)

    @property
    def is_multi_discrete(self) -> bool:
        """Whether an action is an index for each of several elements."""
        return isinstance(self.action, MultiDiscrete)

    @property
    def action_size(self) -> int:
        """The number of choices, summed over the elements, or of dimensions."""
        if self.is_multi_discrete:
            return int(self.action.nvec.sum())
        return int(self.action.n) if self.is_discrete else self.action.shape[0]

    @property
    def action_spec(self) -> tf.TensorSpec:
        """The shape and type of one action."""
        return spec(*self.action.shape, dtype=tf.int64 if self.is_discrete else tf.float32)

    def with_choices(self, largest_table: int) -> Self:
        """These spaces, with an action of whole numbers as a discrete one.

        That is one index if there are at most `largest_table` combinations, else one per element.
        """
        if not self.choices:
            return self
        count = math.prod(self.choices)
        is_joint = count <= largest_table or len(self.choices) == 1
        return replace(self, action=Discrete(count) if is_joint else MultiDiscrete([*self.choices]))

    def feature_entries(self) -> tuple[FeatureEntry, ...]:
        """The named arrays within the features, in order."""
        vector, images = self.observation[:2]
        unnamed = [FeatureEntry("observation", tuple(vector.shape))] if vector.shape[0] else []
        unnamed += [FeatureEntry(f"image_{i}", tuple(x.shape), True) for i, x in enumerate(images)]
        return self.entries or tuple(unnamed)

    def example(self, rows: int = 1) -> Features:
        """Zero features, to build a network with."""
        features = zeros(self.observation, rows)
        return (
            with_mask(features, tf.ones([rows, self.action_size], tf.bool))
            if self.is_masked
            else features
        )

    def allowed_scores(self, scores: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
        """Readies [..., B, action_size] for an argmax or a softmax over the last axis.

        What `mask` bars gets the lowest score. Several elements give [..., B, elements, choices].
        """
        if mask is not None:
            scores = tf.where(mask, tf.maximum(scores, _BARRED / 2), _BARRED)
        if not self.is_multi_discrete:
            return scores
        counts = self.action.nvec[:, None]
        places = np.arange(counts.max())
        columns = np.cumsum(counts, axis=0) - counts + np.minimum(places, counts - 1)
        return tf.where(places < counts, tf.gather(scores, columns, axis=-1), 2 * _BARRED)

    def random_actions(self, rows: int, rng: Rng, mask: tf.Tensor | None = None) -> tf.Tensor:
        """Uniformly random actions, of those that `mask` allows."""
        if not self.is_discrete:
            return rng.uniform([rows, self.action_size], -1.0, 1.0)
        if mask is None and not self.is_multi_discrete:
            return rng.integers([rows], self.action_size)
        return tf.argmax(self.allowed_scores(rng.uniform([rows, self.action_size]), mask), axis=-1)


def with_mask(features: Features, mask: tf.Tensor) -> Any:
    """`features` with an action mask. Only an agent that `supports` masks is given these."""
    return MaskedFeatures(*features, mask)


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
    needs_rewards = True  # If not, it can learn from a dataset that has none.
    # "mask": it obeys `observation.mask`. "multi_discrete": it can choose for each element.
    # "n_step": its TD target uses `discount_for`.
    supports: Set[str] = frozenset()
    # TensorSpecs of what it remembers in each row between actions. It then writes `step`.
    state_spec: Nest = ()
    # Beside demonstrations, it gives the weight with which to imitate each action of a batch, [B].
    imitation_weights: Callable[[], tf.Tensor] | None = None
    _hidden_floats = 0  # the outputs of its dense layers for one sample, if it has said
    _encoders: Encoders | None = None
    _schedule_clock: Clock | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # What a parent's `act` supports says nothing about one that replaces it.
        declaring: Any = next(base for base in cls.__mro__ if "supports" in vars(base))

        def replaces(*methods: str) -> bool:
            return any(
                getattr(cls, x) != getattr(declaring, x) for x in methods if x in dir(declaring)
            )

        if replaces("act", "step"):
            cls.supports = frozenset()
        elif replaces("learn_from_batch", "targets", "train_critics"):
            cls.supports = frozenset(cls.supports) - {"n_step"}

    def __init__(
        self, spaces: AgentSpaces, discount: Discount = 0.99, batch_size: int = 256
    ) -> None:
        self.spaces = spaces
        self.name = type(self).__name__
        self.has_auto_discount = discount == "auto"
        given = 1 - 1 / spaces.horizon if discount == "auto" else discount
        self.discount = check_range(self.setting("discount"), given, 0.0, 1.0)
        self.batch_size = check_count(self.setting("batch_size"), batch_size)

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        """An action for each row. Without `exploration` it must be deterministic."""
        raise UsageError(f"{type(self).__name__} must define act(observation, exploration).")

    def step(
        self, observation: Features, state: Nest, exploration: Exploration | None
    ) -> tuple[tf.Tensor, Nest]:
        """`act`, and the next state. The state is zeros when its episode or its turn begins."""
        if self._encoders is None or self._encoders.recurrence is None:
            return self.act(observation, exploration), state
        observation, state = self._encoders.advance(observation, state)
        action = tf.cast(self.act(observation, exploration), self.spaces.action_spec.dtype)
        return action, self._encoders.with_action(state, action)

    def learn_from_batch(self, batch: Any, rng: Rng) -> dict[str, tf.Tensor]:
        """Takes one update and returns scalar metrics to log, such as 'loss' and 'q'."""
        raise UsageError(f"{type(self).__name__} must define learn_from_batch(batch, rng).")

    def begin_episode(self, rows: int, rng: Rng) -> Nest:
        """Draws what stays fixed for one episode, or below the top for one turn."""
        return ()

    def annotate(self, observation: Features, action: tf.Tensor, rng: Rng) -> Nest:
        """What to store with an action. It comes back as `Transition.annotations`."""
        return ()

    def critic_net(self, observation: Features, action: tf.Tensor) -> tf.Tensor | None:
        """The value of each row's action, [B], if the agent estimates one."""
        return None

    def discount_for(self, batch: Transition) -> tf.Tensor:
        """Gives `batch.discount`."""
        return batch.discount

    def setting(self, parameter: str) -> str:
        """How a message names one of this agent's parameters."""
        return f"{type(self).__name__}.{parameter}"

    def _scheduled(
        self, parameter: str, value: Any, low: float = 0.0, high: float = math.inf
    ) -> Any:
        """A number in this range or a schedule, to be read with `current`."""
        if isinstance(value, Schedule):
            self._schedule_clock = self._schedule_clock or Clock()
            return self._schedule_clock.follow(self.setting(parameter), value, low, high)
        return check_range(self.setting(parameter), value, low, high)

    def _positive_or_scheduled(self, parameter: str, value: Any) -> Any:
        """Likewise for a number above 0. A schedule may begin or end at 0."""
        if isinstance(value, Schedule):
            return self._scheduled(parameter, value)
        return check_positive(self.setting(parameter), value)

    def _check_networks_fit(self, count: int, sizes: Sequence[int], settings: str) -> None:
        """Refuses `count` dense networks with these layers, if memory cannot hold them."""
        inputs, _ = encoder_widths(self.spaces.observation)
        weights = count * sum(a * b for a, b in pairwise((inputs, *sizes)))
        what = f"{weights:,} weights on {inputs:,} inputs, with their optimiser and targets,"
        check_fits(4 * _COPIES_OF_WEIGHTS * weights, what, f"Lower {self.setting(settings)}.")
        self._hidden_floats += count * sum(sizes)

    def _bytes_per_sample(self) -> int:
        """What one observation and the activations for it take."""
        return 4 * (encoder_widths(self.spaces.observation)[1] + self._hidden_floats)

    def require_continuous_actions(self) -> None:
        """Refuses a discrete action space."""
        if self.spaces.is_discrete:
            raise UsageError(
                f"{type(self).__name__} needs continuous actions, but has to choose one of "
                f"{self.spaces.action_size}. Use DQNAgent, BootstrappedDQNAgent or PPOAgent, or "
                "offline BCAgent."
            )

    def require_discrete_actions(self) -> None:
        """Refuses a continuous action space."""
        if not self.spaces.is_discrete:
            raise UsageError(
                f"{type(self).__name__} needs discrete actions, but has to set "
                f"{self.spaces.action_size} continuous values. Use TD3Agent, SACAgent or PPOAgent, "
                "or put a BoxDiscretization in its output_filter."
            )


def recurrence_of(agent: Any) -> Recurrence | None:
    """The recurrence of a built-in agent's networks, if they have any."""
    return agent._encoders and agent._encoders.recurrence


def with_state(agent: Any, observation: Features, state: Nest) -> Features:
    """What `annotate` and `critic_net` take, if `step` would take `observation` and `state`."""
    return agent._encoders.advance(observation, state)[0] if recurrence_of(agent) else observation


def after_action(agent: Any, state: Nest, action: tf.Tensor) -> Nest:
    """The state that `step` gave, had it chosen `action`."""
    return agent._encoders.with_action(state, action) if recurrence_of(agent) else state


def set_clock(agent: Agent, env_steps: Callable[[], tf.Tensor]) -> None:
    """Has the agent's schedules follow `env_steps`."""
    if agent._schedule_clock is not None:
        agent._schedule_clock.read = env_steps


def check_compiles(agent: Agent) -> None:
    """Refuses an agent whose torso XLA cannot compile."""
    if agent._encoders is not None:
        agent._encoders.check_compiles()


def check_batch_fits(agent: Agent) -> None:
    """Refuses a replayed batch that memory cannot hold, with its next observations."""
    what, size = f"A batch of {agent.batch_size:,} transitions", 2 * agent.batch_size
    check_fits(size * agent._bytes_per_sample(), what, f"Lower {agent.setting('batch_size')}.")
