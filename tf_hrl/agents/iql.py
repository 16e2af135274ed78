"""Implicit Q-learning (Kostrikov, Nair and Levine, 2022), with OGBench's actor."""

from typing import Any

import tensorflow as tf

from tf_hrl.agents.actor_critic import ActorCriticAgent
from tf_hrl.agents.agent import Discount, Exploration
from tf_hrl.agents.configured import PositiveShare, Rate, Weight, Widths, settings
from tf_hrl.agents.targets import imitation_loss, td_target
from tf_hrl.core.random import Rng
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.networks.heads import Critics
from tf_hrl.networks.network import Network
from tf_hrl.networks.torso import TorsoFactory


@settings
class ValueAgent(ActorCriticAgent):
    """Learns V as an upper expectile of the target Q, and Q from r + discount * V(s')."""

    hidden_sizes: Widths = (256, 256)
    learning_rate: Rate = 3e-4
    discount: Discount = 0.99
    batch_size: int = 256
    tau: PositiveShare = 0.005
    expectile: PositiveShare = 0.9
    torso: TorsoFactory | None = None

    def make_values(self, critics: int) -> None:
        """Makes `value`, and that many `critics`."""
        self.make_critics(critics, self.learning_rate, layer_norm=True)
        example, encoder = self.spaces.example(), self.encoders.make_stateless()
        value = Critics(example, 1, self.hidden_sizes, encoder, layer_norm=True)
        self.value = Network(value, example, _no_action(example), learning_rate=self.learning_rate)

    def learn_values(self, batch: Transition, optimism: float = 0.5) -> dict[str, tf.Tensor]:
        """Takes one step of V, and then one of the critics, whose expectile is `optimism`."""
        observation, none = batch.observation, _no_action(batch.observation)
        q = self.value_of(tf.reduce_min(self.critics.target(observation, batch.action), axis=0))
        value_loss, _ = self._fit(self.value, observation, none, q, self.expectile)
        following = self.value_of(self.value(batch.next_observation, none, first_only=True))
        target = td_target(batch.reward, batch.terminal, following, batch.discount)
        loss, q = self._fit(self.critics, observation, batch.action, target, optimism)
        return {"value_loss": value_loss, "loss": loss, "q": q}

    def value_of(self, output: tf.Tensor) -> tf.Tensor:
        """Reads a network's output as a value."""
        return self.spaces.values.confine(output)

    def errors(self, output: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """Gives the loss of each output."""
        return tf.square(self.value_of(output) - self.spaces.values.clip(target))

    def _fit(
        self,
        network: Network,
        seen: Features,
        action: tf.Tensor,
        target: tf.Tensor,
        expectile: float,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        def loss_fn(heads: Any) -> tuple[tf.Tensor, tf.Tensor]:
            output = heads(seen, action)
            weight = tf.where(target >= self.value_of(output), expectile, 1 - expectile)
            loss = tf.reduce_mean(weight * self.errors(output, target))
            return loss, tf.reduce_mean(self.value_of(output))

        return network.minimize(loss_fn)


@settings
class IQLAgent(ValueAgent):
    """Learns values from recorded actions alone, and never explores. With goals it is GCIQL.

    V is an upper expectile of the target Q, and Q regresses on r + discount * V(s'). The actor
    maximises Q, in units of its mean size, while it stays near the recorded actions.

    Args:
        hidden_sizes: The ReLU layers of each network. Those of V and Q are normalised.
        expectile: 0.5 values the recorded behaviour, and towards 1 its best actions.
        imitation_weight: That of half the squared distance from the recorded action.
    """

    supports = frozenset({"discount"})

    imitation_weight: Weight = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        self.make_values(2)
        self.make_actor(self.spaces.action_size, self.learning_rate)

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        return tf.clip_by_value(self.actor(observation), -1.0, 1.0)

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        observation = batch.observation

        def actor_loss(actor: Any) -> tuple[tf.Tensor, None]:
            mean = actor(observation)
            own = tf.reduce_min(self.critics(observation, tf.clip_by_value(mean, -1.0, 1.0)), 0)
            size = tf.stop_gradient(tf.reduce_mean(tf.abs(own))) + 1e-6
            imitation = self.imitation_weight * imitation_loss(mean, batch.action)
            return tf.reduce_mean(imitation - own / size), None

        metrics = self.learn_values(batch)
        self.actor.minimize(actor_loss)
        self.critics.update_target(self.tau)
        return metrics


def _no_action(observation: Features) -> tf.Tensor:
    return observation.vector[:, :0]
