"""Relabellers that have a level learn about other goals than the one that it had."""

import math

import tensorflow as tf
from gymnasium import spaces

from tf_hrl.agents.multi_goal_dqn import GoalOutcomes
from tf_hrl.core.checks import check_choice, check_count, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.spaces import is_goal_dict
from tf_hrl.core.tensors import as_count, as_float, select
from tf_hrl.core.transitions import Subgoals
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.hierarchy import rewards
from tf_hrl.hierarchy.directives import DirectiveSpace, Move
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
        task_share: The share of each batch that instead gets the goal of any other stored action.
    """

    changes_goals = True

    def __init__(
        self,
        strategy: str = "future",
        share: float = 0.75,
        optional: bool = False,
        task_share: float = 0.0,
    ) -> None:
        check_choice("HindsightGoals.strategy", strategy, ("future", "final"))
        self.strategy, self.share = strategy, check_range("HindsightGoals.share", share, 0.0, 1.0)
        self.optional = optional
        self.task_share = check_range("HindsightGoals.task_share", task_share, 0.0, 1.0)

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
        is_changed = draw.rng.bernoulli(now.shape, self.share)
        if self.task_share:
            is_other = draw.rng.bernoulli(now.shape, self.task_share)
            goal, is_changed = select(is_other, _any(draw).target, goal), is_changed | is_other
        return self.level.with_target(experience, goal, is_changed)


class AllGoals(Relabeller):
    """Scores each sampled transition under all of a level's goals, for a `MultiGoalDQNAgent`.

    This is Kaelbling's (1993) learning about all goals.
    """

    def build(self, level: Level) -> None:
        super().build(level)
        _check_listed(self, level)

    def rescore(self, experience: Experience, stored: Experience, rng: Rng) -> Experience:
        goals, rows = self.level.in_action_space, stored.reward.shape[0]
        count = int(goals.space.n)
        start, end, paid, terminated = (
            tf.tile(x, [count] + [1] * (len(x.shape) - 1))
            for x in (stored.achieved, stored.next_achieved, stored.reward, stored.terminal)
        )
        directives = tf.repeat(tf.range(count, dtype=tf.int64), rows)
        move = Move(start, end, goals.target(directives, start))
        reward, terminal = rewards.score(self.level, move, paid, terminated)
        discount = tf.where(terminal, 0.0, self.level.agent.discount)
        reward = rewards.filtered_reward(self.level, move, reward, terminated, discount)
        outcomes = (tf.transpose(tf.reshape(x, [count, rows])) for x in (reward, terminal))
        return experience._replace(annotations=GoalOutcomes(*outcomes))


class RandomGoals(Relabeller):
    """Replaces a sampled transition's goal with any that it could have had.

    In a `GoalSpace` that is uniform within the bounds. In a list, a goal that the transition
    reached is as likely as all the others together, since it is rare.

    Args:
        share: The share of each batch to relabel.
    """

    changes_goals = True

    def __init__(self, share: float = 0.8) -> None:
        self.share = check_range("RandomGoals.share", share, 0.0, 1.0)

    def build(self, level: Level) -> None:
        super().build(level)
        goals = level.in_action_space
        self._is_any_point = goals.takes_any_point and goals.space is not None
        if not self._is_any_point:
            _check_listed(self, level)

    def relabel(self, experience: Experience, draw: SampleContext) -> Experience:
        goals, rows, rng = self.level.in_action_space, experience.reward.shape[0], draw.rng
        if self._is_any_point:
            directive = rng.uniform([rows, goals.size], goals.space.low, goals.space.high)
        else:
            directive = self._from_list(experience, rng)
        target = goals.target(directive, experience.achieved)
        return self.level.with_target(experience, target, rng.bernoulli([rows], self.share))

    def _from_list(self, experience: Experience, rng: Rng) -> tf.Tensor:
        goals, rows = self.level.in_action_space, experience.reward.shape[0]
        count = int(goals.space.n)
        start, end = (
            tf.tile(x, [count, 1]) for x in (experience.achieved, experience.next_achieved)
        )
        each = goals.target(tf.repeat(tf.range(count, dtype=tf.int64), rows), start)
        is_new = tf.reshape(goals.reached(end, each) & ~goals.reached(start, each), [count, rows])
        scores = rng.uniform([count, rows]) + as_float(is_new & rng.bernoulli([rows], 0.5))
        return tf.argmax(scores, axis=0)


class SampledGoals(Relabeller):
    """Replaces every goal by a stored state: the present one, a later one of its turn, or any.

    A later one is a geometric number of steps ahead, by the agent's discount. The reward is 0, and
    terminal, where the state is the goal itself, and otherwise -1: no threshold enters.
    OGBench's agents learn so (Park, Frans, Eysenbach and Levine, 2025).

    Args:
        present_share: The share of goals that are the transition's own state.
        random_share: The share that are any state in memory.
        subgoal_steps: If set, a batch also has HIQL's subgoals, this many steps ahead.
        random_policy_share: The share of the goals of HIQL's manager that are any state. The others
            are uniform over the rest of the turn.
    """

    changes_goals = True

    def __init__(
        self,
        present_share: float = 0.2,
        random_share: float = 0.3,
        subgoal_steps: int | None = None,
        random_policy_share: float = 0.0,
    ) -> None:
        self.present_share = check_range("SampledGoals.present_share", present_share, 0.0, 1.0)
        self.random_share = check_range(
            "SampledGoals.random_share", random_share, 0.0, 1 - present_share + 1e-9
        )
        self.subgoal_steps = subgoal_steps and check_count(
            "SampledGoals.subgoal_steps", subgoal_steps
        )
        self.random_policy_share = check_range(
            "SampledGoals.random_policy_share", random_policy_share, 0.0, 1.0
        )

    def build(self, level: Level) -> None:
        super().build(level)
        goals = level.in_action_space
        if goals.is_task_goal or not goals.takes_any_point:
            raise UsageError("SampledGoals needs a GoalSpace as its level's in_action_space.")
        if self.subgoal_steps and level.parameters.n_step > 1:
            raise UsageError("HIQL's subgoals need single steps. Set AgentParameters.n_step to 1.")

    def relabel(self, experience: Experience, draw: SampleContext) -> Experience:
        rng, shape = draw.rng, draw.position.number.shape
        discount = min(max(self.level.agent.discount, 1e-6), 1 - 1e-6)
        steps = as_count(tf.math.log1p(-rng.uniform(shape)) / math.log(discount))
        kind = rng.uniform(shape)
        goal = select(
            kind < self.random_share, _any(draw).achieved, _ahead(draw, steps).next_achieved
        )
        goal = select(kind >= 1 - self.present_share, experience.achieved, goal)
        changed = experience._replace(target=goal)
        if not self.subgoal_steps:
            return changed
        return changed._replace(annotations=self._subgoals(experience, draw, self.subgoal_steps))

    def rescore(self, experience: Experience, stored: Experience, rng: Rng) -> Experience:
        is_there = tf.reduce_all(experience.target == experience.achieved, axis=1)
        # An episode that ends short of the goal goes on paying, as it does in any GoalSpace.
        is_lost = stored.terminal & tf.reduce_any(experience.target != experience.next_achieved, 1)
        cost = tf.where(is_lost, effective_horizon(self.level), 1.0)
        reward = tf.where(is_there, 0.0, -cost)
        return experience._replace(reward=reward, terminal=is_there | stored.terminal)

    def _subgoals(self, now: Experience, draw: SampleContext, horizon: int) -> Subgoals:
        rng, number, features = draw.rng, draw.position.number, self.level.features
        steps = rng.integers(number.shape, draw.memory.run_end(draw.position) - number + 1)
        is_random = rng.bernoulli(number.shape, self.random_policy_share)
        goal = select(is_random, _any(draw).achieved, _ahead(draw, steps).next_achieved)
        subgoal = _ahead(draw, horizon - 1).next_achieved
        way = _ahead(draw, tf.minimum(steps + horizon * as_count(is_random), horizon - 1))
        return Subgoals(
            to_goal=features(now.observation, goal, now.achieved),
            to_waypoint=features(now.observation, way.next_achieved, now.achieved),
            waypoint_to_goal=features(way.next_observation, goal, way.next_achieved),
            to_subgoal=features(now.observation, subgoal, now.achieved),
            next_to_subgoal=features(now.next_observation, subgoal, now.next_achieved),
        )


def _check_listed(relabeller: Relabeller, level: Level) -> None:
    if not isinstance(level.in_action_space.space, spaces.Discrete):
        raise UsageError(
            f"{type(relabeller).__name__} needs a list of goals: Subtasks, FeatureGoals or a "
            "GoalList as this level's in_action_space. For a GoalSpace, use HindsightGoals."
        )


def _ahead(draw: SampleContext, steps: tf.Tensor | int) -> Experience:
    """The action that many later, or else the turn's last."""
    number = tf.minimum(draw.position.number + steps, draw.memory.run_end(draw.position))
    return draw.memory.read(draw.position._replace(number=number))


def _any(draw: SampleContext) -> Experience:
    return draw.memory.read(draw.memory.sample(draw.rng, draw.position.row.shape[0]))
