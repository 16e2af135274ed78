"""An agent that learns nothing."""

import tensorflow as tf

from tf_hrl.agents.agent import Agent, AgentSpaces, Exploration
from tf_hrl.core.transitions import Features


class RandomAgent(Agent):
    """Acts uniformly at random. As a manager, it trains a worker alone on sampled goals.

    Evaluation and the export must be deterministic, so there it plays a fixed, scrambled function
    of the observation, which still spreads over the action space.
    """

    learns = False
    supports = frozenset({"mask", "multi_discrete"})

    def __init__(self, spaces: AgentSpaces) -> None:
        super().__init__(spaces)
        shape = [spaces.observation.vector.shape[0], spaces.action_size]
        self.frequencies = tf.Variable(3 * tf.random.normal(shape), trainable=False)

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        spaces, mask = self.spaces, observation.mask
        if exploration is not None:
            return spaces.random_actions(observation.vector.shape[0], exploration.rng, mask)
        waves = tf.sin(tf.matmul(observation.vector + 1, self.frequencies))
        return tf.argmax(spaces.allowed_scores(waves, mask), -1) if spaces.is_discrete else waves
