"""The stepping rule: Coach's recursion over levels, as masks over a batch of environments.

On each real step, `advance` finds what the new observation has completed, bottom up, and `decide`
lets those levels choose again, top down. Training, evaluation and the export all call these two.
A state of zeros is the start of an episode.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_hrl.agents.agent import Agent, Exploration
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import main_leaf
from tf_hrl.core.tensors import Nest, Observation, as_count, clear, select, spec
from tf_hrl.hierarchy.directives import task_goal_size
from tf_hrl.hierarchy.level import Choice, Chooser, LevelManager, Situation


class RunHistory(NamedTuple):
    """What a level's `end_run_cond_fn` is told."""

    output: tf.Tensor  # its last action
    real_steps: tf.Tensor  # in this turn
    finished_runs: tf.Tensor  # in this episode


class LevelState(NamedTuple):
    """One level's state in each row."""

    target: tf.Tensor  # the directive in force
    clock: tf.Tensor  # its completed actions in this turn; at the top, in this graph step
    acting: tf.Tensor  # an action is under way
    running: tf.Tensor  # a turn is under way; at the top, an episode
    carry: Nest
    history: Nest  # a RunHistory, if the level has a predicate


class Outcome(NamedTuple):
    """What one real step meant to one level."""

    completed: tf.Tensor  # its action is complete
    ended: tf.Tensor  # its turn is over; at the top, the episode
    out_of_actions: tf.Tensor  # it has used up its limit
    reached: tf.Tensor
    achieved: tf.Tensor
    actions: tf.Tensor  # how many it has completed in this turn
    is_done: tf.Tensor  # its skill or its agent has ended the turn


class Decision(NamedTuple):
    """What one level faced and chose."""

    situation: Situation
    choice: Choice


States = tuple[LevelState, ...]


class Stack:
    """Levels, top first, and the rule by which they take turns.

    With `check_goals_every_step`, as in Levy's code, a level that stops at goals checks its own on
    every real step, and meeting it also ends the turns below.
    """

    def __init__(
        self,
        levels: Sequence[LevelManager],
        end_goal: Sequence[float] | None = None,
        check_goals_every_step: bool = False,
    ) -> None:
        self.levels, self.check_goals_every_step = list(levels), check_goals_every_step
        self.env = self.levels[0].real_environment
        self.state_spec: States = tuple(_state_spec(level) for level in self.levels)
        self._end_goal = self._check_end_goal(end_goal)

    def advance(
        self,
        states: States,
        observation: Observation,
        episode_over: tf.Tensor,
        explorations: Mapping[str, Exploration | None] | None = None,
    ) -> tuple[States, list[Outcome]]:
        """Takes in the result of a real step. The caller clears the rows whose episode is over.

        Training gives `explorations`, by level, for the agents that end their own turns.
        """
        achieved = [level.achieved(observation) for level in self.levels]
        reached, cut_short = [], [episode_over]
        for level, state, point in zip(self.levels, states, achieved, strict=True):
            reached.append(level.in_action_space.reached(point, state.target))
            at_once = self.check_goals_every_step and level.in_action_space.stop_at_goal
            cut_short.append(cut_short[-1] | reached[-1] if at_once else cut_short[-1])

        new_states: list[LevelState] = []
        outcomes: list[Outcome] = []
        completed = states[-1].acting
        for index, level in reversed(list(enumerate(self.levels))):
            state = states[index]
            clock = state.clock + as_count(completed)
            out_of_actions = clock >= level.turn_limit(state.target)
            ended, history, is_done = episode_over, state.history, tf.zeros_like(episode_over)
            if index > 0:
                ends = out_of_actions | cut_short[index + 1]
                if level.in_action_space.stop_at_goal:
                    ends |= reached[index]
                if level.has_endings:
                    ends |= (is_done := level.is_done(observation, state.target))
                elif ends_own_turn(level):
                    exploration = (explorations or {}).get(level.name)
                    is_done = _ask_agent(level, state, observation, achieved[index], exploration)
                    ends |= is_done
                ended, history = _ask_predicate(level, state, observation, episode_over, ends)
                ended &= completed
                history = _close_run(history, ended)
            state = state._replace(
                clock=clear(ended | out_of_actions, clock),
                acting=state.acting & ~completed,
                running=state.running & ~ended,
                history=history,
            )
            outcome = (completed, ended, out_of_actions, reached[index], achieved[index], clock)
            new_states.insert(0, state)
            outcomes.insert(0, Outcome(*outcome, is_done))
            completed = ended
        return tuple(new_states), outcomes

    def decide(
        self, states: States, observation: Observation, choosers: Sequence[Chooser] | None = None
    ) -> tuple[States, list[Decision]]:
        """Starts new actions and turns. The last decision's output is the environment's action."""
        new_states: list[LevelState] = []
        decisions: list[Decision] = []
        for index, (level, state) in enumerate(zip(self.levels, states, strict=True)):
            achieved, due, new_turn = level.achieved(observation), ~state.acting, ~state.running
            if decisions:
                given = level.in_action_space.target(decisions[-1].choice.output, achieved)
                target = select(new_turn, given, state.target)
            else:
                target = self._top_target(observation, state)
            restart = ~states[0].running if level.is_top else new_turn
            situation = Situation(
                observation, target, achieved, due, new_turn, restart, state.carry
            )
            choice = level.choose(situation, choosers[index] if choosers else None)
            history = state.history
            if history:
                history = history._replace(output=select(due, choice.output, history.output))
            carry, yes = select(due, choice.carry, state.carry), tf.ones_like(due)
            new_states.append(LevelState(target, state.clock, yes, yes, carry, history))
            decisions.append(Decision(situation, choice))
        return tuple(new_states), decisions

    def _top_target(self, observation: Observation, state: LevelState) -> tf.Tensor:
        if self._end_goal is not None:
            return tf.zeros_like(state.target) + self._end_goal
        if not state.target.shape[1]:
            return state.target
        return self.levels[0].in_action_space.task_target(observation, self.env)

    def _check_end_goal(self, end_goal: Sequence[float] | None) -> np.ndarray | None:
        top = self.levels[0]
        size = top.in_action_space.size
        if end_goal is not None and top.parameters.in_action_space is not None:
            return top.in_action_space.as_target("EnvironmentParameters.end_goal", end_goal)
        if end_goal is not None:
            raise UsageError(
                f"{top.name}: EnvironmentParameters.end_goal needs a goal space to lie in. Give "
                "this level a GoalSpace as its in_action_space."
            )
        if size and size != task_goal_size(top.in_action_space, self.env):
            raise UsageError(
                f"{top.name}: The top level has an in_action_space, but nothing gives it a goal of "
                f"{size} values. Set EnvironmentParameters.end_goal, use an environment with such "
                "a desired_goal, or bind in_action_space for the lower levels only."
            )
        return None


class BoundAgent:
    """A level's agent as a predicate sees it: with the directive in force already filled in."""

    def __init__(
        self,
        level: LevelManager,
        observation: Observation,
        target: tf.Tensor,
        carry: Nest,
        restart: tf.Tensor,
    ) -> None:
        self._level, self._observation = level, observation
        self._target, self._carry, self._restart = target, carry, restart
        self._main = main_leaf(level.real_environment.observation_space)

    @property
    def state(self) -> tf.Tensor:
        """The part of the observation that predicates are shown."""
        return self._observation[self._main]

    def at(self, state: tf.Tensor) -> "BoundAgent":
        """The same agent, had it observed `state`."""
        observation = self._observation | {self._main: state}
        return BoundAgent(self._level, observation, self._target, self._carry, self._restart)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._level.agent, name)

    def critic_net(self, states: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Gives Q in the task's units, [B], of raw states and of actions as the level puts out."""
        level, q = self._level, None
        if level.agent is not None:
            states = tf.cast(states, self._observation[self._main].dtype)
            observation = self._observation | {self._main: states}
            view = level.view(observation, self._carry, self._restart)
            features = level.features(view, self._target, level.achieved(observation))
            state = level.agent_state(self._carry, self._restart)
            features = level.agent.with_state(features, state)
            q = level.agent.critic_net(features, level.output.inverse(actions))
        if q is None:
            raise UsageError(f"A condition asks for Q, but {level.name} has no critic_net.")
        return level.input.task_value(q)

    def ask(
        self,
        predicate: Callable[..., Any],
        action: tf.Tensor,
        restarting: tf.Tensor,
        steps: tf.Tensor,
        episodes: tf.Tensor,
    ) -> tf.Tensor:
        """The predicate's answer for each row."""
        answer = tf.convert_to_tensor(
            predicate(self, self.state, action, restarting, steps, episodes)
        )
        if answer.dtype != tf.bool:
            raise UsageError(f"The condition {predicate} must give bools, not {answer.dtype.name}.")
        return tf.reshape(answer, [-1]) | tf.zeros_like(restarting)


def ends_graph_step(top: Outcome) -> tf.Tensor:
    """Where the top level's turn, which is one step of the graph, is complete."""
    return top.ended | top.out_of_actions


def stuck_rows(decisions: Sequence[Decision]) -> tf.Tensor | None:
    """Where a manager had to choose and no precondition was met, if any level has some."""
    flags = [x.choice.is_stuck for x in decisions if tf.is_tensor(x.choice.is_stuck)]
    return functools.reduce(tf.logical_or, flags) if flags else None


def ends_own_turn(level: LevelManager) -> bool:
    """Whether the level's agent has written `ends_turn`."""
    return level.agent is not None and type(level.agent).ends_turn is not Agent.ends_turn


def turns_vary(level: LevelManager) -> bool:
    """Whether the level's actions differ in length, other than by the end of an episode."""
    below = level.below
    return below is not None and (
        below.steps_limit is None
        or below.in_action_space.stop_at_goal
        or below.parameters.end_run_cond_fn is not None
        or below.has_endings
        or ends_own_turn(below)
        or turns_vary(below)
    )


def _ask_agent(
    level: LevelManager,
    state: LevelState,
    observation: Observation,
    achieved: tf.Tensor,
    exploration: Exploration | None,
) -> tf.Tensor:
    agent, restart = level.agent, ~state.running
    features = level.features(level.view(observation, state.carry, restart), state.target, achieved)
    seen = agent.with_state(features, level.agent_state(state.carry, restart))
    ends = tf.convert_to_tensor(agent.ends_turn(seen, exploration))
    if ends.dtype != tf.bool or ends.shape.rank != 1:
        raise UsageError(
            f"{level.name}: {type(agent).__name__}.ends_turn must give one bool for each row, not "
            f"{ends.dtype.name} of shape {ends.shape}."
        )
    return ends


def _state_spec(level: LevelManager) -> LevelState:
    count, flag = spec(dtype=tf.int64), spec(dtype=tf.bool)
    history: Nest = ()
    if level.parameters.end_run_cond_fn is not None:
        history = RunHistory(level.output_spec, count, count)
    target = spec(level.in_action_space.size)
    return LevelState(target, count, flag, flag, level.carry_spec, history)


def _ask_predicate(
    level: LevelManager,
    state: LevelState,
    observation: Observation,
    episode_over: tf.Tensor,
    ends: tf.Tensor,
) -> tuple[tf.Tensor, Nest]:
    predicate = level.parameters.end_run_cond_fn
    if predicate is None:
        return ends, ()
    output, steps, runs = state.history
    steps += as_count(state.running)
    agent = BoundAgent(level, observation, state.target, state.carry, ~state.running)
    answer = agent.ask(predicate, output, episode_over, steps, runs)
    return ends | answer, RunHistory(output, steps, runs)


def _close_run(history: Nest, ended: tf.Tensor) -> Nest:
    if not history:
        return ()
    output, steps, runs = history
    return RunHistory(output, clear(ended, steps), runs + as_count(ended))
