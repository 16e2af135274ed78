"""Learning about every goal from each transition (Kaelbling, 1993)."""

import tensorflow as tf
from gymnasium import spaces

from tf_hrl.agents.multi_goal_dqn import GoalOutcomes
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.hierarchy import rewards
from tf_hrl.hierarchy.directives import Move
from tf_hrl.hierarchy.learner import Level
from tf_hrl.hierarchy.relabellers.base import Relabeller
from tf_hrl.memory.memory import Experience


class AllGoals(Relabeller):
    """Scores each sampled transition under all of a level's goals, for a `MultiGoalDQNAgent`."""

    def build(self, level: Level) -> None:
        super().build(level)
        if not isinstance(level.in_action_space.space, spaces.Discrete):
            raise UsageError(
                "AllGoals needs a list of goals: FeatureGoals or a GoalList as this level's "
                "in_action_space. For a GoalSpace, use HindsightGoals."
            )

    def rescore(self, experience: Experience, stored: Experience, rng: Rng) -> Experience:
        goals, rows = self.level.in_action_space, stored.reward.shape[0]
        count = int(goals.space.n)
        start, end, paid, terminated = (
            tf.tile(x, [count] + [1] * (len(x.shape) - 1))
            for x in (stored.achieved, stored.next_achieved, stored.reward, stored.terminal)
        )
        directives = tf.repeat(tf.range(count, dtype=tf.int64), rows)
        move = Move(start, end, goals.target(directives, start))
        reward, terminal = rewards.score(self.level, move, paid, terminated)
        discount = tf.where(terminal, 0.0, self.level.agent.discount)
        reward = rewards.filtered_reward(self.level, move, reward, terminated, discount)
        outcomes = (tf.transpose(tf.reshape(x, [count, rows])) for x in (reward, terminal))
        return experience._replace(annotations=GoalOutcomes(*outcomes))
