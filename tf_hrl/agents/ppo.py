"""Proximal policy optimisation (Schulman et al., 2017), with DeepMimic's Gaussian policy."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import tensorflow as tf

from tf_hrl.agents.agent import Agent, AgentSpaces, Discount, Exploration, recurrence_of
from tf_hrl.agents.encoders import Encoders
from tf_hrl.agents.recurrence import Recurrence
from tf_hrl.agents.targets import (
    clipped_surrogate,
    generalized_advantages,
    td_target,
    value_of_action,
)
from tf_hrl.core.checks import check_count, check_positive, check_range, check_sizes
from tf_hrl.core.errors import UsageError
from tf_hrl.core.histories import RecurrentFeatures, Sequences
from tf_hrl.core.random import Rng
from tf_hrl.core.resources import check_fits
from tf_hrl.core.schedules import Schedule, current
from tf_hrl.core.tensors import as_count, as_float
from tf_hrl.core.transitions import Features, Rollout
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


class PPOAgent(Agent):
    """PPO for continuous or discrete actions. Evaluation and the export take the likeliest one.

    Each element of a discrete action is drawn from a distribution of its own.

    Args:
        spaces: Given by the level.
        hidden_sizes: The tanh layers of the policy and of the value network.
        learning_rate: For Adam: a number or a schedule.
        discount: Per action of this agent, however long it lasts. 'auto' is 1 - 1 / horizon.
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
        torso: A function that returns a Keras layer or model, to go before the dense layers.
        recurrence: Gives each network a memory of its episode, or below the top of its turn.
    """

    supports = frozenset({"mask", "multi_discrete"})

    def __init__(
        self,
        spaces: AgentSpaces,
        *,
        hidden_sizes: Sequence[int] = (64, 64),
        learning_rate: float | Schedule = 3e-4,
        discount: Discount = 0.99,
        gae_lambda: float = 0.95,
        rollout_steps: int = 128,
        epochs: int = 10,
        batch_size: int = 256,
        clip_ratio: float | Schedule = 0.2,
        entropy_weight: float | Schedule = 0.0,
        bound_weight: float = 1.0,
        initial_std: float = 0.5,
        max_gradient_norm: float = 0.5,
        torso: TorsoFactory | None = None,
        recurrence: Recurrence | None = None,
    ) -> None:
        if spaces.is_discrete and "multi_discrete" in self.supports:
            spaces = spaces.with_choices(largest_table=0)
        super().__init__(spaces, discount, batch_size)
        named = self.setting
        self.gae_lambda = check_range(named("gae_lambda"), gae_lambda, 0.0, 1.0)
        self.rollout_steps = check_count(named("rollout_steps"), rollout_steps)
        self.epochs = check_count(named("epochs"), epochs)
        self.clip_ratio = self._positive_or_scheduled("clip_ratio", clip_ratio)
        self.entropy_weight = self._scheduled("entropy_weight", entropy_weight)
        self.bound_weight = check_range(named("bound_weight"), bound_weight)
        example, hidden = spaces.example(), check_sizes(named("hidden_sizes"), hidden_sizes)
        log_std = math.log(check_positive(named("initial_std"), initial_std))
        self._check_networks_fit(2, (*hidden, spaces.action_size), "hidden_sizes")
        self._encoders = Encoders(self, torso, recurrence)
        if recurrence is not None and recurrence.burn_in:
            raise UsageError(
                f"{type(self).__name__} learns from states that it has just stored, so it takes no "
                "burn-in. Leave out Recurrence.burn_in, or bind it in another level's scope."
            )
        encoders = [self._encoders.make(key, lambda: self.network) for key in ("policy", "value")]
        self.network: Network = Network(
            PolicyAndValue(
                example,
                spaces.action_size,
                hidden,
                None if spaces.is_discrete else log_std,
                encoders,
            ),
            example,
            learning_rate=self._positive_or_scheduled("learning_rate", learning_rate),
            epsilon=1e-5,
            max_gradient_norm=check_positive(named("max_gradient_norm"), max_gradient_norm),
        )

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        output, log_std, _ = self.network(observation)
        if self.spaces.is_discrete:
            if exploration is not None:  # the Gumbel-max trick
                output -= tf.math.log(-tf.math.log(exploration.rng.uniform(output.shape)))
            return tf.argmax(self.spaces.allowed_scores(output, observation.mask), axis=-1)
        if exploration is None:
            return tf.clip_by_value(output, -1.0, 1.0)
        # Not clipped, so that its density is the Gaussian's. The output filter clips it.
        return output + tf.exp(log_std) * exploration.rng.normal(output.shape)

    def annotate(self, observation: Features, action: tf.Tensor, rng: Rng) -> tf.Tensor:
        output, log_std, _ = self.network(observation)
        return self._logp_and_entropy(output, log_std, action, observation.mask)[0]

    def critic_net(self, observation: Features, action: tf.Tensor) -> tf.Tensor:
        """The state's value, whatever the action."""
        return self.network(observation)[2]

    def learn_from_batch(self, batch: Rollout, rng: Rng) -> dict[str, tf.Tensor]:
        self._check_rollout_fits(batch.valid.shape.num_elements())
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
        recurrence = recurrence_of(self)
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

    def _check_rollout_fits(self, steps: int) -> None:
        """All its steps are valued at once. Their number is known when the update is traced."""
        fix = f"Lower {self.setting('rollout_steps')} or EnvironmentParameters.num_envs."
        check_fits(steps * self._bytes_per_sample(), f"Valuing a rollout of {steps:,} steps", fix)

    def _estimate(self, rollout: Rollout) -> _Samples:
        steps, valid = rollout.transitions, as_float(rollout.valid)
        value = self.critic_net(steps.observation, steps.action)
        next_value = self.critic_net(steps.next_observation, steps.action)
        error = td_target(steps.reward, steps.terminal, next_value, steps.discount) - value
        advantage = generalized_advantages(
            tf.reshape(error, valid.shape),
            rollout.continues,
            tf.reshape(steps.discount + tf.zeros_like(error), valid.shape),
            self.gae_lambda,
        )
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
        output, log_std, value = network(samples.observation)
        logp, entropy = self._logp_and_entropy(
            output, log_std, samples.action, samples.observation.mask
        )
        ratio = tf.exp(logp - samples.old_logp)
        objective = clipped_surrogate(ratio, samples.advantage, current(self.clip_ratio))
        loss = tf.reduce_mean(_VALUE_WEIGHT * tf.square(value - samples.value_target) - objective)
        if self.entropy_weight:
            loss -= current(self.entropy_weight) * entropy
        if not self.spaces.is_discrete:
            loss += self.bound_weight * calc_bound_loss(output, -1.0, 1.0)
        return loss, entropy

    def _logp_and_entropy(
        self,
        output: tf.Tensor,
        log_std: tf.Tensor,
        action: tf.Tensor,
        mask: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        if self.spaces.is_discrete:
            logs = tf.nn.log_softmax(self.spaces.allowed_scores(output, mask))
            entropy = -tf.reduce_sum(tf.exp(logs) * logs) / output.shape[0]
            logp = value_of_action(logs, action)
            return tf.reduce_sum(logp, axis=1) if self.spaces.is_multi_discrete else logp, entropy
        entropy = tf.reduce_sum(log_std + 0.5 * math.log(2 * math.pi * math.e))
        return calc_logp_gaussian(action, output, tf.exp(log_std)), entropy
