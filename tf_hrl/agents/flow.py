"""Policies that can express several ways of acting, by flow matching (Lipman et al., 2023)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_hrl.agents.agent import Exploration
from tf_hrl.agents.configured import ConfiguredAgent, Count, Rate, Widths, settings
from tf_hrl.agents.iql import ValueAgent
from tf_hrl.core.layers import Float32Layer
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import batch_size_of
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.core.variables import Stateful
from tf_hrl.networks.encoder import join_entries, split_entries
from tf_hrl.networks.heads import QuickFCNet
from tf_hrl.networks.network import Network
from tf_hrl.networks.torso import TorsoFactory

_AVERAGING = 0.01  # Acting uses a running mean of the weights, which is far less noisy.
_FREQUENCIES = np.pi * np.array([1, 2, 4], np.float32)


class Velocity(Float32Layer):
    """Carries noise to actions: each of a row's `N` points, [B, N, A], moves for `steps` steps."""

    def __init__(self, encoder: keras.Layer, sizes: list[int]) -> None:
        super().__init__()
        self.encoder, self.dense = encoder, QuickFCNet(sizes, "relu")

    def call(self, features: Features, x: tf.Tensor, time: Any = None, steps: int = 0) -> tf.Tensor:
        """Without `steps`, gives the velocity at `time`, [B * N, 1]."""
        seen, shape = tf.repeat(self.encoder(features), x.shape[1], axis=0), x.shape[1:]
        x = tf.reshape(x, [-1, shape[1]])

        def velocity(x: tf.Tensor, time: Any) -> tf.Tensor:
            time = time + tf.zeros_like(x[:, :1])
            return self.dense(tf.concat([seen, x, time, tf.cos(time * _FREQUENCIES)], axis=1))

        for step in range(steps):
            x += velocity(x, step / steps) / steps
        return tf.reshape(x if steps else velocity(x, time), [-1, *shape])


class Flow(Stateful):
    """Learns the distribution of the actions in its batches, and draws from it."""

    def __init__(self, agent: Any, example: Features, encoder: keras.Layer) -> None:
        self._size, self._steps = agent.spaces.action_size, agent.flow_steps
        layer = Velocity(encoder, [*agent.hidden_sizes, self._size])
        inputs = example, tf.zeros([1, 1, self._size]), tf.zeros([1, 1])
        self.network = Network(layer, *inputs, learning_rate=agent.learning_rate, target=True)

    def draw(self, features: Features, count: int, exploration: Exploration | None) -> tf.Tensor:
        """Gives [B, count, A]. Without `exploration`, the noise is the same in every call."""
        width = count * self._size
        if exploration is None:
            fixed = np.random.default_rng(0).standard_normal(width, np.float32)
            noise = tf.zeros([batch_size_of(features.vector), width]) + fixed
        else:
            noise = exploration.rng.normal([features.vector.shape[0], width])
        noise = tf.reshape(noise, [-1, count, self._size])
        return tf.clip_by_value(self.network.target(features, noise, steps=self._steps), -1, 1)

    def learn(self, features: Features, action: tf.Tensor, rng: Rng) -> tf.Tensor:
        """Takes one update, and gives its loss."""
        noise, time = rng.normal(action.shape), rng.uniform([action.shape[0], 1])

        def loss_fn(network: Any) -> tuple[tf.Tensor, None]:
            velocity = network(features, (noise + time * (action - noise))[:, None], time)[:, 0]
            return tf.reduce_mean(tf.square(velocity - (action - noise))), None

        loss = self.network.minimize(loss_fn)[0]
        self.network.update_target(_AVERAGING)
        return loss


@settings
class FlowBCAgent(ConfiguredAgent):
    """Imitates continuous actions. Where demonstrations differ, it picks one way, not their mean.

    Args:
        spaces: Given by the level.
        hidden_sizes: The ReLU layers.
        learning_rate: For Adam: a number or a schedule.
        batch_size: Transitions per update.
        flow_steps: The Euler steps from noise to an action.
        torso: A function that returns a Keras layer or model, to go before the dense layers.
    """

    supports = frozenset({"discount", "sampling"})
    needs_rewards = False

    hidden_sizes: Widths = (256, 256, 256)
    learning_rate: Rate = 1e-3
    batch_size: int = 256
    flow_steps: Count = 10
    torso: TorsoFactory | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_continuous_actions()
        self.check_networks_fit(1, (*self.hidden_sizes, self.spaces.action_size), "hidden_sizes")
        self.flow = Flow(self, self.spaces.example(), self.encoders.make_stateless())

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        return self.flow.draw(observation, 1, exploration)[:, 0]

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        return {"loss": self.flow.learn(batch.observation, batch.action, rng)}


@settings
class FlowQAgent(ValueAgent):
    """Draws actions as its replay has them, and takes the best by a critic. Its values are IQL's.

    No update draws from the flow, so learning is cheap (Hansen-Estruch et al., 2023). Where goals
    are relabelled, the flow does not see them, and only the critic does.

    Args:
        spaces: Given by the level.
        hidden_sizes: The ReLU layers of each network. Those of V and Q are normalised.
        learning_rate: For Adam: a number or a schedule.
        discount: For each action, or each turn of full length below. 'auto' is 1 - 1 / horizon.
        batch_size: Transitions per update.
        tau: How far the target critics move at each update.
        expectile: 0.5 values the recorded behaviour, and towards 1 its best actions.
        torso: A function that returns a Keras layer or model, to go before the dense layers.
        candidates: How many actions it draws to choose from.
        flow_steps: The Euler steps from noise to an action.
    """

    supports = frozenset({"discount", "sampling"})

    candidates: Count = 32
    flow_steps: Count = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        self._entries = self.spaces.feature_entries()
        self._seen = [x for x in self._entries if not x.is_relabelled]
        example = self._without_goal(self.spaces.example())
        self.flow = Flow(self, example, self.encoders.make_for(example, self._seen))

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        count = self.candidates
        drawn = self.flow.draw(self._without_goal(observation), count, exploration)
        each = tf.nest.map_structure(lambda x: tf.repeat(x, count, axis=0), observation)
        q = tf.reduce_mean(self.critics(each, tf.reshape(drawn, [-1, drawn.shape[2]])), axis=0)
        best = tf.one_hot(tf.argmax(tf.reshape(q, [-1, count]), axis=1), count)
        return tf.reduce_sum(drawn * best[:, :, None], axis=1)

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        flow_loss = self.flow.learn(self._without_goal(batch.observation), batch.action, rng)
        metrics = self.learn_values(batch)
        self.critics.update_target(self.tau)
        return metrics | {"flow_loss": flow_loss}

    def _without_goal(self, features: Features) -> Features:
        return join_entries(split_entries(features, self._entries), self._seen)
