"""Proximal policy optimisation (Schulman et al., 2017), with DeepMimic's Gaussian policy."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple, cast

import tensorflow as tf

from tf_hrl.agents.agent import Discount, Exploration
from tf_hrl.agents.configured import (
    ConfiguredAgent,
    Count,
    Positive,
    Range,
    Rate,
    Share,
    Weight,
    Widths,
    settings,
)
from tf_hrl.agents.encoders import Recurrence
from tf_hrl.agents.targets import (
    clipped_surrogate,
    generalized_advantages,
    td_target,
    value_of_action,
)
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.schedules import Schedule, current
from tf_hrl.core.tensors import as_count, as_float
from tf_hrl.core.transitions import Features, RecurrentFeatures, Rollout, Sequences
from tf_hrl.memory.windows import sequence_steps
from tf_hrl.networks.heads import PolicyAndValue
from tf_hrl.networks.network import Network
from tf_hrl.networks.torso import TorsoFactory
from tf_hrl.tf_util import calc_bound_loss, calc_logp_gaussian

_ADVANTAGE_CLIP = 5.0
_VALUE_WEIGHT = 0.5


class _Samples(NamedTuple):
    observation: Any
    action: tf.Tensor
    old_logp: tf.Tensor
    advantage: tf.Tensor
    value_target: tf.Tensor


def _gather(samples: _Samples, indices: tf.Tensor) -> _Samples:
    return tf.nest.map_structure(lambda x: tf.gather(x, indices), samples)


def _descending_order(keys: tf.Tensor) -> tf.Tensor:
    """The indices that sort each row of `keys`, which are not negative. Ties keep their order."""
    # XLA sorts one array far faster than two, and the bits of such floats order as they do.
    count = keys.shape[-1]
    ranks = as_count(tf.bitcast(keys, tf.int32)) * count + tf.range(count - 1, -1, -1, tf.int64)
    return count - 1 - tf.math.top_k(ranks, count).values % count


@settings
class PPOAgent(ConfiguredAgent):
    """PPO for any actions. Evaluation and the export take the likeliest one.

    Each choice, and each number, is drawn from a distribution of its own.

    Args:
        hidden_sizes: The tanh layers of the policy and of the value network.
        gae_lambda: The advantage estimator's lambda.
        rollout_steps: It learns whenever one environment has taken this many of its actions.
        epochs: Passes over each rollout.
        batch_size: Samples per gradient step.
        clip_ratio: How far the probability ratio may move from 1 and still earn more, or a
            schedule.
        entropy_weight: The weight of the entropy bonus, or a schedule.
        bound_weight: The weight of the loss that keeps a Gaussian's mean within the bounds.
        initial_std: The Gaussian's deviation at the start, in half-ranges. It is learned.
        max_gradient_norm: Longer gradients are scaled down to this.
        share_encoder: Whether the value reads the policy's torso and memory, to halve their cost.
    """

    supports = frozenset({"mask", "multi_discrete", "mixed", "discount", "sampling"})

    hidden_sizes: Widths = (64, 64)
    learning_rate: Rate = 3e-4
    discount: Discount = 0.99
    gae_lambda: Share = 0.95
    rollout_steps: Count = 128
    epochs: Count = 10
    batch_size: int = 256
    clip_ratio: Rate = 0.2
    entropy_weight: Annotated[float | Schedule, Range()] = 0.0
    bound_weight: Weight = 1.0
    initial_std: Positive = 0.5
    max_gradient_norm: Positive = 0.5
    torso: TorsoFactory | None = None
    recurrence: Recurrence | None = None
    share_encoder: bool = False

    def __post_init__(self) -> None:
        if self.spaces.is_discrete and "multi_discrete" in self.supports:
            self.spaces = self.spaces.with_choices(largest_table=0)
        super().__post_init__()
        example, self._logits = self.spaces.example(), sum(self.spaces.choice_counts)
        outputs = self._logits + self.spaces.number_count
        self.check_networks_fit(2, (*self.hidden_sizes, outputs), "hidden_sizes")
        if self.recurrence is not None and self.recurrence.burn_in:
            raise UsageError(
                f"{type(self).__name__} learns from states that it has just stored, so it takes no "
                "burn-in. Leave out Recurrence.burn_in, or bind it in another level's scope."
            )
        keys = ["policy"] if self.share_encoder else ["policy", "value"]
        encoders = [self.encoders.make(key, lambda: self.network) for key in keys]
        log_std = None if self.spaces.is_discrete else math.log(self.initial_std)
        self.network: Network = Network(
            PolicyAndValue(example, outputs, self.hidden_sizes, log_std, encoders),
            example,
            learning_rate=self.learning_rate,
            epsilon=1e-5,
            max_gradient_norm=self.max_gradient_norm,
        )

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        output, log_std, _ = self.network(observation)
        logits, mean, parts = output[:, : self._logits], output[:, self._logits :], []
        if self._logits:
            if exploration is not None:  # the Gumbel-max trick
                logits -= tf.math.log(-tf.math.log(exploration.rng.uniform(logits.shape)))
            scores = self.spaces.without_numbers().allowed_scores(logits, observation.mask)
            parts.append(tf.argmax(scores, axis=-1))
        if self.spaces.is_discrete:
            return parts[0]
        if exploration is None:
            numbers = tf.clip_by_value(mean, -1.0, 1.0)
        else:  # Not clipped, so that its density is the Gaussian's. The output filter clips it.
            numbers = mean + tf.exp(log_std[self._logits :]) * exploration.rng.normal(mean.shape)
        return tf.concat([*map(as_float, parts), numbers], axis=1)

    def annotate(self, observation: Features, action: tf.Tensor, rng: Rng) -> tf.Tensor:
        output, log_std, _ = self.network(observation)
        return self._logp_and_entropy(output, log_std, action, observation.mask)[0]

    def critic_net(self, observation: Features, action: tf.Tensor) -> tf.Tensor:
        """The state's value, whatever the action."""
        return self.network(observation)[2]

    def learn_from_batch(self, batch: Rollout, rng: Rng) -> dict[str, tf.Tensor]:  # type: ignore[override]
        held = batch.valid.shape.num_elements()  # All are valued at once.
        fix = "rollout_steps or EnvironmentParameters.num_envs"
        self.check_samples_fit(held, f"Valuing a rollout of {held:,} steps", fix)
        samples = self._estimate(batch)
        valid, length, take = self._divide(samples, batch.valid)
        slots = valid.shape[0]
        size = min(math.ceil(self.batch_size / length), slots)
        steps_per_epoch = math.ceil(slots / size)
        # One shuffle per epoch, with the empty slots last. Each epoch cycles through the others.
        keys = rng.uniform([self.epochs, slots]) + 2 * as_float(valid)
        shuffles = tf.reshape(_descending_order(keys), [-1])
        count = tf.reduce_sum(as_count(valid))

        def step(index: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            places = (index % steps_per_epoch * size + tf.range(size, dtype=tf.int64)) % count
            chosen = tf.gather(shuffles, index // steps_per_epoch * slots + places)
            minibatch = take(chosen)
            loss, entropy = self.network.minimize(lambda network: self._loss(network, minibatch))
            return index + 1, totals + tf.stack([loss, entropy])

        steps = self.epochs * steps_per_epoch
        start = (tf.constant(0, tf.int64), tf.zeros([2]))
        means = tf.while_loop(lambda index, _: index < steps, step, start)[1] / steps
        if length > 1:
            valid = tf.reshape(batch.valid, [-1])
            count = tf.reduce_sum(as_count(valid))
        value = tf.reduce_sum(samples.value_target * as_float(valid)) / as_float(count)
        return {"loss": means[0], "entropy": means[1], "q": value}

    def _divide(
        self, samples: _Samples, valid: tf.Tensor
    ) -> tuple[tf.Tensor, int, Callable[[tf.Tensor], _Samples]]:
        """A rollout as steps or sequences: which exist, their length, and how to take some."""
        recurrence = self.recurrence
        if recurrence is None or not isinstance(samples.observation, RecurrentFeatures):
            return tf.reshape(valid, [-1]), 1, partial(_gather, samples)
        present, sequences = (
            samples.observation.present,
            cast(Sequences, samples.observation.context),
        )
        steps, rows = valid.shape
        length, held = min(recurrence.sequence_length, steps), tf.reduce_sum(as_count(valid), 0)

        def take(chosen: tf.Tensor) -> _Samples:
            row, first = as_count(chosen % rows), as_count(chosen // rows * length)
            places, breaks = sequence_steps(first, tf.gather(held, row), length)
            flat = (present, sequences.state, tf.reshape(sequences.fresh, [-1]))
            taken = _gather(
                samples._replace(observation=flat), tf.reshape(places * rows + row, [-1])
            )
            features, state, fresh = taken.observation
            context = Sequences(state, breaks | tf.reshape(fresh, breaks.shape))
            return taken._replace(observation=RecurrentFeatures(features, context))

        return tf.reshape(valid[::length], [-1]), length, take

    def _estimate(self, rollout: Rollout) -> _Samples:
        steps, valid = rollout.transitions, as_float(rollout.valid)
        value = self.critic_net(steps.observation, steps.action)
        next_value = self.critic_net(steps.next_observation, steps.action)
        error = td_target(steps.reward, steps.terminal, next_value, steps.discount) - value
        error, discount = (tf.reshape(x, valid.shape) for x in (error, steps.discount))
        advantage = generalized_advantages(error, rollout.continues, discount, self.gae_lambda)
        weights = valid / tf.reduce_sum(valid)
        centred = advantage - tf.reduce_sum(weights * advantage)
        standard = centred / (tf.sqrt(tf.reduce_sum(weights * centred**2)) + 1e-5)
        return _Samples(
            steps.observation,
            steps.action,
            steps.annotations,
            tf.clip_by_value(tf.reshape(standard, [-1]), -_ADVANTAGE_CLIP, _ADVANTAGE_CLIP),
            value + tf.reshape(advantage, [-1]),
        )

    def _loss(self, network: Any, samples: _Samples) -> tuple[tf.Tensor, tf.Tensor]:
        # Dropout or a batch's own statistics would not give the policy that acted.
        output, log_std, value = network(samples.observation, training=False)
        logp, entropy = self._logp_and_entropy(
            output, log_std, samples.action, samples.observation.mask
        )
        ratio = tf.exp(logp - samples.old_logp)
        objective = clipped_surrogate(ratio, samples.advantage, current(self.clip_ratio))
        loss = tf.reduce_mean(_VALUE_WEIGHT * tf.square(value - samples.value_target) - objective)
        if self.entropy_weight:
            loss -= current(self.entropy_weight) * entropy
        if not self.spaces.is_discrete:
            loss += self.bound_weight * calc_bound_loss(output[:, self._logits :], -1.0, 1.0)
        return loss, entropy

    def _logp_and_entropy(
        self,
        output: tf.Tensor,
        log_std: tf.Tensor,
        action: tf.Tensor,
        mask: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        choices, count = self.spaces.without_numbers(), len(self.spaces.choice_counts)
        if self._logits:
            logs = tf.nn.log_softmax(choices.allowed_scores(output[:, : self._logits], mask))
            entropy = -tf.reduce_sum(tf.exp(logs) * logs) / output.shape[0]
            chosen = as_count(action[:, :count]) if self.spaces.is_mixed else action
            logp = value_of_action(logs, chosen)
            logp = tf.reduce_sum(logp, axis=1) if choices.is_multi_discrete else logp
        if self.spaces.is_discrete:
            return logp, entropy
        mean, log_std, numbers = (
            output[:, self._logits :],
            log_std[self._logits :],
            action[:, count:],
        )
        own_entropy = tf.reduce_sum(log_std + 0.5 * math.log(2 * math.pi * math.e))
        if not self._logits:
            return calc_logp_gaussian(numbers, mean, tf.exp(log_std)), own_entropy
        each = -0.5 * tf.square((numbers - mean) / tf.exp(log_std)) - log_std  # less a constant
        if (used := self.spaces.action.used) is not None:  # The others only add noise.
            each *= tf.gather(as_float(used), chosen[:, 0])
        return logp + tf.reduce_sum(each, axis=1), entropy + own_entropy
