"""Bootstrapped DQN (Osband et al., 2016), and DQN as its one-headed case."""

from collections.abc import Callable
from dataclasses import field
from functools import partial
from typing import Annotated, Any

import tensorflow as tf

from tf_hrl.agents.agent import Discount, Exploration
from tf_hrl.agents.configured import (
    ConfiguredAgent,
    Count,
    Positive,
    PositiveShare,
    Range,
    Rate,
    Share,
    Weight,
    Widths,
    settings,
)
from tf_hrl.agents.encoders import Recurrence
from tf_hrl.agents.targets import regression_loss, td_target, value_of_action
from tf_hrl.core.random import Rng
from tf_hrl.core.schedules import Schedule, current
from tf_hrl.core.tensors import Nest, as_float
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.networks.heads import QHeads
from tf_hrl.networks.network import Network
from tf_hrl.networks.torso import TorsoFactory

LARGEST_TABLE = 1000  # With more combinations of elements than this, each has its own outputs.


def vote(q: tf.Tensor) -> tf.Tensor:
    """The action that most heads prefer, the lowest on a tie: [K, ..., A] to [...]."""
    actions = q.shape[-1]
    votes = tf.reduce_sum(tf.one_hot(tf.argmax(q, axis=-1), actions), axis=0)
    return tf.argmax(votes - tf.range(actions, dtype=tf.float32) / actions, axis=-1)


def argmax_with_random_ties(scores: tf.Tensor, rng: Rng) -> tf.Tensor:
    """[..., A] to [...]."""
    is_best = scores == tf.reduce_max(scores, axis=-1, keepdims=True)
    return tf.argmax(tf.where(is_best, rng.uniform(scores.shape), -1.0), axis=-1)


@settings
class BootstrappedDQNAgent(ConfiguredAgent):
    """Several Q heads, each trained on its own share of the data; one drives each episode.

    The defaults are Coach's. Where an action's elements have over 1,000 combinations, Q is the mean
    of one value per element (Sunehag et al., 2018), so each element is maximised on its own.

    Args:
        num_heads: K.
        mask_probability: The chance that a head learns from a transition, drawn once for each.
        prior_scale: The weight of a fixed random network added to each head (Osband et al., 2018).
        separate_networks: Whether each head has all the dense layers to itself.
        ucb_weight: If set, training maximises the heads' mean plus this times their deviation,
            and evaluation their mean, in place of one head and a vote.
        hidden_sizes: The ReLU layers before the heads.
        double: Whether the online head picks the action that its target head values.
        dueling: Whether each head is a value plus advantages.
        huber_loss: Whether the loss is linear in errors beyond 1, which underrates rare large ones.
        adam_epsilon: Adam's epsilon.
        target_update_period: Updates between copies to the target.
        epsilon_start: The share of random actions at the start.
        epsilon_end: That share from `epsilon_steps` on.
        epsilon_steps: The number of this agent's actions over which epsilon falls linearly.
        layer_norm: Whether each hidden layer is normalised before its ReLU.
        epsilon_schedule: Epsilon by environment steps, in place of its three settings above.
    """

    supports = frozenset({"mask", "multi_discrete", "discount"})

    num_heads: Count = 10
    mask_probability: PositiveShare = 1.0
    prior_scale: Weight = 0.0
    separate_networks: bool = False
    ucb_weight: Annotated[float | None, Range()] = None
    hidden_sizes: Widths = (256, 512)
    double: bool = False
    dueling: bool = False
    huber_loss: bool = True
    learning_rate: Rate = 2.5e-4
    adam_epsilon: Positive = 1e-4
    discount: Discount = 0.99
    batch_size: int = 32
    target_update_period: Count = 2500
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.01
    epsilon_steps: Count = 1_000_000
    torso: TorsoFactory | None = None
    recurrence: Recurrence | None = None
    layer_norm: bool = False
    epsilon_schedule: Annotated[Schedule | None, Range(high=1.0)] = None

    def __post_init__(self) -> None:
        if "multi_discrete" in self.supports:
            self.spaces = self.spaces.with_choices(LARGEST_TABLE)
        super().__post_init__()
        self.require_discrete_actions()
        example, heads, outputs = self.spaces.example(), self.num_heads, self.spaces.action_size
        copies = heads if self.separate_networks else 1
        sizes = (*self.hidden_sizes, outputs * heads // copies)
        self.check_networks_fit(copies, sizes, "hidden_sizes" + " or num_heads" * (heads > 1))
        shape = (heads, outputs, self.hidden_sizes, self.separate_networks, self.dueling)
        self.network: Network = Network(
            QHeads(example, *shape, self.encoders.make("q", lambda: self.network), self.layer_norm),
            example,
            learning_rate=self.learning_rate,
            target=True,
            beta_2=0.99,
            epsilon=self.adam_epsilon,
        )
        self.prior = None
        if self.prior_scale:
            self.prior = Network(QHeads(example, *shape, self.encoders.make_stateless()), example)

    def q_values(self, observation: Features, network: Any = None) -> tf.Tensor:
        """[K, B, A] from the online network or the one given, prior included."""
        q = (network or self.network)(observation)
        if self.prior is not None:
            q += self.prior_scale * self.prior(observation)
        return self.spaces.values.confine(q)

    def epsilon(self, steps: tf.Tensor) -> tf.Tensor:
        """The share of random actions after `steps` of them."""
        if self.epsilon_schedule is not None:
            return current(self.epsilon_schedule)
        progress = tf.minimum(as_float(steps) / self.epsilon_steps, 1.0)
        return self.epsilon_start + progress * (self.epsilon_end - self.epsilon_start)

    def begin_episode(self, rows: int, rng: Rng) -> Nest:
        return rng.integers([rows], self.num_heads) if self.num_heads > 1 else ()

    def annotate(self, observation: Features, action: tf.Tensor, rng: Rng) -> Nest:
        if self.mask_probability == 1:
            return ()
        return rng.bernoulli([action.shape[0], self.num_heads], self.mask_probability)

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        q = self.q_values(observation)
        by_mean = self.ucb_weight is not None or self.num_heads == 1
        allowed = partial(self.spaces.allowed_scores, mask=observation.mask)
        if exploration is None:
            return (
                tf.argmax(allowed(tf.reduce_mean(q, axis=0)), -1) if by_mean else vote(allowed(q))
            )
        if by_mean:
            bonus = self.ucb_weight * tf.math.reduce_std(q, axis=0) if self.ucb_weight else 0.0
            scores = tf.reduce_mean(q, axis=0) + bonus
        else:
            head = tf.one_hot(exploration.episode, self.num_heads, axis=0)
            scores = tf.reduce_sum(q * head[:, :, None], axis=0)
        # Equal scores make the choice below uniform.
        is_random = exploration.rng.bernoulli([q.shape[1], 1], self.epsilon(exploration.steps))
        return argmax_with_random_ties(allowed(tf.where(is_random, 0.0, scores)), exploration.rng)

    def critic_net(self, observation: Features, action: tf.Tensor) -> tf.Tensor:
        return self._value(tf.reduce_mean(self.q_values(observation), axis=0), action)

    def choice_values(self, observation: Features) -> tf.Tensor:
        return tf.reduce_mean(self.q_values(observation), axis=0)

    def targets(self, batch: Transition) -> tf.Tensor:
        """Each head's target for the action taken, from its own target head: [K, B]."""
        next_q = self.q_values(batch.next_observation, self.network.target)
        allowed = partial(self.spaces.allowed_scores, mask=batch.next_observation.mask)
        if self.double:
            best = tf.argmax(allowed(self.q_values(batch.next_observation)), axis=-1)
            next_value = self._value(next_q, best)
        else:
            next_value = self._over_elements(tf.reduce_max(allowed(next_q), axis=-1))
        target = td_target(batch.reward, batch.terminal, next_value, batch.discount)
        return self.spaces.values.clip(target)

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        targets = self.targets(batch)
        masks = 1.0 if self.mask_probability == 1 else tf.transpose(as_float(batch.annotations))

        def loss_fn(network: Any) -> tuple[tf.Tensor, tf.Tensor]:
            q = self._value(self.q_values(batch.observation, network), batch.action)
            losses = masks * regression_loss(q - targets, self.huber_loss)
            return tf.reduce_sum(losses) / losses.shape[1], q

        return self.take_step(loss_fn)

    def take_step(self, loss_fn: Callable[[Any], tuple[tf.Tensor, Any]]) -> dict[str, tf.Tensor]:
        """Minimises a loss that also gives Q, and copies the target when that is due."""
        loss, q = self.network.minimize(loss_fn)
        is_due = self.network.optimizer.steps % self.target_update_period == 0
        self.network.update_target(as_float(is_due))
        return {"loss": loss, "q": tf.reduce_mean(q)}

    def _value(self, q: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self._over_elements(value_of_action(self.spaces.allowed_scores(q), action))

    def _over_elements(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(values, axis=-1) if self.spaces.is_multi_discrete else values


@settings
class DQNAgent(BootstrappedDQNAgent):
    """DQN (Mnih et al., 2015), optionally Double and dueling.

    The arguments mean what they do for `BootstrappedDQNAgent`.
    """

    hidden_sizes: Widths = (256, 256)
    huber_loss: bool = False
    target_update_period: Count = 500
    epsilon_end: Share = 0.05
    epsilon_steps: Count = 50_000
    # With one head, these are not settings.
    num_heads: int = field(default=1, init=False)
    mask_probability: float = field(default=1.0, init=False)
    prior_scale: float = field(default=0.0, init=False)
    separate_networks: bool = field(default=False, init=False)
    ucb_weight: float | None = field(default=None, init=False)
