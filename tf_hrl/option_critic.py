"""Option-critic (Bacon, Harb and Precup, 2017), with a deliberation cost (Harb et al., 2018).

A manager with a critic, such as `DQNAgent`, chooses among `Options`. Below it, `OptionCriticAgent`
learns from the task's reward what each option does and where it ends. This file imports only what
is public, so it is also a model for a method of your own.
"""

from typing import Any

import tensorflow as tf
from gymnasium import spaces

from tf_hrl.agents import (
    ConfiguredAgent,
    Discount,
    Exploration,
    Features,
    PositiveShare,
    Rate,
    Rng,
    Share,
    Transition,
    Weight,
    Widths,
    check_count,
    settings,
    targets,
)
from tf_hrl.hierarchy import OneHotDirectives
from tf_hrl.networks import Network, Perceptron, TorsoFactory

__all__ = ["OptionCriticAgent", "Options"]


class Options(OneHotDirectives):
    """A list of options that mean nothing until the level learns them from the task's reward.

    Args:
        count: How many there are.
    """

    def __init__(self, count: int = 4) -> None:
        self.size = check_count("Options.count", count)
        self.space = spaces.Discrete(self.size)


@settings
class OptionCriticAgent(ConfiguredAgent):
    """Learns each option's policy, the chance that it ends, and the value of its actions.

    An option learns to end where its manager values another more, by over the deliberation cost.
    Evaluation and the export take the likeliest action, and end an option if that is likelier.

    Args:
        hidden_sizes: The ReLU layers of the critic and of the policy.
        discount: For each action. Give the manager the same, and its worker no step limit.
        tau: How far the target critic moves at each update.
        deliberation_cost: What a change of option costs, in the agent's units of reward. The
            higher it is, the longer options last.
        entropy_weight: That of the policy's entropy, beside advantages of mean size 1.
        ending_entropy_weight: That of the ending's entropy, as a share of the deliberation cost.
            It keeps options ending in training, so that the manager learns to choose everywhere.
        random_action_share: The share of training actions that are uniformly random.
    """

    supports = frozenset({"mask", "discount"})
    needs_manager_values = True

    hidden_sizes: Widths = (64, 64)
    learning_rate: Rate = 1e-3
    discount: Discount = 0.99
    batch_size: int = 128
    tau: PositiveShare = 0.02
    deliberation_cost: Weight = 0.02
    entropy_weight: Weight = 0.3
    ending_entropy_weight: Weight = 0.3
    random_action_share: Share = 0.1
    torso: TorsoFactory | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_discrete_actions()
        example, actions = self.spaces.example(), self.spaces.action_size
        self.check_networks_fit(2, (*self.hidden_sizes, actions), "hidden_sizes")

        def network(outputs: int, target: bool) -> Network:
            sizes, encoder = (*self.hidden_sizes, outputs), self.encoders.make_stateless()
            layer = Perceptron(example, sizes, output_scale=0.1, encoder=encoder)
            return Network(layer, example, learning_rate=self.learning_rate, target=target)

        self.critic = network(actions, target=True)
        self.policy = network(actions + 1, target=False)  # The last output is the ending's logit.

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        logits = self.policy(observation)[:, :-1]
        if exploration is not None:  # Gumbel noise makes the argmax a draw from the softmax.
            rng = exploration.rng
            is_random = rng.bernoulli([logits.shape[0], 1], self.random_action_share)
            noise = -tf.math.log(-tf.math.log(rng.uniform(logits.shape, 1e-9, 1.0)))
            logits = tf.where(is_random, 0.0, logits) + noise
        return tf.argmax(self.spaces.allowed_scores(logits, observation.mask), axis=1)

    def ends_turn(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        chance = tf.sigmoid(self.policy(observation)[:, -1])
        return chance > (0.5 if exploration is None else exploration.rng.uniform(chance.shape))

    def critic_net(self, observation: Features, action: tf.Tensor) -> tf.Tensor:
        return targets.value_of_action(self.critic(observation), action)

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        assert batch.manager is not None
        going_on, switching = batch.manager.current, batch.manager.best - self.deliberation_cost
        target = targets.td_target(
            batch.reward, batch.terminal, self.value_on_arrival(batch, switching), batch.discount
        )

        def critic_loss(critic: Any) -> tuple[tf.Tensor, tf.Tensor]:
            q = critic(batch.observation)
            error = targets.value_of_action(q, batch.action) - target
            return tf.reduce_mean(targets.regression_loss(error, huber=False)), q

        loss, q = self.critic.minimize(critic_loss)
        self.critic.update_target(self.tau)

        def policy_loss(policy: Any) -> tuple[tf.Tensor, tf.Tensor]:
            acting = self._action_loss(policy(batch.observation), q, batch.observation)
            logit = policy(batch.next_observation)[:, -1]
            ending = tf.where(batch.terminal, 0.0, self._ending_loss(logit, going_on - switching))
            return tf.reduce_mean(acting + ending), tf.sigmoid(logit)

        chance = self.policy.minimize(policy_loss)[1]
        return {"loss": loss, "q": targets.value_of_action(q, batch.action), "ending": chance}

    def value_on_arrival(self, batch: Transition, switching: tf.Tensor) -> tf.Tensor:
        """Mixes the value of going on and that of `switching` by the chance of ending, [B]."""
        after = batch.next_observation
        output = self.policy(after)
        action = tf.argmax(self.spaces.allowed_scores(output[:, :-1], after.mask), axis=1)
        chance = tf.sigmoid(output[:, -1])
        going_on = targets.value_of_action(self.critic.target(after), action)
        return (1 - chance) * going_on + chance * switching

    def _action_loss(self, output: tf.Tensor, q: tf.Tensor, observation: Features) -> tf.Tensor:
        """The intra-option policy gradient, summed over all actions, which suits replay."""
        logs = tf.nn.log_softmax(self.spaces.allowed_scores(output[:, :-1], observation.mask))
        allowed = 1.0 if observation.mask is None else tf.cast(observation.mask, tf.float32)
        value = tf.stop_gradient(tf.reduce_sum(tf.exp(logs) * q, axis=1, keepdims=True))
        advantage = allowed * (q - value)
        advantage /= tf.reduce_mean(tf.abs(advantage)) + 1e-8
        return tf.reduce_sum(tf.exp(logs) * (self.entropy_weight * logs - advantage), axis=1)

    def _ending_loss(self, logit: tf.Tensor, advantage: tf.Tensor) -> tf.Tensor:
        """The termination gradient: end less often where going on has the `advantage`."""
        chance = tf.sigmoid(logit)
        entropy = tf.nn.softplus(logit) - chance * logit
        weight = self.ending_entropy_weight * self.deliberation_cost
        size = tf.reduce_mean(tf.abs(advantage)) + 1e-8
        return (chance * advantage - weight * entropy) / size
