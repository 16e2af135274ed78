"""Batched time steps in TensorFlow."""

from typing import Any

import tensorflow as tf
from tf_agents.trajectories import StepType, TimeStep

from tf_hrl.core.tensors import select
from tf_hrl.core.variables import NestVariable


class CurrentTimeStep(NestVariable):
    """An environment's latest time step, which has to outlive a call of a `tf.function`."""

    def replace(self, time_step: TimeStep, restarts: tf.Tensor | None = None) -> TimeStep:
        """Stores and returns `time_step`, as a FIRST step in the rows of the mask `restarts`."""
        if restarts is not None:
            first = first_step(time_step.observation, restarts.shape[0])
            no_reward = tf.nest.map_structure(tf.zeros_like, time_step.reward)
            time_step = select(restarts, first._replace(reward=no_reward), time_step)
        self.write(time_step)
        return self.read()


def first_step(observation: Any, rows: int) -> TimeStep:
    """The time step that starts an episode in every row."""
    return TimeStep(tf.fill([rows], StepType.FIRST), tf.zeros(rows), tf.ones(rows), observation)
