"""Behaviour cloning."""

from typing import Any

import tensorflow as tf

from tf_hrl.agents.agent import Exploration
from tf_hrl.agents.configured import ConfiguredAgent, Rate, Widths, settings
from tf_hrl.agents.targets import imitation_loss, value_of_action
from tf_hrl.core.random import Rng
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.networks.heads import Perceptron
from tf_hrl.networks.network import Network
from tf_hrl.networks.torso import TorsoFactory


@settings
class BCAgent(ConfiguredAgent):
    """Imitates the actions of its batches, and never explores. With `HindsightGoals` it is GCBC.

    Args:
        hidden_sizes: The ReLU layers.
    """

    supports = frozenset({"mask", "multi_discrete", "discount"})
    needs_rewards = False

    hidden_sizes: Widths = (256, 256)
    learning_rate: Rate = 3e-4
    batch_size: int = 256
    torso: TorsoFactory | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        example, sizes = self.spaces.example(), (*self.hidden_sizes, self.spaces.action_size)
        self.check_networks_fit(1, sizes, "hidden_sizes")
        layer = Perceptron(example, sizes, output_scale=0.1, encoder=self.encoders.make_stateless())
        self.actor = Network(layer, example, learning_rate=self.learning_rate)

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        output = self.actor(observation)
        if not self.spaces.is_discrete:
            return tf.clip_by_value(output, -1.0, 1.0)
        return tf.argmax(self.spaces.allowed_scores(output, observation.mask), axis=-1)

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        def loss_fn(actor: Any) -> tuple[tf.Tensor, None]:
            output = actor(batch.observation)
            if not self.spaces.is_discrete:
                return tf.reduce_mean(imitation_loss(output, batch.action)), None
            logits = tf.nn.log_softmax(self.spaces.allowed_scores(output))
            return -tf.reduce_mean(value_of_action(logits, batch.action)), None

        return {"loss": self.actor.minimize(loss_fn)[0]}
