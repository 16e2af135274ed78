"""HIQL (Park, Ghosh, Eysenbach and Levine, 2023): two policies from one goal-conditioned value."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_hrl.agents.agent import Discount, Exploration
from tf_hrl.agents.configured import (
    ConfiguredAgent,
    Count,
    PositiveShare,
    Rate,
    Weight,
    Widths,
    settings,
)
from tf_hrl.agents.targets import advantage_weight, expectile_loss, imitation_loss, td_target
from tf_hrl.core.errors import UsageError
from tf_hrl.core.layers import Float32Layer
from tf_hrl.core.random import Rng
from tf_hrl.core.transitions import Features, Subgoals, Transition
from tf_hrl.networks.heads import Ensemble, QuickFCNet
from tf_hrl.networks.network import Network


class GoalValues(Float32Layer):
    """A state and its goal, [B, n], to two values [2, B] and the goal's representation."""

    def __init__(self, state_size: int, hidden: Sequence[int], size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.state_size = state_size
        self.representation = Ensemble(1, (*hidden, size), len(hidden))
        self.heads = Ensemble(2, (*hidden, 1), len(hidden))

    def call(self, vector: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        goal = _on_sphere(self.representation(vector, first_only=True))
        return self.heads(tf.concat([vector[:, : self.state_size], goal], axis=1))[:, :, 0], goal


@settings
class HIQLAgent(ConfiguredAgent):
    """Learns offline to reach its level's goal, by way of a subgoal that it picks on every step.

    Its level needs a `GoalSpace`, and `SampledGoals` with `subgoal_steps` among its relabellers.

    Args:
        hidden_sizes: The ReLU layers of each network. Those of the values are normalised.
        discount: Per step. 'auto' is 1 - 1 / horizon.
        tau: How far the target values move at each update.
        expectile: 0.5 values the recorded behaviour, and towards 1 its best actions.
        inverse_temperature: Both policies imitate with the weight exp(this * advantage).
        subgoal_size: The dimensions of a goal's representation.
    """

    supports = frozenset({"discount"})

    hidden_sizes: Widths = (256, 256)
    learning_rate: Rate = 3e-4
    discount: Discount = 0.99
    batch_size: int = 256
    tau: PositiveShare = 0.005
    expectile: PositiveShare = 0.7
    inverse_temperature: Weight = 3.0
    subgoal_size: Count = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_continuous_actions()
        spaces, last = self.spaces, self.spaces.feature_entries()[-1]
        if not last.is_directive or spaces.observation.images:
            raise UsageError(
                "HIQLAgent needs a goal, and observations without images. Give its level a "
                "GoalSpace as its in_action_space, as the preset hiql does."
            )
        hidden, size, rate = self.hidden_sizes, self.subgoal_size, self.learning_rate
        self.check_networks_fit(5, hidden, "hidden_sizes")
        example = spaces.example().vector
        self._state_size = example.shape[1] - last.shape[0]
        values = GoalValues(self._state_size, hidden, size)
        self.values = Network(values, example, learning_rate=rate, target=True)
        self.manager = Network(QuickFCNet([*hidden, size], "relu"), example, learning_rate=rate)
        self.actor = Network(
            QuickFCNet([*hidden, spaces.action_size], "relu"),
            self._with_subgoal(example, tf.zeros([1, size])),
            learning_rate=rate,
        )

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        subgoal = _on_sphere(self.manager(observation.vector))
        return tf.clip_by_value(self.actor(self._with_subgoal(observation.vector, subgoal)), -1, 1)

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        if not isinstance(batch.annotations, Subgoals):
            raise UsageError(
                "HIQLAgent learns from subgoals. End its level's relabellers with SampledGoals, "
                "and set SampledGoals.subgoal_steps."
            )
        metrics = self._train_values(batch)
        given: Any = Subgoals(*(features.vector for features in batch.annotations))
        heads, representations = self.values(tf.concat(list(given), axis=0))
        value: Any = Subgoals(*tf.split(tf.reduce_mean(heads, axis=0), len(given)))
        subgoal = Subgoals(*tf.split(representations, len(given)))
        metrics["actor_loss"] = self._imitate(
            self.actor,
            self._with_subgoal(given.to_subgoal, subgoal.to_subgoal),
            batch.action,
            value.next_to_subgoal - value.to_subgoal,
        )
        metrics["manager_loss"] = self._imitate(
            self.manager, given.to_goal, subgoal.to_waypoint, value.waypoint_to_goal - value.to_goal
        )
        return metrics

    def _train_values(self, batch: Transition) -> dict[str, tf.Tensor]:
        both = tf.concat([batch.observation.vector, batch.next_observation.vector], axis=0)
        now, following = tf.split(self.values.target(both)[0], 2, axis=1)
        targets = td_target(batch.reward, batch.terminal, following, batch.discount)
        advantage = tf.reduce_min(targets, axis=0) - tf.reduce_mean(now, axis=0)

        def loss_fn(values: Any) -> tuple[tf.Tensor, tf.Tensor]:
            heads = values(batch.observation.vector)[0]
            losses = expectile_loss(advantage, targets - heads, self.expectile)
            return tf.reduce_sum(tf.reduce_mean(losses, axis=1)), heads

        loss, heads = self.values.minimize(loss_fn)
        self.values.update_target(self.tau)
        return {"loss": loss, "q": tf.reduce_mean(heads)}

    def _imitate(
        self, policy: Network, inputs: tf.Tensor, wanted: tf.Tensor, advantage: tf.Tensor
    ) -> tf.Tensor:
        weight = advantage_weight(advantage, self.inverse_temperature)
        return policy.minimize(
            lambda network: (tf.reduce_mean(weight * imitation_loss(network(inputs), wanted)), None)
        )[0]

    def _with_subgoal(self, vector: tf.Tensor, subgoal: tf.Tensor) -> tf.Tensor:
        return tf.concat([vector[:, : self._state_size], subgoal], axis=1)


def _on_sphere(x: tf.Tensor) -> tf.Tensor:
    return math.sqrt(x.shape[1]) * tf.math.l2_normalize(x, axis=1)
