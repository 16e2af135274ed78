"""One task with known answers, in each of the forms that the bridge takes.

The observation is [position, row's label, height, episodes begun without a reset]. Each step adds
the action to the position, which is also the reward. The episode terminates at position 5.
"""

import gymnasium
import numpy as np
import tensorflow as tf
from tf_agents.environments import PyEnvironment
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import time_step

from tf_hrl.envs import TensorEnvironment

OBSERVATION_SPACE = gymnasium.spaces.Box(-100, 100, (4,))
ACTION_SPACE = gymnasium.spaces.Box(0, 3, (1,))
END = 5.0
HEIGHT = 0.5


class TensorWalk(TensorEnvironment):
    observation_space, action_space = OBSERVATION_SPACE, ACTION_SPACE

    def reset(self, rows, rng):
        return tf.constant([[0.0, row, HEIGHT, 0.0] for row in range(rows)])

    def observe(self, state):
        return state

    def step(self, state, action, rng):
        state += action * [1.0, 0.0, 0.0, 0.0]
        return state, state[:, 0], state[:, 0] >= END

    def new_episode(self, state, rng):
        return state + np.float32([0, 0, 0, 1])


class GymWalk(gymnasium.Env):
    observation_space, action_space = OBSERVATION_SPACE, ACTION_SPACE

    def __init__(self, label=0):
        self.label = label

    def reset(self, *, seed=None, options=None):
        self.state = np.array([0.0, self.label, HEIGHT, 0.0])
        return self.state, {}

    def step(self, action):
        self.state[0] += action[0]
        return self.state, self.state[0], self.state[0] >= END, False, {"label": self.label}

    def new_episode(self):
        self.state[3] += 1
        return self.state


class Corridor(PyEnvironment):
    """Written for tf-agents alone. Action 2 goes right, and the episode ends at `length`."""

    def __init__(self, length=3):
        super().__init__(handle_auto_reset=True)
        self.length, self.seeds, self.is_closed = length, [], False

    def observation_spec(self):
        return {
            "cell": BoundedArraySpec((), np.int32, 0, self.length),
            "time": ArraySpec((1,), np.float64),
        }

    def action_spec(self):
        return BoundedArraySpec((), np.int32, 1, 2)

    def seed(self, seed):
        self.seeds.append(seed)

    def get_info(self):
        return {"is_success": self.cell == self.length}

    def close(self):
        self.is_closed = True

    def _reset(self):
        self.cell, self.time = 0, 0
        return time_step.restart(self._observe())

    def _step(self, action):
        assert action.dtype == np.int32
        self.cell, self.time = self.cell + int(action == 2), self.time + 1
        if self.cell == self.length:
            return time_step.termination(self._observe(), 1.0)
        ending = time_step.truncation if self.time == 2 * self.length else time_step.transition
        return ending(self._observe(), 0.0)

    def _observe(self):
        return {"cell": np.array(self.cell, np.int32), "time": np.array([self.time / 10])}
