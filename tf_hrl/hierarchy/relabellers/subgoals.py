"""Relabellers for subgoals: HIRO's (Nachum et al., 2018) and HAC's (Levy et al., 2019)."""

import math
from functools import partial

import tensorflow as tf

from tf_hrl.agents.targets import ValueRange
from tf_hrl.core.checks import check_count, check_positive, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest, flatten_rows, select, zeros
from tf_hrl.core.transitions import Features
from tf_hrl.hierarchy.learner import Level
from tf_hrl.hierarchy.relabellers.base import LowerTurn, Relabeller, SampleContext
from tf_hrl.hierarchy.rewards import effective_horizon
from tf_hrl.memory.memory import Experience


class OffPolicyCorrection(Relabeller):
    """Replaces each stored goal by the one under which today's worker would best repeat its turn.

    Args:
        num_samples: Random candidates, besides the stored goal and the one that was achieved.
        spread: Their deviation around the achieved goal, in half-ranges.
        stride: Scores only every n-th action of the turn, which divides the cost by n. A worker
            with state is scored on all.
    """

    needs_segment = True

    def __init__(self, num_samples: int = 8, spread: float = 0.5, stride: int = 1) -> None:
        self.num_samples = check_count("OffPolicyCorrection.num_samples", num_samples, minimum=0)
        self.spread = check_range("OffPolicyCorrection.spread", spread)
        self.stride = check_count("OffPolicyCorrection.stride", stride)

    def build(self, level: Level) -> None:
        super().build(level)
        self._goals = self.goals_below(level)
        assert level.below is not None
        self._worker = level.below
        if self._worker.agent is None:
            raise UsageError(
                f"OffPolicyCorrection replays the agent of {self._worker.name}, which has none. "
                "Use HindsightActions instead."
            )
        if tf.nest.flatten(self._worker.agent.state_spec):
            self.stride = 1  # its state depends on every step
        if self._worker.steps_limit is None:
            raise UsageError(
                f"OffPolicyCorrection stores whole turns of {self._worker.name}, so that level "
                "needs a step limit, not None."
            )

    def relabel(self, experience: Experience, draw: SampleContext) -> Experience:
        run, rows = experience.below, experience.reward.shape[0]
        achieved = self._goals.directive_for(run.achieved, run.next_achieved)
        assert achieved is not None
        half_width = (self._goals.space.high - self._goals.space.low) / 2
        noise = draw.rng.normal([self.num_samples, *achieved.shape])
        proposals = [achieved[None], achieved + self.spread * half_width * noise]
        others = self.level.output.inverse(_merge(tf.concat(proposals, axis=0)))
        candidates = tf.concat([experience.action, others], axis=0)
        best = tf.argmin(self._errors(self.level.output(candidates), run), axis=0)
        action = tf.gather(candidates, best * rows + tf.range(rows, dtype=tf.int64))
        return experience._replace(action=action)

    def _errors(self, directives: tf.Tensor, run: LowerTurn) -> tf.Tensor:
        """The sum over the turn of |a_i - worker(s_i, g_i)|^2: [C * B, k] to [C, B]."""
        segment = tf.nest.map_structure(lambda x: x[:, :: self.stride], run.segment)
        rows, steps = segment.achieved.shape[:2]
        count = directives.shape[0] // rows
        view, achieved, taken = _copies(_merge(segment), count)
        targets = self._goals.target(directives, _copies(run.achieved, count))
        targets = _merge(tf.broadcast_to(targets[:, None], [count * rows, steps, self._goals.size]))
        replayed = self._replay(self._worker.features(view, targets, achieved), steps)
        if self._worker.agent.spaces.is_discrete:
            errors = tf.reduce_sum(flatten_rows(replayed != taken), axis=1)
        else:
            errors = tf.reduce_sum(tf.square(replayed - taken), axis=1)
        happened = self.stride * tf.range(steps, dtype=tf.int64) < run.length[:, None]
        return tf.reduce_sum(tf.where(happened, tf.reshape(errors, [count, rows, steps]), 0.0), 2)

    def _replay(self, features: Features, steps: int) -> tf.Tensor:
        """The worker's action for each of [turns * steps] features."""
        agent = self._worker.agent
        if not tf.nest.flatten(agent.state_spec):
            return agent.step(features, agent.state_spec, None)[0]
        turns = tf.nest.map_structure(lambda x: tf.reshape(x, [-1, steps, *x.shape[1:]]), features)
        state, actions = zeros(agent.state_spec, turns.vector.shape[0]), []
        for index in range(steps):
            now = tf.nest.map_structure(partial(tf.gather, indices=index, axis=1), turns)
            action, state = agent.step(now, state, None)
            actions.append(action)
        return _merge(tf.stack(actions, axis=1))


class HindsightActions(Relabeller):
    """Replaces a subgoal that was missed by the state that was reached instead.

    Args:
        share: The share of missed subgoals to replace. The others show the manager what really
            comes of a subgoal that is out of reach.
    """

    def __init__(self, share: float = 1.0) -> None:
        self.share = check_range("HindsightActions.share", share, 0.0, 1.0)

    def build(self, level: Level) -> None:
        super().build(level)
        self._goals = self.goals_below(level)

    def relabel(self, experience: Experience, draw: SampleContext) -> Experience:
        run = experience.below
        achieved = self._goals.directive_for(run.achieved, run.next_achieved)
        stays = run.reached
        if self.share < 1:
            stays |= ~draw.rng.bernoulli(stays.shape, self.share)
        action = select(stays, experience.action, self.level.output.inverse(achieved))
        return experience._replace(action=action)


class SubgoalTesting(Relabeller):
    """Has some subgoals followed without noise, and punishes those that are then missed.

    A miss gives a second, terminal transition with the proposed subgoal and the level's own goal.

    Args:
        share: The share of subgoals to test.
        penalty: Minus that transition's reward. By default the level's horizon.
        penalty_share: How often a miss is sampled as that transition, not as its ordinary one.
        worst_return: Whether that reward is instead the lowest return that the rewards seen so far
            allow, so that a miss is never the better outcome. The horizon is that only for rewards
            of -1 and 0. A `penalty` that is harsher still holds.
    """

    def __init__(
        self,
        share: float = 0.3,
        penalty: float | None = None,
        penalty_share: float = 0.5,
        worst_return: bool = False,
    ) -> None:
        self.test_share = check_positive("SubgoalTesting.share", share, 1.0)
        self.penalty = None if penalty is None else check_range("SubgoalTesting.penalty", penalty)
        self.penalty_share = check_positive("SubgoalTesting.penalty_share", penalty_share, 1.0)
        self.worst_return = worst_return

    def build(self, level: Level) -> None:
        super().build(level)
        self.goals_below(level, any_point=False)
        if level.below is not None and level.below.steps_limit is None:
            raise UsageError(
                f"SubgoalTesting counts a miss when {level.below.name} uses up its step limit, so "
                "that limit cannot be None."
            )
        if self.worst_return:
            first = tf.float32.max if self.penalty is None else -self.penalty
            self.lowest = tf.Variable(first, dtype=tf.float32, trainable=False)
        else:
            self._penalty = _horizon(level) if self.penalty is None else self.penalty

    def rescore(self, experience: Experience, stored: Experience, rng: Rng) -> Experience:
        reward = self._lowest_return(experience) if self.worst_return else -self._penalty
        failure = stored._replace(
            reward=tf.fill(stored.reward.shape, reward), terminal=tf.ones_like(stored.terminal)
        )
        chosen = stored.below.missed_test & rng.bernoulli(stored.reward.shape, self.penalty_share)
        return select(chosen, failure, experience)

    def _lowest_return(self, experience: Experience) -> tf.Tensor:
        """No return is below a terminal reward, or another one that repeats for ever."""
        repeats = tf.where(experience.terminal, 1.0, effective_horizon(self.level))
        lowest = tf.minimum(self.lowest, tf.reduce_min(repeats * experience.reward))
        self.lowest.assign(lowest, read_value=False)
        return lowest


class BoundedQ(Relabeller):
    """Clips the agent's targets to [low, high], for rewards of -1 and 0.

    Args:
        low: By default minus the level's horizon.
        high: The upper bound.
        squash: Whether a sigmoid also keeps the critic's output within the bounds.
    """

    def __init__(self, low: float | None = None, high: float = 0.0, squash: bool = True) -> None:
        self.low, self.high, self.squash = low, high, squash

    def build(self, level: Level) -> None:
        super().build(level)
        low = -_horizon(level) if self.low is None else self.low
        if not (low < self.high and math.isfinite(self.high - low)):
            raise UsageError(f"BoundedQ needs finite low < high, not {low} and {self.high}.")
        self.value_range = ValueRange(float(low), float(self.high), self.squash)


def _horizon(level: Level) -> float:
    """Levy's H: the level's step limit or, as the top's ends nothing, that of the level below."""
    limit = level.steps_limit
    if level.is_top:
        limit = (
            level.real_environment.max_frames if level.below is None else level.below.steps_limit
        )
    if limit is None:
        raise UsageError(
            "There is no step limit to take the horizon from. Set BoundedQ.low and "
            "SubgoalTesting.penalty yourself."
        )
    return float(limit)


def _merge(nest: Nest) -> Nest:
    """[a, b, ...] as [a * b, ...]."""
    return tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), nest)


def _copies(nest: Nest, count: int) -> Nest:
    """[b, ...] as [count * b, ...]."""
    return _merge(tf.nest.map_structure(lambda x: tf.broadcast_to(x, [count, *x.shape]), nest))
