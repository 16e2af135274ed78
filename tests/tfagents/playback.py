"""Plays a recording of evaluation to a hierarchy, under a tf-agents driver."""

import numpy as np
import tensorflow as tf

from tf_hrl.tfagents import to_tf_policy

# isort: split
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import TFEnvironment
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.trajectories import StepType, TimeStep


class Playback(TFEnvironment):
    """Shows the recorded observations, whatever the actions are."""

    def __init__(self, policy, recording):
        super().__init__(policy.time_step_spec, policy.action_spec, recording.is_first.shape[1])
        step_type = np.where(recording.is_first, StepType.FIRST, StepType.MID)
        step_type[:-1][recording.is_first[1:]] = StepType.LAST
        observation = tf.nest.pack_sequence_as(
            self.observation_spec(), list(recording.observations.values())
        )
        ones = np.ones(step_type.shape, np.float32)
        self._steps = TimeStep(step_type, ones, ones, observation)
        self._index = tf.Variable(0, dtype=tf.int64)

    def _current_time_step(self):
        index = self._index % len(self._steps.step_type)
        return tf.nest.map_structure(lambda steps: tf.gather(steps, index), self._steps)

    def _reset(self):
        self._index.assign(0)
        return self._current_time_step()

    def _step(self, action):
        self._index.assign_add(1)
        return self._current_time_step()


def drive_recording(source, recording):
    """The actions that end up in a replay buffer, as [steps, rows, ...]."""
    policy, (steps, rows) = to_tf_policy(source), recording.is_first.shape
    buffer = TFUniformReplayBuffer(policy.trajectory_spec, rows, steps)
    driver = DynamicStepDriver(Playback(policy, recording), policy, [buffer.add_batch], None, 10**6)
    tf.function(driver.run, autograph=False)(maximum_iterations=steps)
    return np.swapaxes(buffer.gather_all().action, 0, 1)
