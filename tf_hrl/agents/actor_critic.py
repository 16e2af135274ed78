"""What TD3 and SAC share: an ensemble of critics that regresses on one target."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_hrl.agents.agent import Agent, AgentSpaces, Discount
from tf_hrl.agents.encoders import Encoders
from tf_hrl.agents.recurrence import Recurrence
from tf_hrl.agents.targets import imitation_loss, regression_loss, td_target
from tf_hrl.core.checks import check_count, check_positive, check_sizes
from tf_hrl.core.schedules import Schedule
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.networks.heads import Critics
from tf_hrl.networks.network import Network
from tf_hrl.networks.torso import TorsoFactory


class ActorCriticAgent(Agent):
    """An off-policy agent with continuous actions."""

    _encoders: Encoders

    def __init__(
        self,
        spaces: AgentSpaces,
        *,
        hidden_sizes: Sequence[int],
        critic_learning_rate: float | Schedule,
        num_critics: int,
        huber_loss: bool,
        tau: float,
        discount: Discount,
        batch_size: int,
        torso: TorsoFactory | None = None,
        recurrence: Recurrence | None = None,
        layer_norm: bool = False,
    ) -> None:
        super().__init__(spaces, discount, batch_size)
        self.require_continuous_actions()
        self.hidden_sizes = check_sizes(self.setting("hidden_sizes"), hidden_sizes)
        self.tau, self.huber_loss = check_positive(self.setting("tau"), tau, 1.0), huber_loss
        count = check_count(self.setting("num_critics"), num_critics)
        rate = self._positive_or_scheduled("critic_learning_rate", critic_learning_rate)
        sizes = (*self.hidden_sizes, spaces.action_size)
        self._check_networks_fit(count + 1, sizes, "hidden_sizes or num_critics")
        example, self._encoders = spaces.example(), Encoders(self, torso, recurrence)
        encoder = self._encoders.make("critics", lambda: self.critics)
        self.critics: Network = Network(
            Critics(example, count, self.hidden_sizes, encoder, layer_norm),
            example,
            tf.zeros([1, spaces.action_size]),
            learning_rate=rate,
            target=True,
        )

    def critic_net(self, observation: Features, action: tf.Tensor) -> tf.Tensor:
        return self.spaces.values.confine(self.critics(observation, action, first_only=True))

    def imitation_term(self, action: tf.Tensor, q: tf.Tensor, batch: Transition) -> Any:
        """What keeps the actor's `action` near demonstrated ones, in the units of its `q`."""
        if self.imitation_weights is None:
            return 0.0
        errors = self.imitation_weights() * imitation_loss(action, batch.action)
        return tf.stop_gradient(tf.reduce_mean(tf.abs(q))) * tf.reduce_mean(errors)

    def train_critics(
        self, batch: Transition, next_action: tf.Tensor, bonus: Any = 0.0
    ) -> dict[str, tf.Tensor]:
        """One step towards r + discount * (the lowest target Q of `next_action` + `bonus`)."""
        next_q = tf.reduce_min(self.critics.target(batch.next_observation, next_action), axis=0)
        return self.regress_critics(batch, self.spaces.values.confine(next_q) + bonus)

    def regress_critics(self, batch: Transition, next_value: tf.Tensor) -> dict[str, tf.Tensor]:
        """One step towards r + discount * `next_value`."""
        values, discount = self.spaces.values, batch.discount
        target = values.clip(td_target(batch.reward, batch.terminal, next_value, discount))

        def loss_fn(critics: Any) -> tuple[tf.Tensor, tf.Tensor]:
            q = values.confine(critics(batch.observation, batch.action))
            return tf.reduce_mean(regression_loss(q - target, self.huber_loss)), q

        loss, q = self.critics.minimize(loss_fn)
        return {"loss": loss, "q": tf.reduce_mean(q)}
