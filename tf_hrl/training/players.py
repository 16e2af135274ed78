"""What evaluation can play: the live levels, or an export."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from tf_hrl.core.actions import ActionLayout
from tf_hrl.core.tensors import (
    Nest,
    Observation,
    as_float,
    clear,
    flat_action,
    flatten_rows,
    select,
    spec,
)
from tf_hrl.envs.batch import EnvStep
from tf_hrl.hierarchy import rewards
from tf_hrl.hierarchy.directives import Move
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.hierarchy.stepping import LevelState, Outcome, Stack, ends_graph_step, stuck_rows
from tf_hrl.training.discounting import Discounting
from tf_hrl.training.metrics import Metrics, bound_metrics, goal_metrics
from tf_hrl.training.recorder import has_critic
from tf_hrl.training.trace import decisions_of, endings_of


class Played(NamedTuple):
    """What a policy does on one step, with the other fields of its bottom level's `Choice`."""

    action: tf.Tensor
    order: Nest = ()
    is_stuck: tf.Tensor | None = None


class Player(Protocol):
    """A deterministic policy whose state is zeros at the start of an episode."""

    state_spec: Nest
    level_names: list[str]

    def act(self, state: Nest, observation: Observation) -> tuple[Nest, Played, Metrics]:
        """The next state, the action, and metrics about it."""

    def observe(
        self, state: Nest, step: EnvStep, over: tf.Tensor
    ) -> tuple[Nest, tf.Tensor, Metrics]:
        """The next state, where a graph step is complete, and metrics about the step."""


class ExportPlayer:
    """Plays the `serving_default` signature of a SavedModel, on inputs as `prepare` leaves them."""

    def __init__(
        self,
        signature: Any,
        prepare: Callable[[Observation], Observation] = dict,
        layout: ActionLayout | None = None,
    ) -> None:
        self._signature, self._prepare, self._layout = signature, prepare, layout
        self._inputs = signature.structured_input_signature[1]
        size = self._inputs["state"].shape[1]
        self.state_spec, self.level_names = (spec(size), spec(dtype=tf.bool)), list[str]()

    def act(self, state: Nest, observation: Observation) -> tuple[Nest, Played, Metrics]:
        memory, started = state
        inputs = {name: x for name, x in observation.items() if name in self._inputs}
        outputs = self._signature(**self._prepare(inputs), is_first=~started, state=memory)
        layout, order = self._layout, ()
        action = flat_action(layout, layout.nest(outputs)) if layout else outputs["action"]
        if "skill" in outputs:
            columns = (outputs[name] for name in ("skill", "is_new_turn"))
            order = tf.concat([*map(flatten_rows, columns), outputs["arguments"]], axis=1)
        return (outputs["state"], tf.ones_like(started)), Played(action, order), {}

    def observe(
        self, state: Nest, step: EnvStep, over: tf.Tensor
    ) -> tuple[Nest, tf.Tensor, Metrics]:
        return state, tf.ones_like(over), {}


class _ReturnSums(NamedTuple):
    """Sums a level's discounted returns without keeping its rewards."""

    start: tf.Tensor  # where the action under way began, in the level's goal space
    reward: tf.Tensor  # of that action
    steps: tf.Tensor  # of that action
    weight: tf.Tensor  # the discounts from each earlier action of the turn to that one, summed


class StackPlayer:
    """Plays the live levels, and sets each one's Q beside the return that really followed.

    With `keep`, it hands over what a trace needs of each step.
    """

    def __init__(self, stack: Stack, keep: Callable[..., None] | None = None) -> None:
        self.stack, self._keep = stack, keep
        self.level_names = [level.name for level in stack.levels]
        self._valued = [index for index, level in enumerate(stack.levels) if has_critic(level)]
        self.needs_goal_terms = _manages_task_goal(stack.levels[0])
        sums = (spec(), spec(dtype=tf.int64), spec())
        all_sums = [_ReturnSums(stack.state_spec[i].target, *sums) for i in self._valued]
        self.state_spec = (stack.state_spec, all_sums)

    def act(self, state: Nest, observation: Observation) -> tuple[Nest, Played, Metrics]:
        levels, all_sums = self.stack.levels, []
        states, decisions = self.stack.decide(state[0], observation)
        metrics = bound_metrics(levels, decisions)
        for index, sums in zip(self._valued, state[1], strict=True):
            level, (situation, choice) = levels[index], decisions[index]
            features = level.features(choice.view, situation.target, situation.achieved)
            before = level.agent_state(situation.carry, situation.restart)
            q = level.agent.critic_net(level.agent.with_state(features, before), choice.action)
            metrics[f"{level.name}/q"] = (level.input.task_value(q), situation.due)
            start = select(situation.due, situation.achieved, sums.start)
            all_sums.append(sums._replace(start=start))
        if self._keep:
            self._keep(decisions=decisions_of(self.stack, decisions))
        bottom = decisions[-1].choice
        return (
            (states, all_sums),
            Played(bottom.output, bottom.order, stuck_rows(decisions)),
            metrics,
        )

    def observe(
        self, state: Nest, step: EnvStep, over: tf.Tensor
    ) -> tuple[Nest, tf.Tensor, Metrics]:
        levels, before, all_sums = self.stack.levels, state[0], []
        states, outcomes = self.stack.advance(before, step.observation, over)
        metrics = goal_metrics(levels, before, outcomes)
        if self._keep:
            self._keep(endings=endings_of(self.stack, outcomes, step, over))
        for index, sums in zip(self._valued, state[1], strict=True):
            sums, earned = _add_action(levels[index], sums, before[index], outcomes[index], step)
            metrics[f"{levels[index].name}/discounted_return"] = (earned, outcomes[index].completed)
            all_sums.append(sums)
        return (states, all_sums), ends_graph_step(outcomes[0]), metrics


def _manages_task_goal(level: LevelManager) -> bool:
    return level.in_action_space.is_task_goal and level.below is not None


def _add_action(
    level: LevelManager, sums: _ReturnSums, state: LevelState, outcome: Outcome, step: EnvStep
) -> tuple[_ReturnSums, tf.Tensor]:
    """What a completed action adds to the returns of all the run's actions so far.

    Where a limit cuts the run off, the critic stands in for the rest, as it does in training.
    """
    agent, time, steps = level.agent, Discounting(level), sums.steps + 1
    move = Move(sums.start, outcome.achieved, state.target, time.duration(steps))
    paid = step.goal_terms.reward if _manages_task_goal(level) else step.reward
    reward = total = time.add(sums.reward, paid, sums.steps)
    terminal = step.terminated
    if _manages_task_goal(level):  # The goal's own reward counts once, at the action's end.
        reward += move.at_rate(step.reward - paid, terminal)
    elif not level.in_action_space.is_task_goal:
        reward, terminal = rewards.score(level, move, total, terminal)
    discount = tf.where(terminal, 0.0, time.discount(steps))
    reward = rewards.filtered_reward(level, move, reward, step.terminated, discount)
    never = tf.zeros_like(terminal)
    view = level.view(step.observation, state.carry, never)
    features = level.features(view, state.target, outcome.achieved)
    before = level.agent_state(state.carry, never)
    action = agent.step(features, before, None)[0]
    rest = agent.critic_net(agent.with_state(features, before), action) * as_float(outcome.ended)
    weight, going = 1 + sums.weight, sums._replace(reward=total, steps=steps)
    done = clear(~never, going)._replace(weight=clear(outcome.ended, discount * weight))
    earned = level.input.task_value(weight * (reward + discount * rest))
    return select(outcome.completed, done, going), earned
