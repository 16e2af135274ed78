"""A DQN that learns all of a list of goals at once."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Discrete

from tf_hrl.agents.dqn import LARGEST_TABLE, DQNAgent
from tf_hrl.agents.targets import regression_loss, td_target, value_of_action
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.transitions import Features, Transition


class GoalOutcomes(NamedTuple):
    """What each transition of a batch meant under each goal: [B, goals]."""

    reward: tf.Tensor
    terminal: tf.Tensor


class MultiGoalDQNAgent(DQNAgent):
    """A DQN with outputs for each goal of a list. Every transition trains all of them.

    Its level needs the relabeller `AllGoals`. The arguments are those of `DQNAgent`.
    """

    supports = frozenset({"mask", "discount"})

    def __post_init__(self) -> None:
        self.spaces = spaces = self.spaces.with_choices(LARGEST_TABLE)
        self.require_discrete_actions()
        self.goals = sum(entry.shape[0] for entry in spaces.entries if entry.is_directive)
        if not self.goals or spaces.is_multi_discrete:
            raise UsageError(
                f"{type(self).__name__} needs FeatureGoals or a GoalList as its level's "
                f"in_action_space, and at most {LARGEST_TABLE:,} actions. Use DQNAgent."
            )
        outputs: Any = Discrete(self.goals * spaces.action_size)
        self.spaces = replace(spaces, action=outputs, choices=())
        super().__post_init__()
        self.spaces = spaces
        if tf.nest.flatten(self.state_spec):
            raise UsageError(f"{type(self).__name__} cannot be recurrent. Use DQNAgent.")

    def q_of_goals(self, observation: Features, network: Any = None) -> tf.Tensor:
        """[goals, B, A]. The network is not shown which goal is in force."""
        goals, width = self.goals, observation.vector.shape[1]
        shown = np.float32(np.arange(width) < width - goals)
        q = super().q_values(observation._replace(vector=observation.vector * shown), network)
        return tf.transpose(tf.reshape(q, [-1, goals, self.spaces.action_size]), [1, 0, 2])

    def q_values(self, observation: Features, network: Any = None) -> tf.Tensor:
        goal = tf.transpose(observation.vector[:, -self.goals :])
        q = self.q_of_goals(observation, network)
        return tf.reduce_sum(q * goal[:, :, None], axis=0, keepdims=True)

    def targets(self, batch: Transition) -> tf.Tensor:
        """Each goal's target for the action taken: [goals, B]."""
        if not isinstance(batch.annotations, GoalOutcomes):
            raise UsageError(
                f"{type(self).__name__} needs the rewards of all goals. Add @AllGoals() to its "
                "level's relabellers."
            )
        reward, terminal = map(tf.transpose, batch.annotations)
        after = batch.next_observation
        next_q = self.q_of_goals(after, self.network.target)
        scores = self.q_of_goals(after) if self.double else next_q
        best = tf.argmax(self.spaces.allowed_scores(scores, after.mask), axis=-1)
        target = td_target(reward, terminal, value_of_action(next_q, best), batch.discount)
        return self.spaces.values.clip(target)

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        targets = self.targets(batch)

        def loss_fn(network: Any) -> tuple[tf.Tensor, tf.Tensor]:
            q = value_of_action(self.q_of_goals(batch.observation, network), batch.action)
            return tf.reduce_mean(
                tf.reduce_sum(regression_loss(q - targets, self.huber_loss), 0)
            ), q

        return self.take_step(loss_fn)
