"""Follows each of a level's actions from its choice to its result."""

from typing import Any, NamedTuple

import tensorflow as tf

from tf_hrl.cond_fn import env_restart
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import Nest, Observation, select, spec, specs_of, zeros
from tf_hrl.core.variables import Stateful, row_state
from tf_hrl.envs.batch import EnvStep
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.hierarchy.level import Carry, LevelManager
from tf_hrl.hierarchy.relabellers.base import LowerTurn, Segment
from tf_hrl.hierarchy.stepping import Decision, LevelState, Outcome
from tf_hrl.memory.memory import Experience
from tf_hrl.training.discounting import Discounting
from tf_hrl.training.explorer import Explorer


class Above(NamedTuple):
    """What a manager would choose from after one of its worker's actions: `Experience.above`."""

    observation: Observation
    target: tf.Tensor
    achieved: tf.Tensor
    agent_state: Nest
    action: tf.Tensor  # its own, which is under way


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
    steps: Nest
    manager_action: Nest


class Recorder(Stateful):
    """Holds the action in flight in each row, and turns it into experience when it completes."""

    def __init__(self, explorer: Explorer, rows: int) -> None:
        self._explorer, self.level = explorer, explorer.level
        level = self.level
        self._discounting = Discounting(level)
        needs_manager = level.learns and level.agent.needs_manager_values
        self.manager = _checked_manager(level, explorer.manager) if needs_manager else None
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
            lower_run = LowerTurn(lower_goal, lower_goal, flag, spec(dtype=tf.int64), flag, segment)
        notes = specs_of(explorer.held.read().annotations)
        env = level.real_environment
        terms: Nest = env.track_goal_terms() if level.in_action_space.is_task_goal else ()
        window = level.agent and level.agent.replay_window
        state = () if window and not window.stored_state else _agent_state_spec(level)
        steps = spec(dtype=tf.int64) if self._discounting.counts_steps else ()
        is_paid_by_task = level.is_top or level.in_action_space.uses_task_reward
        can_fail = level.learns and is_paid_by_task and has_resets(env.parameters)
        above: Nest = ()
        if (manager := self.manager) is not None:
            its_goal, its_state = spec(manager.in_action_space.size), _agent_state_spec(manager)
            above = Above(manager.view_spec, its_goal, its_goal, its_state, manager.action_spec)
        self.experience_spec = Experience(
            view, action, spec(), view, flag, flag, goal, goal, goal, notes, lower_run, terms, state
        )._replace(steps=steps, failed=flag if can_fail else (), above=above)
        if noted := {x.name: spec() for x in level.learners if x.defines("note")}:
            self.experience_spec = self.experience_spec._replace(notes=noted)
        begun = (view, action, goal, lower_goal, spec(), flag, segment, terms and terms.reward)
        in_flight = _InFlight(*begun, state, steps, above and above.action)
        self.in_flight = row_state(zeros(in_flight, rows), env.in_graph)

    def begin(
        self,
        decision: Decision,
        lower: tuple[LevelState, Decision] | None,
        upper: Decision | None = None,
    ) -> None:
        """Notes the actions that have just been chosen: here, below and above."""
        (situation, choice), held = decision, self.in_flight.read()
        if self.level.learns:
            self.level.input.update(choice.view, situation.due)
        achieved_below: Nest = ()
        segment = held.segment
        if self._below is not None and lower is not None:
            achieved_below = lower[1].situation.achieved
            segment = segment and _extend(segment, *lower)
        held = held._replace(starts_run=held.starts_run | situation.new_turn, segment=segment)
        if self.manager is not None and upper is not None:
            given = select(situation.new_turn, upper.choice.action, held.manager_action)
            held = held._replace(manager_action=given)
        state = self.level.agent_state(situation.carry, situation.restart)
        begun = held._replace(
            observation=choice.view,
            action=choice.action,
            achieved=situation.achieved,
            achieved_below=achieved_below,
            reward=tf.zeros_like(held.reward),
            other_reward=tf.nest.map_structure(tf.zeros_like, held.other_reward),
            agent_state=state if tf.nest.flatten(held.agent_state) else (),
            steps=tf.nest.map_structure(tf.zeros_like, held.steps),
        )
        self.in_flight.write(select(situation.due, begun, held))

    def finish(
        self,
        step: EnvStep,
        state: LevelState,
        outcomes: list[Outcome],
        kept: tf.Tensor,
        failed: Nest = (),
        upper: LevelState | None = None,
    ) -> Experience:
        """Each row's experience as it stands. `outcomes` begins with this level's own.

        `kept` is false where a completed action will not be stored. `failed` is true where a
        reset condition has found a failure, and `upper` is the manager's state.
        """
        step, held, (own, *lower) = self.level.read_step(step), self.in_flight.read(), outcomes
        explored, add, no = self._explorer.held.read(), self._discounting.add, tf.zeros_like(kept)
        reward = add(held.reward, step.reward, held.steps)
        lower_run: Nest = ()
        if self._below is not None:
            run = lower[0]
            tested = explored.testing if self._explorer.tests else False
            missed = run.out_of_actions & ~run.reached & tested
            lower_run = LowerTurn(
                held.achieved_below, run.achieved, run.reached, run.actions, missed, held.segment
            )
        terms: Nest = ()
        if self.experience_spec.goal_terms:
            other = add(held.other_reward, step.goal_terms.reward, held.steps)
            held, terms = held._replace(other_reward=other), step.goal_terms._replace(reward=other)
        starts_run = select(own.completed, ~kept, held.starts_run)
        steps = tf.nest.map_structure(lambda before: before + 1, held.steps)
        self.in_flight.write(held._replace(reward=reward, starts_run=starts_run, steps=steps))
        above: Nest = ()
        if (manager := self.manager) is not None and upper is not None:
            above = Above(
                manager.view(step.observation, upper.carry, no),
                upper.target,
                manager.achieved(step.observation),
                manager.agent_state(upper.carry, no),
                held.manager_action,
            )
        failed = failed if tf.is_tensor(failed) else no
        next_view = self.level.view(step.observation, state.carry, no)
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
            steps,
            tf.nest.map_structure(lambda _: failed, self.experience_spec.failed),
            above,
            tf.nest.map_structure(lambda _: tf.zeros_like(reward), self.experience_spec.notes),
        )


def has_resets(parameters: EnvironmentParameters) -> bool:
    """Whether a condition can end an episode that the environment would go on with."""
    conditions = (parameters.reset_episode_cond_fn, parameters.reset_env_cond_fn)
    return any(getattr(each, "func", each) is not env_restart for each in conditions)


def _agent_state_spec(level: LevelManager) -> Nest:
    return level.carry_spec.agent if isinstance(level.carry_spec, Carry) else ()


def _checked_manager(level: LevelManager, manager: LevelManager | None) -> LevelManager:
    if manager is None or not has_critic(manager):
        raise UsageError(
            f"{type(level.agent).__name__} learns from its manager's values. Put it below a level "
            "whose agent has a critic_net, such as DQNAgent, and train without a dataset."
        )
    return manager


def has_critic(level: LevelManager) -> bool:
    """Whether the level's agent estimates values."""
    if level.agent is None:
        return False
    spaces = level.agent.spaces
    return level.agent.critic_net(spaces.example(), zeros(spaces.action_spec, 1)) is not None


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
