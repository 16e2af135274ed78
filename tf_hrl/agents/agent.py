"""The interface between a level and its algorithm."""

import math
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Discrete, MultiDiscrete

from tf_hrl.agents.targets import ValueRange
from tf_hrl.core.actions import MixedActions
from tf_hrl.core.checks import check_count, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.resources import check_fits
from tf_hrl.core.schedules import Clock, Schedule
from tf_hrl.core.tensors import Nest, spec, zeros
from tf_hrl.core.transitions import (
    FeatureEntry,
    Features,
    History,
    ManagerValues,
    Rollout,
    Transition,
)
from tf_hrl.core.variables import Stateful
from tf_hrl.networks.encoder import encoder_widths

_BARRED = -1e30  # finite, so that a probability of 0 times its logarithm is 0
_COPIES_OF_WEIGHTS = 6  # the layer's own, the flat vector, its target, its gradient and Adam's two

Discount = float | Literal["auto"]


@dataclass(frozen=True)
class AgentSpaces:
    """What an agent sees and does. The level works it out from its filters and goals."""

    observation: Features  # of TensorSpecs, without the batch axis
    action: Any  # a flat Box of [-1, 1], Discrete or a flat MultiDiscrete from 0, or MixedActions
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
    def is_mixed(self) -> bool:
        """Whether an action is float32: an index for each of some choices, and then numbers."""
        return isinstance(self.action, MixedActions)

    @property
    def choice_counts(self) -> tuple[int, ...]:
        """How many values each choice of an action has. A mask has a flag for each."""
        if self.is_discrete:
            return tuple(
                np.ravel(self.action.nvec if self.is_multi_discrete else self.action.n).tolist()
            )
        return self.action.choices if self.is_mixed else ()

    @property
    def number_count(self) -> int:
        """How many continuous numbers an action has."""
        return 0 if self.is_discrete else self.action.shape[0] - len(self.choice_counts)

    def without_numbers(self) -> Self:
        """These spaces with just the choices of a mixed action."""
        return replace(self, action=MultiDiscrete([*self.choice_counts])) if self.is_mixed else self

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
        if not self.is_masked:
            return features
        return features.with_mask(tf.ones([rows, sum(self.choice_counts)], tf.bool))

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
        if self.is_mixed:
            choices = tf.cast(self.without_numbers().random_actions(rows, rng, mask), tf.float32)
            return tf.concat([choices, rng.uniform([rows, self.number_count], -1.0, 1.0)], axis=1)
        if not self.is_discrete:
            return rng.uniform([rows, self.action_size], -1.0, 1.0)
        if mask is None and not self.is_multi_discrete:
            return rng.integers([rows], self.action_size)
        return tf.argmax(self.allowed_scores(rng.uniform([rows, self.action_size]), mask), axis=-1)


class Exploration(NamedTuple):
    """What an agent may use to explore. Evaluation and the export give it none."""

    rng: Rng
    steps: tf.Tensor  # the agent's actions so far, over all environments
    episode: Nest  # per row, what `begin_episode` drew


@dataclass(frozen=True)
class ReplayWindow:
    """The consecutive actions from which an agent wants to learn. Its batches get a `history`.

    Attributes:
        length: The transitions in each sequence. A batch is the agent's `batch_size` divided by
            this many sequences, rounded up.
        burn_in: The steps before a sequence that only bring its state up to date.
        stored_state: Whether a sequence starts from the state with which the agent acted. If not,
            it starts from zeros, and replay holds no state.
        n_step: Each transition spans up to this many actions, or `AgentParameters.n_step` if that
            is more.
    """

    length: int = 1
    burn_in: int = 0
    stored_state: bool = True
    n_step: int = 1

    def __post_init__(self) -> None:
        for name, minimum in (("length", 1), ("burn_in", 0), ("n_step", 1)):
            count = check_count(f"ReplayWindow.{name}", getattr(self, name), minimum)
            object.__setattr__(self, name, count)


class Agent(Stateful):
    """An algorithm. A subclass writes `act` and `learn_from_batch` as batched TensorFlow code.

    Both are traced once and compiled, so they create no variables and branch with `tf.where` or
    `tf.cond`. Variables, Keras layers and optimisers held as attributes are saved with the run.
    """

    # "mask": it obeys `observation.mask`. "multi_discrete": it can choose for each element.
    # "mixed": it takes choices with numbers. "discount": its targets use `batch.discount`.
    # "sampling": it explores only by [B, n] draws of `rng.uniform` and `rng.normal`, for any B.
    supports: Set[str] = frozenset()
    # TensorSpecs of what it remembers in each row between actions. It then writes `step`.
    state_spec: Nest = ()
    # With one, its batches are sequences and have a `history`.
    replay_window: ReplayWindow | None = None
    # An on-policy agent sets this: it then learns once from each `Rollout` of this many actions
    # per environment, where others learn from replayed batches of `Transition`s.
    rollout_steps: int | None = None
    discount: Any  # a float, once the constructor has worked out 'auto'
    learns = True
    needs_rewards = True  # If not, it can learn from a dataset that has none.
    needs_reward_units = False  # If so, its level does not normalise rewards.
    needs_manager_values = False  # whether its batches have `manager`
    _hidden_floats = 0  # the outputs of its dense layers for one sample, if it has said
    _schedule_clock: Clock | None = None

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
        """Chooses an action for each row. Without `exploration` it must be deterministic."""
        raise UsageError(f"{type(self).__name__} must define act(observation, exploration).")

    def step(
        self, observation: Features, state: Nest, exploration: Exploration | None
    ) -> tuple[tf.Tensor, Nest]:
        """Gives `act` and the next state. The state is zeros when an episode or a turn begins."""
        return self.act(observation, exploration), state

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        """Takes one update and returns scalar metrics to log, such as 'loss' and 'q'.

        With `rollout_steps`, the batch is a `Rollout`.
        """
        raise UsageError(f"{type(self).__name__} must define learn_from_batch(batch, rng).")

    def ends_turn(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        """Says where the agent hands control back to its manager, bool [B].

        It is asked after each action, about the observation to which that led. Without
        `exploration` it must be deterministic.
        """
        return tf.zeros(tf.shape(observation.vector)[:1], tf.bool)

    def begin_episode(self, rows: int, rng: Rng) -> Nest:
        """Draws what stays fixed for one episode, or below the top for one turn."""
        return ()

    def annotate(self, observation: Features, action: tf.Tensor, rng: Rng) -> Nest:
        """Gives what to store with an action. It comes back as `Transition.annotations`."""
        return ()

    def critic_net(self, observation: Features, action: tf.Tensor) -> tf.Tensor | None:
        """Gives the value of each row's action, [B], if the agent estimates one."""
        return None

    def choice_values(self, observation: Features) -> tf.Tensor | None:
        """Gives the value of each choice, [B, choices], for a trace, if the agent has them."""
        return None

    def with_state(self, observation: Features, state: Nest) -> Features:
        """Gives what `annotate`, `critic_net` and `ends_turn` see of an observation and a state."""
        return observation

    def with_action(self, state: Nest, action: tf.Tensor) -> Nest:
        """Corrects the state that `step` gave, where heatup or a dataset replaced its action."""
        return state

    def prepare_batch(self, batch: Transition) -> Transition:
        """Edits each batch before `learn_from_batch`, also that of a subclass, gets it."""
        return batch

    def discount_for(self, batch: Transition) -> tf.Tensor:
        """Gives `batch.discount`."""
        return batch.discount

    def scheduled(
        self, parameter: str, value: float | Schedule, low: float = 0.0, high: float = math.inf
    ) -> float | Callable[[], tf.Tensor]:
        """Takes a number in this range, or a Keras schedule over the run's environment steps.

        Read the result with `current`, or give it to a `Network` as its learning rate.
        """
        if isinstance(value, Schedule):
            self._schedule_clock = self._schedule_clock or Clock()
            return self._schedule_clock.follow(self.setting(parameter), value, low, high)
        return check_range(self.setting(parameter), value, low, high)

    def set_env_steps(self, steps: tf.Tensor) -> None:
        """Moves the agent's schedules on. Training calls it before acting and before learning."""
        if self._schedule_clock is not None:
            self._schedule_clock.set(steps)

    def setting(self, parameter: str) -> str:
        """Names one of this agent's parameters, for a message."""
        return f"{type(self).__name__}.{parameter}"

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
        self.refuse_mixed_actions()
        if not self.spaces.is_discrete:
            raise UsageError(
                f"{type(self).__name__} needs discrete actions, but has to set "
                f"{self.spaces.action_size} continuous values. Use TD3Agent, SACAgent or PPOAgent, "
                "or put a BoxDiscretization in its output_filter."
            )

    def refuse_mixed_actions(self) -> None:
        """Refuses choices with numbers."""
        if self.spaces.is_mixed:
            raise UsageError(
                f"{type(self).__name__} cannot mix choices with numbers, as {self.spaces.action} "
                "does. Use PDQNAgent or PPOAgent."
            )

    def check_networks_fit(self, count: int, sizes: Sequence[int], settings: str) -> None:
        """Refuses `count` dense networks with these layers, if memory cannot hold them."""
        inputs, _ = encoder_widths(self.spaces.observation)
        weights = count * sum(a * b for a, b in pairwise((inputs, *sizes)))
        what = f"{weights:,} weights on {inputs:,} inputs, with their optimiser and targets,"
        check_fits(4 * _COPIES_OF_WEIGHTS * weights, what, f"Lower {self.setting(settings)}.")
        self._hidden_floats += count * sum(sizes)

    def check_samples_fit(self, count: int, what: str, settings: str) -> None:
        """Refuses `count` observations at once, if memory cannot hold their activations."""
        floats = encoder_widths(self.spaces.observation)[1] + self._hidden_floats
        check_fits(4 * count * floats, what, f"Lower {self.setting(settings)}.")

    def check_compiles(self) -> None:
        """Refuses, with a clear message, any part of the agent that XLA cannot compile."""


def rehearse(agent: Agent) -> None:
    """Acts and learns once on zeros. Tracing this makes the variables that first use makes."""
    rows, rng = agent.rollout_steps or agent.batch_size, Rng(0)
    observation, state = agent.spaces.example(rows), zeros(agent.state_spec, rows)
    exploration = Exploration(rng, tf.constant(0, tf.int64), agent.begin_episode(rows, rng))
    agent.step(observation, state, None)
    agent.ends_turn(observation, None)
    action = tf.cast(agent.step(observation, state, exploration)[0], agent.spaces.action_spec.dtype)
    if not agent.learns:
        return
    zero, no = tf.zeros([rows]), tf.zeros([rows, 1], tf.bool)
    annotations = agent.annotate(observation, action, rng)
    batch = Transition(observation, action, zero, observation, no[:, 0], annotations, zero)
    if agent.replay_window is not None:
        is_first = no if agent.rollout_steps else tf.transpose(no)
        history = History(observation, action, state, is_first, tf.range(rows, dtype=tf.int64), 0)
        batch = batch._replace(history=history)
    if agent.needs_manager_values:
        batch = batch._replace(manager=ManagerValues(zero, zero))
    batch = agent.prepare_batch(batch)
    given: Any = Rollout(batch, ~no, no) if agent.rollout_steps else batch
    agent.learn_from_batch(given, rng)
