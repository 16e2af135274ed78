"""Goals in an embedding that is learned beside the levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.checks import check_positive, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.spaces import ACHIEVED_GOAL, DESIRED_GOAL
from tf_hrl.core.tensors import Observation
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.filters.observation import ObservationFilter
from tf_hrl.hierarchy.directives import Evidence
from tf_hrl.hierarchy.goals import GoalSpace
from tf_hrl.hierarchy.learned_space import LearnedSpace, length, temporal_distance_loss
from tf_hrl.hierarchy.learner import Level
from tf_hrl.memory.windows import Window
from tf_hrl.networks.torso import TorsoFactory

_AVERAGING_RATE = 0.005


class LearnedGoalSpace(LearnedSpace, GoalSpace):
    """Goals are displacements in an embedding whose unit is about one turn's travel.

    The encoder pushes replayed observations apart as far as it can, while no action moves them by
    more than one over the level's step limit. What changes quickly therefore drops out.

    Args:
        size: The embedding's dimensions.
        reach: The bound on each element of a directive, in turns.
        reward: As for `GoalSpace`.
        key: The one entry that the encoder reads. By default all but `desired_goal` and a mask.
        input_filter: The encoder's own observation filters, such as an `ObservationSelection`.
        torso: A function that returns a Keras layer or model, to go before the dense layers.
        hidden_sizes: The encoder's ReLU layers.
        learning_rate: For Adam.
        batch_size: Transitions per update.
        updates_per_step: Updates of the encoder for each of the level's actions.
        stability: The weight of the squared distance from a slow average of the encoder.
    """

    name = "encoder"
    has_places = False
    _keeps_average = True

    def __init__(
        self,
        size: int = 2,
        reach: float = 2.0,
        reward: str = "progress",
        key: str | None = None,
        input_filter: Sequence[ObservationFilter] = (),
        torso: TorsoFactory | None = None,
        hidden_sizes: Sequence[int] = (64, 64),
        learning_rate: float = 1e-3,
        batch_size: int = 128,
        updates_per_step: float = 0.05,
        stability: float = 1.0,
    ) -> None:
        reach = check_positive("LearnedGoalSpace.reach", reach, 1e6)
        GoalSpace.__init__(self, low=-reach, high=reach, relative=True, reward=reward)
        self._configure(
            size,
            key,
            input_filter,
            torso,
            hidden_sizes,
            learning_rate,
            batch_size,
            updates_per_step,
        )
        self.stability = check_range("LearnedGoalSpace.stability", stability, 0.0, 1e6)

    def build(self, level: Level) -> None:
        super().build(level)
        if level.steps_limit is None:
            raise UsageError("LearnedGoalSpace measures in turns, so its level needs a step limit.")
        self._longest_step = 1 / level.steps_limit

    def task_target(self, observation: Observation, env: BatchedEnvironment) -> tf.Tensor:
        if not self.is_achieved_goal:
            raise UsageError(
                "The task's goal has no place in a LearnedGoalSpace, unless its `key` is "
                "'achieved_goal' and desired_goal is an array of that shape. Set it so, or put a "
                "manager above this level."
            )
        return self._embed(self.input.view_of_goal({ACHIEVED_GOAL: observation[DESIRED_GOAL]}))

    def estimate(self, evidence: Evidence) -> dict[str, Any]:
        return {}

    def has_elements_of(self, other: GoalSpace) -> bool:
        return other is self

    def learn(self, window: Window, rng: Rng) -> dict[str, tf.Tensor]:
        features = self._take_in(window.first())
        average = self.network.target(features)

        def loss_fn(network: Any) -> tuple[tf.Tensor, tf.Tensor]:
            points = network(features)
            start, end = tf.split(points, 2)
            loss = temporal_distance_loss(start, end, self._longest_step)
            drift = tf.reduce_mean(tf.square(length(points - average)))
            return loss + self.stability * drift, points

        loss, points = self.network.minimize(loss_fn)
        self.network.update_target(_AVERAGING_RATE)
        return {"loss": loss} | embedding_metrics(points, average)

    def _locate(self, env: BatchedEnvironment) -> None:
        goals = [env.leaves.get(name) for name in (ACHIEVED_GOAL, DESIRED_GOAL)]
        forms = {goal and (goal.shape, goal.dtype) for goal in goals}
        self.is_achieved_goal = (
            self.key == "achieved_goal" and len(forms - {None}) == len(forms) == 1
        )
        self.wraps, self._elements = np.zeros(self.size, np.float32), np.arange(self.size)


def embedding_metrics(points: tf.Tensor, average: tf.Tensor) -> dict[str, tf.Tensor]:
    """`points` and the averaged encoder's are [2 * B, size]: before, then after each action.

    `spread` is their distance from their mean, `drift` that from the average's. `one_way` is
    mean(p)^2 / mean(p^2) for the moves p along their mean: near 0 for a position, 1 for a clock.
    """
    start, end = tf.split(points, 2)
    mean_move = tf.reduce_mean(end - start, axis=0)
    along = tf.reduce_sum((end - start) * tf.math.l2_normalize(mean_move, epsilon=1e-30), axis=1)
    return {
        "spread": tf.reduce_mean(length(points - tf.reduce_mean(points, axis=0))),
        "drift": tf.reduce_mean(length(points - average)),
        "one_way": tf.math.divide_no_nan(tf.reduce_mean(along) ** 2, tf.reduce_mean(along**2)),
    }
