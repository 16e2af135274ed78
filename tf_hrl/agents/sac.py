"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

import math
from typing import Annotated, Any

import tensorflow as tf

from tf_hrl.agents.actor_critic import ActorCriticAgent
from tf_hrl.agents.agent import Discount, Exploration
from tf_hrl.agents.configured import Count, Positive, PositiveShare, Range, Rate, Widths, settings
from tf_hrl.agents.encoders import Recurrence
from tf_hrl.core.random import Rng
from tf_hrl.core.schedules import Schedule, current
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.networks.adam import Adam
from tf_hrl.networks.torso import TorsoFactory
from tf_hrl.tf_util import calc_logp_gaussian

_LOG_STD_RANGE = (-10.0, 2.0)


def squashed_gaussian(output: tf.Tensor, rng: Rng) -> tuple[tf.Tensor, tf.Tensor]:
    """Draws tanh(N(mean, std)) and its log density from [mean, log std], [B, 2 * A]."""
    mean, log_std = tf.split(output, 2, axis=1)
    std = tf.exp(tf.clip_by_value(log_std, *_LOG_STD_RANGE))
    deviation = std * rng.normal(mean.shape)
    draw = mean + deviation
    # log(1 - tanh(x)^2), in a form that stays finite for large x.
    log_slope = 2 * (math.log(2) - draw - tf.nn.softplus(-2 * draw))
    return tf.tanh(draw), calc_logp_gaussian(deviation, None, std) - tf.reduce_sum(log_slope, 1)


@settings
class SACAgent(ActorCriticAgent):
    """SAC. Evaluation and the export take the squashed mean.

    Args:
        hidden_sizes: The ReLU layers of the actor and of each critic.
        actor_learning_rate: For Adam: a number or a schedule. The temperature uses it too.
        critic_learning_rate: For Adam: a number or a schedule.
        initial_temperature: The weight of the entropy at the start.
        target_entropy: What the temperature steers the entropy to: a number or a schedule. By
            default -1 per dimension.
        num_critics: Targets and the actor take the lowest of this many.
        layer_norm: Whether each hidden layer of the critics is normalised before its ReLU.
    """

    supports = frozenset({"discount", "sampling"})

    hidden_sizes: Widths = (256, 256)
    actor_learning_rate: Rate = 3e-4
    critic_learning_rate: Rate = 1e-3
    discount: Discount = 0.99
    batch_size: int = 256
    tau: PositiveShare = 0.005
    initial_temperature: Positive = 0.2
    target_entropy: Annotated[float | Schedule | None, Range(low=-math.inf)] = None
    num_critics: Count = 2
    torso: TorsoFactory | None = None
    recurrence: Recurrence | None = None
    layer_norm: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.make_critics(self.num_critics, self.critic_learning_rate, self.layer_norm)
        self.make_actor(2 * self.spaces.action_size, self.actor_learning_rate)
        if self.target_entropy is None:
            self.target_entropy = -float(self.spaces.action_size)
        self.log_temperature = tf.Variable([math.log(self.initial_temperature)], trainable=False)
        self.temperature_optimizer = Adam(1, self.actor_learning_rate)

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        output = self.actor(observation)
        if exploration is None:
            return tf.tanh(output[:, : self.spaces.action_size])
        mean, log_std = tf.split(output, 2, axis=1)
        std = tf.exp(tf.clip_by_value(log_std, *_LOG_STD_RANGE))
        return tf.tanh(mean + std * exploration.rng.normal(mean.shape))

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        temperature = tf.exp(self.log_temperature[0])
        next_action, next_logp = squashed_gaussian(self.actor(batch.next_observation), rng)
        metrics = self.train_critics(batch, next_action, bonus=-temperature * next_logp)

        def loss_fn(actor: Any) -> tuple[tf.Tensor, tf.Tensor]:
            action, logp = squashed_gaussian(actor(batch.observation), rng)
            q = tf.reduce_min(self.critics(batch.observation, action), axis=0)
            q = self.spaces.values.confine(q)
            imitation = self.imitation_term(action, q, batch)
            return tf.reduce_mean(temperature * logp - q) + imitation, logp

        entropy = -tf.reduce_mean(self.actor.minimize(loss_fn)[1])
        excess = entropy[None] - current(self.target_entropy)
        self.temperature_optimizer.step(self.log_temperature, excess)
        self.critics.update_target(self.tau)
        return metrics | {"entropy": entropy, "temperature": temperature}
