"""A new kind of directive: a heading, as in FeUdal Networks (Vezhnevets et al., 2017)."""

import tensorflow as tf
from gymnasium import spaces

import tf_hrl
from tf_hrl.hierarchy import DirectiveSpace


class Heading(DirectiveSpace):
    """The manager names a direction, and the worker is paid for moving that way."""

    def __init__(self, key="achieved_goal"):
        self.key = key

    def fitted(self, env):
        own = super().fitted(env)
        own.size = env.observation_space[self.key].shape[0]
        own.space = spaces.Box(-1.0, 1.0, (own.size,))
        return own

    def achieved(self, observation):
        return observation[self.key]

    def target(self, directive, achieved):
        return unit(directive)

    def encode(self, target, achieved):
        return [target]

    def score(self, move, reward, terminal):
        cosine = tf.reduce_sum(unit(move.end - move.start) * move.target, axis=1)
        return cosine, terminal

    def directive_for(self, start, end):  # lets the hierarchy learn from a dataset
        return unit(end - start)


def unit(vectors):
    return tf.math.divide_no_nan(vectors, tf.norm(vectors, axis=1, keepdims=True))


if __name__ == "__main__":
    settings = {
        "level_1/AgentParameters.in_action_space": Heading(),
        "level_0/AgentParameters.relabellers": [],
    }
    model = tf_hrl.Model("hiro", settings=settings)
    model.train(100_000)
    print(model.evaluate())
