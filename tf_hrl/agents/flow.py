"""Policies that can express several ways of acting, by flow matching (Lipman et al., 2023)."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_hrl.agents.agent import Exploration
from tf_hrl.agents.configured import ConfiguredAgent, Count, PositiveShare, Rate, Widths, settings
from tf_hrl.agents.iql import ValueAgent
from tf_hrl.core.checks import check_range, check_vector
from tf_hrl.core.errors import UsageError
from tf_hrl.core.layers import Float32Layer
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import batch_size_of
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.core.variables import Stateful
from tf_hrl.networks.encoder import join_entries, split_entries
from tf_hrl.networks.heads import Ensemble
from tf_hrl.networks.network import Network
from tf_hrl.networks.torso import TorsoFactory

_AVERAGING = 0.01  # Acting uses a running mean of the weights, which is far less noisy.
_FREQUENCIES = np.pi * np.array([1, 2, 4], np.float32)  # for the time
_DETAIL = 4.0  # Waves of this frequency let a small network tell nearby places apart.
_ACTION_VARIANCE = 0.09  # about what is left of it, once the observation is known


class Velocity(Float32Layer):
    """Carries noise to actions: each of a row's `N` points, [B, N, A], moves for `steps` steps."""

    def __init__(self, encoder: keras.Layer, sizes: list[int]) -> None:
        super().__init__()
        self.encoder, self.dense = encoder, Ensemble(1, sizes, normalized=len(sizes) - 1)

    def call(self, features: Features, x: tf.Tensor, time: Any = None, steps: int = 0) -> tf.Tensor:
        """Without `steps`, gives the velocity at `time`, [B * N, 1]."""
        seen, shape = self.encoder(features), x.shape[1:]
        seen = tf.concat([seen, tf.sin(_DETAIL * seen), tf.cos(_DETAIL * seen)], axis=1)
        seen, x = tf.repeat(seen, shape[0], axis=0), tf.reshape(x, [-1, shape[1]])

        def velocity(x: tf.Tensor, time: Any) -> tf.Tensor:
            time = time + tf.zeros_like(x[:, :1])
            inputs = tf.concat([seen, x, time, tf.cos(time * _FREQUENCIES)], axis=1)
            # The network only corrects the velocity of Gaussian actions (Karras et al., 2022).
            variance = _ACTION_VARIANCE * time**2 + (1 - time) ** 2
            gaussian = (_ACTION_VARIANCE * time - (1 - time)) / variance * x
            return gaussian + tf.sqrt(_ACTION_VARIANCE / variance) * self.dense(
                inputs, first_only=True
            )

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
        # Early times decide which way an action goes, so they get more of the updates.
        noise, time = rng.normal(action.shape), rng.uniform([action.shape[0], 1]) ** 2
        time *= 1 - 0.5 / self._steps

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
        hidden_sizes: The normalised ReLU layers.
        flow_steps: The Euler steps from noise to an action.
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
        hidden_sizes: The normalised ReLU layers of each network.
        expectile: 0.5 values the recorded behaviour, and towards 1 its best actions.
        candidates: How many actions it draws to choose from.
        elites: It takes the mean of this many of the best. That is steadier than the very best,
            which is often an outlier that the critic overrates.
        optimism: The expectile of returns that Q learns. With `n_step`, more than 0.5 makes up for
            poor later actions in the replay, but also counts on luck where the task has any.
        reward_range: The lowest and highest reward for a step, if they are known. Rewards are
            then not normalised, and values are learnt by cross-entropy, which tells far goals
            apart much better.
        flow_steps: The Euler steps from noise to an action.
    """

    supports = frozenset({"discount", "sampling"})

    candidates: Count = 32
    elites: Count = 1
    optimism: PositiveShare = 0.5
    reward_range: Sequence[float] | None = None
    flow_steps: Count = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range(self.setting("elites"), self.elites, 1, self.candidates)
        self._range = self._value_range()
        self.needs_reward_units = self._range is not None
        self.make_values(1)
        self._entries = self.spaces.feature_entries()
        self._seen = [x for x in self._entries if not x.is_relabelled]
        example = self._without_goal(self.spaces.example())
        self.flow = Flow(self, example, self.encoders.make_for(example, self._seen))

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        count = self.candidates
        drawn = self.flow.draw(self._without_goal(observation), count, exploration)
        each = tf.nest.map_structure(lambda x: tf.repeat(x, count, axis=0), observation)
        q = tf.reduce_mean(
            self.critics.target(each, tf.reshape(drawn, [-1, drawn.shape[2]])), axis=0
        )
        best = tf.math.top_k(tf.reshape(q, [-1, count]), self.elites).indices
        return tf.reduce_mean(tf.gather(drawn, best, batch_dims=1), axis=1)

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        flow_loss = self.flow.learn(self._without_goal(batch.observation), batch.action, rng)
        metrics = self.learn_values(batch, self.optimism)
        self.critics.update_target(self.tau)
        return metrics | {"flow_loss": flow_loss}

    def critic_net(self, observation: Features, action: tf.Tensor) -> tf.Tensor:
        return self.value_of(self.critics(observation, action, first_only=True))

    def value_of(self, output: tf.Tensor) -> tf.Tensor:
        if self._range is None:
            return super().value_of(output)
        low, high = self._range
        return low + (high - low) * tf.sigmoid(output)

    def errors(self, output: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        if self._range is None:
            return super().errors(output, target)
        low, high = self._range
        return tf.nn.softplus(output) - output * tf.clip_by_value(
            (target - low) / (high - low), 0, 1
        )

    def _value_range(self) -> tuple[float, float] | None:
        if self.reward_range is None:
            return None
        low, high = check_vector(self.setting("reward_range"), self.reward_range, 2).tolist()
        lost = 1 - float(self.discount)
        if not (low < high and lost):
            raise UsageError(
                f"{self.setting('reward_range')} needs a low reward and then a higher one, and a "
                "discount below 1. Correct those, or set it to None."
            )
        return min(low, 0) / lost, max(high, 0) / lost

    def _without_goal(self, features: Features) -> Features:
        return join_entries(split_entries(features, self._entries), self._seen)
