"""Follows each of a level's actions from its choice to its result."""

from typing import Any, NamedTuple

import tensorflow as tf

from tf_hrl.core.tensors import Nest, Observation, select, spec, specs_of, zeros
from tf_hrl.core.variables import Stateful, row_state
from tf_hrl.envs.batch import EnvStep
from tf_hrl.hierarchy.directives import EnvironmentGoal
from tf_hrl.hierarchy.level import Carry
from tf_hrl.hierarchy.relabellers.base import LowerRun, Segment
from tf_hrl.hierarchy.stepping import Decision, LevelState, Outcome
from tf_hrl.memory.memory import Experience
from tf_hrl.training.explorer import Explorer


class _InFlight(NamedTuple):
    observation: Observation
    action: tf.Tensor
    achieved: tf.Tensor
    achieved_below: Nest
    reward: tf.Tensor
    starts_run: tf.Tensor
    segment: Nest
    other_reward: Nest  # the part of `reward` that the environment's goal does not explain
    agent_state: Nest


class Recorder(Stateful):
    """Holds the action in flight in each row, and turns it into experience when it completes."""

    def __init__(self, explorer: Explorer, rows: int) -> None:
        self._explorer, self.level = explorer, explorer.level
        level = self.level
        needs_path = any(learner.needs_below for learner in level.learners)
        self._below: Any = level.below if level.relabellers or needs_path else None
        goal, flag = spec(level.in_action_space.size), spec(dtype=tf.bool)
        view, action = level.view_spec, level.action_spec
        lower_goal: Nest = ()
        segment: Nest = ()
        lower_run: Nest = ()
        if self._below is not None:
            lower_goal = spec(self._below.in_action_space.size)
            if any(relabeller.needs_segment for relabeller in level.relabellers):
                segment = Segment(self._below.view_spec, lower_goal, self._below.action_spec)
            elif needs_path:
                segment = Segment({}, lower_goal, ())
            limit = self._below.steps_limit or 0  # Without one, no segment is asked for.
            segment = tf.nest.map_structure(lambda s: spec(limit, *s.shape, dtype=s.dtype), segment)
            lower_run = LowerRun(lower_goal, lower_goal, flag, spec(dtype=tf.int64), flag, segment)
        notes = specs_of(explorer.held.read().annotations)
        env = level.real_environment
        self._keeps_goal_terms = (
            isinstance(level.in_action_space, EnvironmentGoal)
            and env.parameters.reading_version > 1
        )
        terms: Nest = env.track_goal_terms() if self._keeps_goal_terms else ()
        state = level.carry_spec.agent if isinstance(level.carry_spec, Carry) else ()
        self.experience_spec = Experience(
            view, action, spec(), view, flag, flag, goal, goal, goal, notes, lower_run, terms, state
        )
        in_flight = _InFlight(
            view, action, goal, lower_goal, spec(), flag, segment, terms and terms.reward, state
        )
        self.in_flight = row_state(zeros(in_flight, rows), env.in_graph)

    def begin(self, decision: Decision, lower: tuple[LevelState, Decision] | None) -> None:
        """Notes the actions that have just been chosen, here and below."""
        (situation, choice), held = decision, self.in_flight.read()
        if self.level.learns:
            self.level.input.update(choice.view, situation.due)
        achieved_below: Nest = ()
        segment = held.segment
        if self._below is not None and lower is not None:
            achieved_below = lower[1].situation.achieved
            segment = segment and _extend(segment, *lower)
        held = held._replace(starts_run=held.starts_run | situation.new_run, segment=segment)
        begun = held._replace(
            observation=choice.view,
            action=choice.action,
            achieved=situation.achieved,
            achieved_below=achieved_below,
            reward=tf.zeros_like(held.reward),
            other_reward=tf.nest.map_structure(tf.zeros_like, held.other_reward),
            agent_state=self.level.agent_state(situation.carry, situation.restart),
        )
        self.in_flight.write(select(situation.due, begun, held))

    def finish(
        self, step: EnvStep, state: LevelState, outcomes: list[Outcome], kept: tf.Tensor
    ) -> Experience:
        """Each row's experience as it stands. `outcomes` begins with this level's own.

        `kept` is false where a completed action will not be stored.
        """
        held, (own, *lower) = self.in_flight.read(), outcomes
        explored, reward = self._explorer.held.read(), held.reward + step.reward
        lower_run: Nest = ()
        if self._below is not None:
            run = lower[0]
            tested = explored.testing if self._explorer.tests else False
            missed = run.out_of_actions & ~run.reached & tested
            lower_run = LowerRun(
                held.achieved_below, run.achieved, run.reached, run.actions, missed, held.segment
            )
        terms: Nest = ()
        if self._keeps_goal_terms:
            held = held._replace(other_reward=held.other_reward + step.goal_terms.reward)
            terms = step.goal_terms._replace(reward=held.other_reward)
        starts_run = select(own.completed, ~kept, held.starts_run)
        self.in_flight.write(held._replace(reward=reward, starts_run=starts_run))
        next_view = self.level.view(step.observation, state.carry, tf.zeros_like(kept))
        return Experience(
            held.observation,
            held.action,
            reward,
            next_view,
            step.terminated,
            held.starts_run,
            state.target,
            held.achieved,
            own.achieved,
            explored.annotations,
            lower_run,
            terms,
            held.agent_state,
        )


def _extend(segment: Segment, state: LevelState, decision: Decision) -> Segment:
    """Writes the lower level's new action at its place in the run."""
    situation, choice = decision
    places = tf.range(segment.achieved.shape[1], dtype=tf.int64)
    here = (places == state.clock[:, None]) & situation.due[:, None]

    def write(steps: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        return tf.where(
            tf.reshape(here, here.shape + [1] * (len(new.shape) - 1)), new[:, None], steps
        )

    if not tf.is_tensor(segment.action):  # just the path is kept
        return segment._replace(achieved=write(segment.achieved, situation.achieved))
    return tf.nest.map_structure(
        write, segment, Segment(choice.view, situation.achieved, choice.action)
    )
