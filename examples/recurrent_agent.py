"""A recurrent agent of your own, which learns from sequences, on a task that needs memory."""

import gymnasium
import keras
import numpy as np
import tensorflow as tf

import tf_hrl
from tf_hrl.agents import Agent, ReplayWindow, targets
from tf_hrl.networks import Network


class Recall(gymnasium.Env):
    """Shows one of two cues on the first step alone, and pays for naming it on the last."""

    observation_space = gymnasium.spaces.Box(-1.0, 1.0, (2,))  # the cue, and the time
    action_space = gymnasium.spaces.Discrete(2)
    max_frames = 6

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.time += 1
        is_last = self.time == self.max_frames
        is_right = is_last and action == self.cue
        observation = np.float32([0, self.time / self.max_frames])
        return observation, float(is_right), is_last, False, {"is_success": is_right}


class RecurrentQ(keras.Layer):
    """An observation and a state to Q and the next state."""

    def __init__(self, size, actions):
        super().__init__()
        self.cell, self.head = keras.layers.GRUCell(size), keras.layers.Dense(actions)

    def call(self, vector, state):
        state, _ = self.cell(vector, [state])
        return self.head(state), state


class RecurrentAgent(Agent):
    """Q-learning through time, from stored states with a burn-in (Kapturowski et al., 2019)."""

    supports = frozenset({"discount"})
    replay_window = ReplayWindow(length=8, burn_in=2)

    def __init__(self, spaces, size=16):
        super().__init__(spaces, discount=0.9, batch_size=64)
        self.require_discrete_actions()
        self.state_spec = tf.TensorSpec([size])
        example = spaces.example().vector, tf.zeros([1, size])
        layer = RecurrentQ(size, spaces.action_size)
        self.q = Network(layer, *example, learning_rate=5e-3, target=True)

    def step(self, observation, state, exploration):
        q, state = self.q(observation.vector, state)
        if exploration is not None:
            q += 0.5 * exploration.rng.normal(q.shape)
        return tf.argmax(q, axis=1), state

    def learn_from_batch(self, batch, rng):
        def states(network):
            return batch.history.states(lambda seen, state, _: network(seen.vector, state)[1])

        next_q, _ = self.q.target(batch.next_observation.vector, states(self.q.target)[1])
        best = tf.reduce_max(next_q, axis=1)
        target = targets.td_target(batch.reward, batch.terminal, best, batch.discount)

        def loss_fn(network):
            q, _ = network(batch.observation.vector, states(network)[0])
            q = targets.value_of_action(q, batch.action)
            return tf.reduce_mean(tf.square(q - target)), q

        loss, q = self.q.minimize(loss_fn)
        self.q.update_target(0.05)
        return {"loss": loss, "q": tf.reduce_mean(q)}


model = tf_hrl.Model("dqn", env=Recall, settings={"AgentParameters.agent": RecurrentAgent})
model.train(8000)
print(model.evaluate(100))  # Without memory, success is 0.5.
