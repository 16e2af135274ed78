"""What TD3, SAC and IQL share: an ensemble of critics that regresses on one target."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_hrl.agents.configured import ConfiguredAgent
from tf_hrl.agents.targets import SeenReturns, imitation_loss, regression_loss, td_target
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.networks.heads import Critics, Perceptron
from tf_hrl.networks.network import Network


class ActorCriticAgent(ConfiguredAgent):
    """An off-policy agent with continuous actions."""

    hidden_sizes: Sequence[int]
    huber_loss = bounded_targets = False

    def make_critics(self, count: int, learning_rate: Any, layer_norm: bool) -> None:
        """Makes `critics`, with their targets."""
        self.require_continuous_actions()
        example, actions = self.spaces.example(), self.spaces.action_size
        sizes = (*self.hidden_sizes, actions)
        self.check_networks_fit(count + 1, sizes, "hidden_sizes or num_critics")
        encoder = self.encoders.make("critics", lambda: self.critics)
        self.critics: Network = Network(
            Critics(example, count, self.hidden_sizes, encoder, layer_norm),
            example,
            tf.zeros([1, actions]),
            learning_rate=learning_rate,
            target=True,
        )
        if self.bounded_targets:
            self.returns = SeenReturns()

    def make_actor(self, outputs: int, learning_rate: Any, target: bool = False) -> None:
        """Makes `actor`, whose outputs start near zero."""
        example, sizes = self.spaces.example(), (*self.hidden_sizes, outputs)
        encoder = self.encoders.make("actor", lambda: self.actor)
        layer = Perceptron(example, sizes, output_scale=0.1, encoder=encoder)
        self.actor: Network = Network(layer, example, learning_rate=learning_rate, target=target)

    def critic_net(self, observation: Features, action: tf.Tensor) -> tf.Tensor:
        return self.spaces.values.confine(self.critics(observation, action, first_only=True))

    def imitation_term(self, action: tf.Tensor, q: tf.Tensor, batch: Transition) -> Any:
        """Keeps the actor's `action` near demonstrated ones, in the units of its `q`.

        It imitates only those that the critic prefers to its own (Nair et al., 2018).
        """
        if batch.imitation_weight is None:
            return 0.0
        shown, own = (self.critic_net(batch.observation, x) for x in (batch.action, action))
        weight = tf.where(shown > own, batch.imitation_weight, 0.0)
        errors = weight * imitation_loss(action, batch.action)
        return tf.stop_gradient(tf.reduce_mean(tf.abs(q))) * tf.reduce_mean(errors)

    def train_critics(
        self, batch: Transition, next_action: tf.Tensor, bonus: Any = 0.0
    ) -> dict[str, tf.Tensor]:
        """One step towards r + discount * (the lowest target Q of `next_action` + `bonus`)."""
        next_q = tf.reduce_min(self.critics.target(batch.next_observation, next_action), axis=0)
        next_value = self.spaces.values.confine(next_q) + bonus
        values, discount = self.spaces.values, batch.discount
        target = values.clip(td_target(batch.reward, batch.terminal, next_value, discount))
        if self.bounded_targets:
            target = self.returns.clip(target, batch.reward, batch.terminal, discount)

        def loss_fn(critics: Any) -> tuple[tf.Tensor, tf.Tensor]:
            q = values.confine(critics(batch.observation, batch.action))
            return tf.reduce_mean(regression_loss(q - target, self.huber_loss)), q

        loss, q = self.critics.minimize(loss_fn)
        return {"loss": loss, "q": tf.reduce_mean(q)}
