"""Skills that are discovered without reward: METRA (Park, Rybkin and Levine, 2024) and DIAYN."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_choice, check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Observation, as_float
from tf_hrl.filters.observation import ObservationFilter
from tf_hrl.hierarchy.directives import Move, Score
from tf_hrl.hierarchy.learned_space import STEPS_PER_UNIT, LearnedSpace, length
from tf_hrl.hierarchy.learner import Level
from tf_hrl.memory.windows import Window
from tf_hrl.networks.adam import Adam
from tf_hrl.networks.torso import TorsoFactory

_FIRST_MULTIPLIER = 30.0
_MOST_SLACK = 1e-3


def metra_reward(move: Move) -> tf.Tensor:
    """(phi(s') - phi(s)) . z"""
    return tf.reduce_sum((move.end - move.start) * move.target, axis=1)


def metra_slack(move: Move) -> tf.Tensor:
    """min(0.001, 1 - the mean square of phi(s') - phi(s)): negative where a step is too long."""
    return tf.minimum(1 - tf.reduce_mean(tf.square(move.end - move.start), axis=1), _MOST_SLACK)


def diayn_reward(move: Move) -> tf.Tensor:
    """log q(z | s') + log K, where `move.end` holds q's logits (Eysenbach et al., 2019)."""
    skill, count = tf.argmax(move.target, axis=1), move.target.shape[1]
    return tf.gather(tf.nn.log_softmax(move.end), skill, batch_dims=1) + math.log(count)


class LearnedSkills(LearnedSpace):
    """As a level's `in_action_space`: its agent learns one distinct behaviour for each directive.

    The level never sees the task's reward. A `RandomAgent` above it trains it alone.

    Args:
        size: The dimensions of a skill, of which only the direction counts, or the skills' number.
        discrete: Whether a directive is one of `size` skills.
        method: 'metra' pays for moving along the skill in an embedding where a step is about 1 at
            most. 'diayn' pays for states from which a classifier can tell the skill.

    The other arguments mean what they do for `LearnedGoalSpace`.
    """

    name = "skills"

    def __init__(
        self,
        size: int = 2,
        discrete: bool = False,
        method: str = "metra",
        key: str | None = None,
        input_filter: Sequence[ObservationFilter] = (),
        torso: TorsoFactory | None = None,
        hidden_sizes: Sequence[int] = (64, 64),
        learning_rate: float = 1e-3,
        batch_size: int = 128,
        updates_per_step: float = 0.05,
    ) -> None:
        check_choice("LearnedSkills.method", method, ("metra", "diayn"))
        if method == "diayn" and not discrete:
            raise UsageError("DIAYN classifies skills, so set LearnedSkills.discrete to True.")
        size = check_count("LearnedSkills.size", size, minimum=2 if discrete else 1)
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
        self.discrete, self.method = discrete, method
        self.space = spaces.Discrete(size) if discrete else spaces.Box(-1.0, 1.0, (size,))

    def build(self, level: Level) -> None:
        super().build(level)
        if self.method == "metra":
            self.log_multiplier = tf.Variable([math.log(_FIRST_MULTIPLIER)], trainable=False)
            self.multiplier_optimizer = Adam(1, self._learning_rate)

    def _embed(self, view: Observation) -> tf.Tensor:
        return STEPS_PER_UNIT * super()._embed(view)

    def target(self, directive: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        if not self.discrete:
            return tf.math.l2_normalize(directive, axis=1)
        return (self.size * tf.one_hot(directive, self.size) - 1) / (self.size - 1)

    def encode(self, target: tf.Tensor, achieved: tf.Tensor) -> list[tf.Tensor]:
        return [target]

    def describe(self, target: tf.Tensor) -> tf.Tensor:
        return tf.argmax(target, axis=1) if self.discrete else target

    def directive_for(self, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        scores = end - start if self.method == "metra" else end
        return self.describe(tf.math.l2_normalize(scores, axis=1))

    def score(self, move: Move, reward: tf.Tensor, terminal: tf.Tensor) -> Score:
        return (metra_reward if self.method == "metra" else diayn_reward)(move), terminal

    def learn(self, window: Window, rng: Rng) -> dict[str, tf.Tensor]:
        experience = window.first()
        features = self._take_in(experience)

        def loss_fn(network: Any) -> tuple[tf.Tensor, Move]:
            start, end = tf.split(STEPS_PER_UNIT * network(features), 2)
            move = Move(start, end, experience.target)
            if self.method == "diayn":
                return -tf.reduce_mean(diayn_reward(move)), move
            penalty = tf.exp(self.log_multiplier[0]) * metra_slack(move)
            return -tf.reduce_mean(metra_reward(move) + penalty), move

        loss, move = self.network.minimize(loss_fn)
        if self.method == "diayn":
            is_told = tf.argmax(move.end, axis=1) == tf.argmax(move.target, axis=1)
            chance = 1 / self.size
            return {"loss": loss, "distinctness": (as_float(is_told) - chance) / (1 - chance)}
        slack = tf.reduce_mean(metra_slack(move))
        self.multiplier_optimizer.step(self.log_multiplier, slack[None])
        cosine = metra_reward(move) / (length(move.end - move.start) * length(move.target))
        return {"loss": loss, "distinctness": cosine, "multiplier": tf.exp(self.log_multiplier)}
