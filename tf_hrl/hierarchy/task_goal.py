"""The environment's own goal as a directive, and where reaching it ends an episode."""

from typing import NamedTuple

import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import goal_leaves
from tf_hrl.core.tensors import Nest, Observation
from tf_hrl.core.variables import Stateful
from tf_hrl.envs.batch import BatchedEnvironment, EnvStep, GoalTerms
from tf_hrl.filters.reward import RewardNormalization
from tf_hrl.hierarchy.directives import DirectiveSpace, Move, Score, desired_leaves, joined, size_of

TASK_REWARD = "the task's reward"
_ROUNDING = 2.0**-22  # of a float32 sum, relative to its terms
_ENDINGS_TO_TRUST = 3
_PRIME = 1009


class TaskReward(RewardNormalization):
    """The task's own reward as one goal in a list, in units that suit the others' reward of 1."""

    def see(self, step: EnvStep) -> None:
        """Learns those units from a real step."""
        ended = step.terminated
        self.observe(step.reward, self._discount(ended), tf.ones_like(ended))

    def paid(self, reward: tf.Tensor, terminal: tf.Tensor) -> tf.Tensor:
        """Returns rewards in those units."""
        return tf.clip_by_value(self(reward, self._discount(terminal)), -1.0, 1.0)

    @staticmethod
    def _discount(terminal: tf.Tensor) -> tf.Tensor:
        """That of a short turn. It says how much an ending is worth beside a constant reward."""
        return 0.9 * tf.cast(~terminal, tf.float64)


class EnvironmentGoal(DirectiveSpace):
    """A goal environment's own goal, for a top level whose goals are relabelled.

    The agent reads it from the observation, and `compute_reward` scores it.
    """

    is_task_goal = takes_any_point = uses_task_reward = True

    def __init__(self, env: BatchedEnvironment) -> None:
        self._env, self._endings = env, GoalEndings()
        self._achieved = goal_leaves(env.observation_space, "achieved_goal")
        self._desired = desired_leaves(env)
        self.size = size_of(self._desired.values())
        if (achieved := size_of(self._achieved.values())) != self.size:
            raise UsageError(
                f"The environment's achieved_goal has {achieved} numbers and its desired_goal "
                f"{self.size}, so one cannot replace the other. Give the two the same space."
            )

    def achieved(self, observation: Nest) -> tf.Tensor:
        return joined(observation, self._achieved.values())

    def score(self, move: Move, reward: tf.Tensor, terminal: tf.Tensor) -> Score:
        reward, ends = self._env.compute_reward(move.end, move.target)
        ends = terminal if ends is None else ends
        return move.at_rate(reward, ends), ends

    def score_with(self, terms: GoalTerms, move: Move, terminal: tf.Tensor) -> Score:
        reward, ends = self._env.compute_reward(move.end, move.target, terms.info)
        if ends is None:
            ends = self._endings.ends(reward, tf.concat(move[:3], axis=1))
        ends |= terms.terminal
        return move.at_rate(reward, ends) + terms.reward, ends

    def read_step(self, step: EnvStep) -> EnvStep:
        if not (terms := step.goal_terms):
            return step
        at_goal = self._endings.observe(step.reward, terms.reward, step.terminated)
        return step._replace(goal_terms=terms._replace(terminal=terms.terminal & ~at_goal))


def as_desired(target: tf.Tensor, env: BatchedEnvironment) -> Observation:
    """Returns a target as the arrays of the task's own goal."""
    desired = desired_leaves(env)
    pieces = tf.split(target, [size_of([leaf]) for leaf in desired.values()], axis=1)
    return {
        name: tf.cast(tf.reshape(piece, [-1, *leaf.shape]), leaf.dtype)
        for (name, leaf), piece in zip(desired.items(), pieces, strict=True)
    }


class _Seen(NamedTuple):
    """What the goal paid on real steps. Zeros mean that none has been seen."""

    steps: tf.Tensor  # after which the episode went on
    low: tf.Tensor  # the range of their rewards
    high: tf.Tensor
    slack: tf.Tensor  # the most that rounding can have moved one of them
    went_on_at_high: tf.Tensor
    ended_at_high: tf.Tensor
    ended_above: tf.Tensor  # endings that paid more than `high`
    lowest_ending: tf.Tensor  # of those


class GoalEndings(Stateful):
    """Learns which of the goal's rewards end an episode, in place of `compute_terminated`.

    A reward ends it if it is above all those after which episodes have gone on. Where that range is
    wide, as with a distance, a few real endings have to bear this out first. If episodes end only
    sometimes at the best reward, as when a goal must be held, relabelled ones end just as often.
    """

    def __init__(self) -> None:
        # Not float32, which data-parallel processes would average.
        self.seen = tf.Variable(tf.zeros([len(_Seen._fields)], tf.float64), trainable=False)

    def observe(self, paid: tf.Tensor, other: tf.Tensor, terminated: tf.Tensor) -> tf.Tensor:
        """Takes in a step of each row, whose reward `paid` has a part `other` that no goal changes.

        Returns the rows in which the goal explains an ending. All are [B].
        """
        old, goes_on = self._read(), ~terminated
        reward = tf.cast(paid - other, tf.float64)
        error = tf.cast(tf.where(other != 0, _ROUNDING * (abs(paid) + abs(other)), 0), tf.float64)
        infinity, is_first = tf.constant(float("inf"), tf.float64), old.steps == 0

        def lowest(
            so_far: tf.Tensor, is_unset: tf.Tensor, x: tf.Tensor, mask: tf.Tensor
        ) -> tf.Tensor:
            new = tf.reduce_min(tf.where(mask, x, infinity))
            return tf.where(tf.reduce_any(mask) & (is_unset | (new < so_far)), new, so_far)

        def count(so_far: tf.Tensor, is_void: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
            kept = tf.where(is_void, tf.zeros_like(so_far), so_far)
            return kept + tf.reduce_sum(tf.cast(mask, tf.float64))

        new = old._replace(
            steps=count(old.steps, is_first, goes_on),
            low=lowest(old.low, is_first, reward, goes_on),
            high=-lowest(-old.high, is_first, -reward, goes_on),
            slack=-lowest(-old.slack, is_first, -error, goes_on),
        )
        is_above, is_at_high = _compare(reward, new, error)
        has_risen = new.high > old.high + 2 * new.slack
        is_refuted = (old.ended_above == 0) | (new.high >= old.lowest_ending)
        new = new._replace(
            went_on_at_high=count(old.went_on_at_high, has_risen, is_at_high & goes_on),
            ended_at_high=count(old.ended_at_high, has_risen, is_at_high & terminated),
            ended_above=count(old.ended_above, is_refuted, is_above & terminated),
            lowest_ending=lowest(old.lowest_ending, is_refuted, reward, is_above & terminated),
        )
        self.seen.assign(tf.stack(new), read_value=False)
        return is_above | is_at_high

    def ends(self, reward: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        """Returns where the goal's `reward`, [B], ends the episode. `key`, [B, n], seeds chance."""
        seen = self._read()
        is_above, is_at_high = _compare(tf.cast(reward, tf.float64), seen, 0.0)
        is_trusted = seen.high - seen.low <= 2 * seen.slack
        is_trusted |= seen.ended_above >= _ENDINGS_TO_TRUST
        bits = tf.cast(tf.bitcast(key, tf.int32), tf.int64)
        chance = tf.cast(tf.reduce_sum(bits, axis=1) % _PRIME, tf.float64) / _PRIME
        is_drawn = chance * (seen.went_on_at_high + seen.ended_at_high) < seen.ended_at_high
        return (is_above & is_trusted) | (is_at_high & is_drawn)

    def _read(self) -> _Seen:
        return _Seen(*tf.unstack(self.seen.read_value()))


def _compare(
    reward: tf.Tensor, seen: _Seen, error: tf.Tensor | float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns where a reward is above `high`, and where it is `high` and better than `low`."""
    slack = seen.slack + error
    is_above = (reward > seen.high + slack) & (seen.steps > 0)
    return is_above, ~is_above & (reward >= seen.high - slack) & (reward > seen.low + slack)
