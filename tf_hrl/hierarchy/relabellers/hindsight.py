"""The parts of Hierarchical Actor-Critic (Levy et al., 2019)."""

import math

import tensorflow as tf

from tf_hrl.agents.targets import ValueRange
from tf_hrl.core.checks import check_choice, check_positive, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.spaces import is_goal_dict
from tf_hrl.core.tensors import select
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.hierarchy.directives import DirectiveSpace
from tf_hrl.hierarchy.learner import Level
from tf_hrl.hierarchy.relabellers.base import Relabeller, SampleContext
from tf_hrl.hierarchy.rewards import effective_horizon
from tf_hrl.memory.memory import Experience


class HindsightGoals(Relabeller):
    """Replaces a sampled transition's goal with a state reached later in the same turn.

    The level then recomputes the reward. For a flat agent on a goal environment this is HER
    (Andrychowicz et al., 2017).

    Args:
        strategy: 'future' takes the result of this or a later action of the turn, 'final' that
            of its last action so far.
        share: The share of each batch to relabel.
        optional: Whether a level that has no goal to relabel goes without, and is not refused.
    """

    changes_goals = True

    def __init__(
        self, strategy: str = "future", share: float = 0.75, optional: bool = False
    ) -> None:
        check_choice("HindsightGoals.strategy", strategy, ("future", "final"))
        self.strategy, self.share = strategy, check_range("HindsightGoals.share", share, 0.0, 1.0)
        self.optional = optional

    def applies(self, goals: DirectiveSpace | None, env: BatchedEnvironment) -> bool:
        if goals is not None or not self.optional:
            return True
        return is_goal_dict(env.observation_space) and env.declared("compute_reward") is not None

    def build(self, level: Level) -> None:
        super().build(level)
        goals = level.in_action_space
        if not goals.takes_any_point:
            raise UsageError(
                "HindsightGoals needs a goal that any state can be: a GoalSpace as this level's "
                "in_action_space or, at the top, a goal environment or "
                "EnvironmentParameters.end_goal."
            )
        if goals.uses_task_reward and not goals.is_task_goal:
            raise UsageError(
                "HindsightGoals cannot change the environment's reward. Set GoalSpace.reward to "
                "'sparse' or 'distance'."
            )

    def relabel(self, experience: Experience, draw: SampleContext) -> Experience:
        now, later = draw.position.number, draw.memory.run_end(draw.position)
        if self.strategy == "future":
            later = now + draw.rng.integers(now.shape, later - now + 1)
        goal = draw.memory.read(draw.position._replace(number=later)).next_achieved
        return self.level.with_target(experience, goal, draw.rng.bernoulli(now.shape, self.share))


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
