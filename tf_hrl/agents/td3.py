"""TD3 (Fujimoto, van Hoof and Meger, 2018)."""

from collections.abc import Sequence
from typing import Annotated, Any

import tensorflow as tf

from tf_hrl.agents.actor_critic import ActorCriticAgent
from tf_hrl.agents.agent import Discount, Exploration
from tf_hrl.agents.configured import (
    Count,
    PositiveShare,
    Range,
    Rate,
    Weight,
    Widths,
    settings,
)
from tf_hrl.agents.encoders import Recurrence
from tf_hrl.core.checks import check_range, check_vector
from tf_hrl.core.random import Rng
from tf_hrl.core.schedules import Schedule, current
from tf_hrl.core.tensors import select
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.networks.torso import TorsoFactory
from tf_hrl.tf_util import calc_bound_loss

_TANH_SATURATES_AT = 2.0


@settings
class TD3Agent(ActorCriticAgent):
    """TD3. With `num_critics=1`, `policy_delay=1` and `target_noise=0` it is DDPG.

    Args:
        hidden_sizes: The ReLU layers of the actor and of each critic.
        actor_learning_rate: For Adam: a number or a schedule.
        critic_learning_rate: For Adam: a number or a schedule.
        tau: How far the targets move at each update of the actor. 1 does without targets.
        exploration_noise: Gaussian deviation in half-ranges: one number, one per dimension, or a
            schedule.
        random_action_share: The share of training actions that are uniformly random, or a schedule.
        target_noise: The deviation of the noise on the target's action, in half-ranges.
        target_noise_clip: The bound on that noise.
        policy_delay: Updates of the critics per update of the actor.
        num_critics: The target takes the lowest of this many.
        huber_loss: Whether the critics' loss is linear in errors beyond 1.
        saturation_penalty: The weight of a loss that keeps the actor's tanh able to learn.
        layer_norm: Whether each hidden layer of the critics is normalised before its ReLU.
        bounded_targets: Whether targets are clipped to the returns that the rewards so far allow.
    """

    supports = frozenset({"discount"})

    hidden_sizes: Widths = (256, 256)
    actor_learning_rate: Rate = 3e-4
    critic_learning_rate: Rate = 1e-3
    discount: Discount = 0.99
    batch_size: int = 256
    tau: PositiveShare = 0.005
    exploration_noise: float | Sequence[float] | Schedule = 0.1
    random_action_share: Annotated[float | Schedule, Range(high=1.0)] = 0.0
    target_noise: float | Sequence[float] = 0.2
    target_noise_clip: float | Sequence[float] = 0.5
    policy_delay: Count = 2
    num_critics: Count = 2
    huber_loss: bool = False
    saturation_penalty: Weight = 0.0
    torso: TorsoFactory | None = None
    recurrence: Recurrence | None = None
    layer_norm: bool = False
    bounded_targets: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.make_critics(self.num_critics, self.critic_learning_rate, self.layer_norm)
        self.make_actor(self.spaces.action_size, self.actor_learning_rate, target=True)
        noise: Any = self.exploration_noise
        read = self.scheduled if isinstance(noise, Schedule) else self._per_dimension
        self.exploration_noise = read("exploration_noise", noise)
        self.target_noise = self._per_dimension("target_noise", self.target_noise)
        self.target_noise_clip = self._per_dimension("target_noise_clip", self.target_noise_clip)

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        action = tf.tanh(self.actor(observation))
        if exploration is None:
            return action
        rng, rows = exploration.rng, action.shape[0]
        noise = current(self.exploration_noise) * rng.normal(action.shape)
        action = tf.clip_by_value(action + noise, -1, 1)
        if not self.random_action_share:
            return action
        is_random = rng.bernoulli([rows], current(self.random_action_share))
        return select(is_random, self.spaces.random_actions(rows, rng), action)

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        noise = self.target_noise * rng.normal(batch.action.shape)
        limit: Any = self.target_noise_clip
        noise = tf.clip_by_value(noise, -limit, limit)
        next_action = tf.tanh(self.actor.target(batch.next_observation)) + noise
        metrics = self.train_critics(batch, tf.clip_by_value(next_action, -1, 1))
        if self.policy_delay == 1:
            self._train_actor(batch)
        else:
            is_due = self.critics.optimizer.steps % self.policy_delay == 0
            tf.cond(is_due, lambda: self._train_actor(batch), lambda: None)
        return metrics

    def _train_actor(self, batch: Transition) -> None:
        def loss_fn(actor: Any) -> tuple[tf.Tensor, None]:
            action = tf.tanh(unsquashed := actor(batch.observation))
            q = self.critic_net(batch.observation, action)
            loss = self.imitation_term(action, q, batch) - tf.reduce_mean(q)
            if self.saturation_penalty:
                excess = calc_bound_loss(unsquashed, -_TANH_SATURATES_AT, _TANH_SATURATES_AT)
                loss += self.saturation_penalty * excess
            return loss, None

        self.actor.minimize(loss_fn)
        self.actor.update_target(self.tau)
        self.critics.update_target(self.tau)

    def _per_dimension(self, parameter: str, value: float | Sequence[float]) -> Any:
        vector = check_vector(self.setting(parameter), value, self.spaces.action_size)
        check_range(self.setting(parameter), float(vector.min()))
        return vector
