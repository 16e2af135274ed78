"""An algorithm of your own: soft Q-learning, which explores by a softmax over its Q values."""

import functools

import tensorflow as tf

import tf_hrl
from tf_hrl.agents import Agent
from tf_hrl.networks import Network
from tf_hrl.tf_util import FCNet


class SoftQAgent(Agent):
    """It knows nothing of hierarchies, so it can also be any level that has discrete actions."""

    supports = frozenset({"discount"})

    def __init__(self, spaces, temperature=0.1):
        super().__init__(spaces, discount=0.99, batch_size=128)
        self.require_discrete_actions()
        self.temperature = temperature
        layer = FCNet([64, 64, spaces.action_size], "relu")
        self.q = Network(layer, spaces.example().vector, learning_rate=1e-3, target=True)

    def act(self, observation, exploration):
        logits = self.q(observation.vector) / self.temperature
        if exploration is not None:  # Gumbel noise makes the argmax a draw from the softmax.
            logits -= tf.math.log(-tf.math.log(exploration.rng.uniform(logits.shape, 1e-9, 1.0)))
        return tf.argmax(logits, axis=1)

    def learn_from_batch(self, batch, rng):
        next_q = self.q.target(batch.next_observation.vector)
        next_value = self.temperature * tf.reduce_logsumexp(next_q / self.temperature, axis=1)
        target = batch.reward + batch.discount * tf.where(batch.terminal, 0.0, next_value)
        taken = tf.one_hot(batch.action, self.spaces.action_size)

        def loss_fn(network):
            q = tf.reduce_sum(network(batch.observation.vector) * taken, axis=1)
            return tf.reduce_mean(tf.square(q - target)), q

        loss, q = self.q.minimize(loss_fn)
        self.q.update_target(0.01)
        return {"loss": loss, "q": tf.reduce_mean(q)}


agent = functools.partial(SoftQAgent, temperature=0.05)
model = tf_hrl.Model("dqn_cartpole", settings={"AgentParameters.agent": agent})
model.train(60_000)
print(model.evaluate(checkpoint="best"))
