"""Q-learning for choices with numbers: P-DQN (Xiong et al., 2018) in Bester's multi-pass form."""

import itertools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.agents.agent import Discount, Exploration
from tf_hrl.agents.configured import (
    ConfiguredAgent,
    Count,
    PositiveShare,
    Rate,
    Share,
    Weight,
    Widths,
    settings,
)
from tf_hrl.agents.dqn import LARGEST_TABLE, argmax_with_random_ties
from tf_hrl.agents.targets import regression_loss, td_target, value_of_action
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest, as_count, as_float, flatten_rows, select
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.networks.heads import ChoiceCritics, Perceptron
from tf_hrl.networks.network import Network
from tf_hrl.networks.torso import TorsoFactory
from tf_hrl.tf_util import calc_bound_loss

_BARRED, _OFFSET_RATE = -1e30, 0.3
_TANH_SATURATES_AT, _SATURATION_WEIGHT = 2.0, 0.01


@settings
class PDQNAgent(ConfiguredAgent):
    """An actor proposes numbers for each choice, and the critics pick among those proposals.

    It takes any actions. With choices alone it is Double DQN, and with numbers alone nearly TD3.

    Args:
        hidden_sizes: The ReLU layers of the actor and of each critic. The critics' are normalised.
        num_critics: The target takes the lowest of this many.
        advantage_weight: A choice's target is lowered by this share of what it is worth less than
            the best (Bellemare et al., 2016). That keeps the best policy, and widens small gaps,
            such as that to a skill which changes nothing.
        search_weight: How strongly the actor is drawn to random numbers, times what the critics
            value them above its own.
        caution: The cost of the numbers' squares, in half-ranges, as a multiple of the critics'
            error. It keeps them near the middle until the critics know better.
        epsilon_start: The share of random choices at the start. Half as many get random numbers.
        epsilon_end: That share from `epsilon_steps` on.
        epsilon_steps: The number of this agent's actions over which epsilon falls linearly.
        value_noise: The deviation of noise on each choice's value in training, once for the step
            and once held. Choices that the critics cannot yet tell apart then stay random.
        exploration_noise: The deviation of Gaussian noise on the numbers, in half-ranges.
        held_noise: That of further noise which is drawn once for each turn, or at the top episode.
    """

    supports = frozenset({"mask", "multi_discrete", "mixed", "discount"})

    hidden_sizes: Widths = (128, 128)
    learning_rate: Rate = 1e-3
    discount: Discount = 0.99
    batch_size: int = 128
    tau: PositiveShare = 0.02
    num_critics: Count = 1
    advantage_weight: Share = 0.0
    search_weight: Weight = 5.0
    caution: Weight = 0.0
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.05
    epsilon_steps: Count = 20_000
    value_noise: Weight = 0.005
    exploration_noise: Weight = 0.1
    held_noise: Weight = 0.0
    torso: TorsoFactory | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        counts, self.numbers = self.spaces.choice_counts, self.spaces.number_count
        if (choices := math.prod(counts)) > LARGEST_TABLE:
            raise UsageError(
                f"{type(self).__name__} values each of {choices:,} combinations of choices, and "
                f"takes at most {LARGEST_TABLE:,}. Use PPOAgent."
            )
        if self.advantage_weight == 1:
            raise UsageError(f"{self.setting('advantage_weight')} must be below 1.")
        self._table = np.array(list(itertools.product(*map(range, counts))), np.int64)
        used = getattr(self.spaces.action, "used", None)
        self._used = np.ones([choices, self.numbers], np.float32) * (1 if used is None else used)
        example, sizes = self.spaces.example(), (*self.hidden_sizes, choices * self.numbers)
        self.check_networks_fit(self.num_critics + 1, sizes, "hidden_sizes or num_critics")
        encoder = self.encoders.make_stateless
        self.critics = Network(
            ChoiceCritics(example, self.num_critics, self.hidden_sizes, choices, encoder()),
            example,
            tf.zeros([1, 1, self.numbers]),
            learning_rate=self.learning_rate,
            target=True,
        )
        # It takes up what all values share, which would drown their gaps in the critics' noise.
        self.offset = tf.Variable(0.0, trainable=False)
        if self.numbers:
            layer = Perceptron(example, sizes, output_scale=0.1, encoder=encoder())
            self.actor = Network(layer, example, learning_rate=self.learning_rate)

    def begin_episode(self, rows: int, rng: Rng) -> Nest:
        return rng.normal([rows, len(self._table) + self.numbers])

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        proposals = self._proposals(observation)
        scores = self._q(self.critics, observation, proposals)[0]
        if exploration is None:
            choice = tf.argmax(self._allowed(scores, observation), axis=1)
            return self._action(choice, self._numbers_of(proposals, choice))
        rng, rows = exploration.rng, scores.shape[0]
        progress = tf.minimum(as_float(exploration.steps) / self.epsilon_steps, 1.0)
        epsilon = self.epsilon_start + progress * (self.epsilon_end - self.epsilon_start)
        held_scores, held_numbers = tf.split(
            exploration.episode, [len(self._table), self.numbers], 1
        )
        scores += self.value_noise * (rng.normal(scores.shape) + held_scores)
        scores = tf.where(rng.bernoulli([rows, 1], epsilon), 0.0, scores)
        choice = argmax_with_random_ties(self._allowed(scores, observation), rng)
        numbers = self._numbers_of(proposals, choice)
        if self.numbers:
            numbers += self.exploration_noise * rng.normal(numbers.shape)
            numbers += self.held_noise * held_numbers
            anywhere = rng.uniform(numbers.shape, -1.0, 1.0)
            numbers = select(rng.bernoulli([rows], epsilon / 2), anywhere, numbers)
        return self._action(choice, tf.clip_by_value(numbers, -1.0, 1.0))

    def critic_net(self, observation: Features, action: tf.Tensor) -> tf.Tensor:
        return self._q_of(self.critics, observation, action)[0]

    def choice_values(self, observation: Features) -> tf.Tensor:
        q = self._q(self.critics, observation, self._proposals(observation))[0]
        best = tf.reduce_max(self._allowed(q, observation), axis=1, keepdims=True)
        return best - (1 - self.advantage_weight) * (best - q)

    def targets(self, batch: Transition) -> tf.Tensor:
        """Returns each transition's target for the critics, [B]."""
        after, target_critics = batch.next_observation, self.critics.target
        proposals = self._proposals(after)
        values = tf.reduce_min(self._q(target_critics, after, proposals), axis=0)
        best = tf.zeros(values.shape[:1], tf.int64)
        if len(self._table) > 1:
            best = tf.argmax(self._allowed(self._q(self.critics, after, proposals)[0], after), 1)
        target = td_target(
            batch.reward, batch.terminal, value_of_action(values, best), batch.discount
        )
        if self.advantage_weight and len(self._table) > 1:
            now = batch.observation
            q = self._q(target_critics, now, self._proposals(now))[0]
            own = value_of_action(q, self._split(batch.action)[0])
            gap = tf.maximum(tf.reduce_max(self._allowed(q, now), axis=1) - own, 0.0)
            target -= self.advantage_weight * gap
        return self.spaces.values.clip(target)

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        target, now = self.targets(batch), batch.observation
        rivals = rng.uniform([target.shape[0], *self._used.shape], -1.0, 1.0) * self._used

        def critic_loss(critics: Any) -> tuple[tf.Tensor, tf.Tensor]:
            q = self._q_of(critics, now, batch.action)
            return tf.reduce_mean(regression_loss(q - target, huber=False)), q

        def worth(proposals: tf.Tensor) -> tf.Tensor:
            cost = self.caution * noise * tf.reduce_sum(tf.square(proposals), axis=2)
            return self._q(self.critics, now, proposals)[0] - cost

        def actor_loss(actor: Any) -> tuple[tf.Tensor, None]:
            unsquashed = actor(now)
            q = worth(proposals := self._squashed(unsquashed))
            # A gradient cannot cross a valley, so random numbers that are better also draw it.
            lead = tf.stop_gradient(tf.nn.relu(worth(rivals) - q))
            q -= self.search_weight * lead * tf.reduce_sum(tf.square(proposals - rivals), axis=2)
            q = tf.where(self._allowed(q, now) > _BARRED, q, 0.0)
            excess = calc_bound_loss(unsquashed, -_TANH_SATURATES_AT, _TANH_SATURATES_AT)
            return _SATURATION_WEIGHT * excess - tf.reduce_mean(q), None

        loss, taken_q = self.critics.minimize(critic_loss)
        noise = tf.sqrt(2 * loss)
        if self.numbers:
            self.actor.minimize(actor_loss)
        self.critics.update_target(self.tau)
        self.offset.assign_add(_OFFSET_RATE * tf.reduce_mean(target - taken_q))
        return {"loss": loss, "q": tf.reduce_mean(taken_q)}

    def _proposals(self, observation: Features) -> tf.Tensor:
        """Each choice's numbers, [B, choices, numbers]. Without numbers, one pass serves all."""
        if not self.numbers:
            return observation.vector[:, None, :0]
        return self._squashed(self.actor(observation))

    def _squashed(self, output: tf.Tensor) -> tf.Tensor:
        return tf.tanh(tf.reshape(output, [-1, *self._used.shape])) * self._used

    def _numbers_of(self, proposals: tf.Tensor, choice: tf.Tensor) -> tf.Tensor:
        if not self.numbers:
            return proposals[:, 0]
        return tf.reduce_sum(proposals * tf.one_hot(choice, len(self._table))[..., None], axis=1)

    def _q(self, critics: Any, observation: Features, proposals: tf.Tensor) -> tf.Tensor:
        """Each choice's value with its own numbers: [critics, B, choices]."""
        q = self.spaces.values.confine(critics(observation, proposals) + self.offset)
        return tf.reduce_sum(q * np.eye(q.shape[-1], dtype="f"), 2) if self.numbers else q[:, :, 0]

    def _q_of(self, critics: Any, observation: Features, action: tf.Tensor) -> tf.Tensor:
        choice, numbers = self._split(action)
        numbers *= tf.gather(self._used, choice)
        q = self.spaces.values.confine(critics(observation, numbers[:, None]) + self.offset)
        return value_of_action(q[:, :, 0], choice)

    def _allowed(self, scores: tf.Tensor, observation: Features) -> tf.Tensor:
        if observation.mask is None:
            return scores
        columns = self._table + np.cumsum([0, *self.spaces.choice_counts[:-1]])
        flags = tf.reduce_min(tf.gather(as_float(observation.mask), columns, axis=1), axis=2)
        return tf.where(flags > 0, tf.maximum(scores, _BARRED / 2), _BARRED)

    def _action(self, choice: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        if not self.spaces.choice_counts:
            return numbers
        indices = tf.gather(self._table, choice)
        if self.numbers:
            return tf.concat([as_float(indices), numbers], axis=1)
        return indices if self.spaces.is_multi_discrete else choice

    def _split(self, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The inverse of `_action`."""
        action, counts = flatten_rows(action), self.spaces.choice_counts
        strides = np.array([math.prod(counts[i + 1 :]) for i in range(len(counts))], np.float32)
        choice = tf.reduce_sum(action[:, : len(counts)] * strides, axis=1)
        return as_count(choice), action[:, len(counts) :]
