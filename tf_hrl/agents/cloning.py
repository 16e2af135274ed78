"""Behaviour cloning."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_hrl.agents.agent import Agent, AgentSpaces, Exploration
from tf_hrl.agents.encoders import Encoders
from tf_hrl.agents.targets import imitation_loss, value_of_action
from tf_hrl.core.checks import check_sizes
from tf_hrl.core.random import Rng
from tf_hrl.core.schedules import Schedule
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.networks.heads import Perceptron
from tf_hrl.networks.network import Network
from tf_hrl.networks.torso import TorsoFactory


class BCAgent(Agent):
    """Imitates the actions of its batches, and never explores. With `HindsightGoals` it is GCBC.

    Args:
        spaces: Given by the level.
        hidden_sizes: The ReLU layers.
        learning_rate: For Adam: a number or a schedule.
        batch_size: Transitions per update.
        torso: A function that returns a Keras layer or model, to go before the dense layers.
    """

    supports = frozenset({"mask", "multi_discrete"})
    needs_rewards = False

    def __init__(
        self,
        spaces: AgentSpaces,
        *,
        hidden_sizes: Sequence[int] = (256, 256),
        learning_rate: float | Schedule = 3e-4,
        batch_size: int = 256,
        torso: TorsoFactory | None = None,
    ) -> None:
        super().__init__(spaces, batch_size=batch_size)
        sizes = (*check_sizes(self.setting("hidden_sizes"), hidden_sizes), spaces.action_size)
        self._check_networks_fit(1, sizes, "hidden_sizes")
        example, self._encoders = spaces.example(), Encoders(self, torso, None)
        self.actor = Network(
            Perceptron(example, sizes, output_scale=0.1, encoder=self._encoders.make_stateless()),
            example,
            learning_rate=self._positive_or_scheduled("learning_rate", learning_rate),
        )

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
