"""What evaluation can play: the live levels, or an export."""

from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from tf_hrl.core.tensors import Nest, Observation, as_float, clear, select, spec
from tf_hrl.envs.batch import EnvStep
from tf_hrl.hierarchy.directives import Move
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.hierarchy.stepping import LevelState, Outcome, Stack, ends_graph_step
from tf_hrl.training.metrics import Metrics, bound_metrics, goal_metrics


class Player(Protocol):
    """A deterministic policy whose state is zeros at the start of an episode."""

    state_spec: Nest
    level_names: list[str]

    def act(self, state: Nest, observation: Observation) -> tuple[Nest, tf.Tensor, Metrics]:
        """The next state, the action, and figures about it."""

    def observe(
        self, state: Nest, step: EnvStep, over: tf.Tensor
    ) -> tuple[Nest, tf.Tensor, Metrics]:
        """The next state, where a graph step is complete, and figures about the step."""


class ExportPlayer:
    """Plays the `serving_default` signature of a SavedModel."""

    def __init__(self, signature: Any) -> None:
        self._signature = signature
        size = signature.structured_input_signature[1]["state"].shape[1]
        self.state_spec, self.level_names = (spec(size), spec(dtype=tf.bool)), list[str]()

    def act(self, state: Nest, observation: Observation) -> tuple[Nest, tf.Tensor, Metrics]:
        memory, started = state
        outputs = self._signature(**observation, is_first=~started, state=memory)
        return (outputs["state"], tf.ones_like(started)), outputs["action"], {}

    def observe(
        self, state: Nest, step: EnvStep, over: tf.Tensor
    ) -> tuple[Nest, tf.Tensor, Metrics]:
        return state, tf.ones_like(over), {}


class _ReturnSums(NamedTuple):
    """Sums a level's discounted returns without keeping its rewards."""

    start: tf.Tensor  # where the action under way began, in the level's goal space
    reward: tf.Tensor  # of that action
    weight: tf.Tensor  # 1 + discount + ..., one term for each action of the run so far


class StackPlayer:
    """Plays the live levels, and sets each one's Q beside the return that really followed."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self.level_names = [level.name for level in stack.levels]
        self._valued = [index for index, level in enumerate(stack.levels) if _has_critic(level)]
        ledgers = [_ReturnSums(stack.state_spec[i].target, spec(), spec()) for i in self._valued]
        self.state_spec = (stack.state_spec, ledgers)

    def act(self, state: Nest, observation: Observation) -> tuple[Nest, tf.Tensor, Metrics]:
        levels, ledgers = self._stack.levels, []
        states, decisions = self._stack.decide(state[0], observation)
        figures = bound_metrics(levels, decisions)
        for index, ledger in zip(self._valued, state[1], strict=True):
            level, (situation, choice) = levels[index], decisions[index]
            features = level.features(choice.view, situation.target, situation.achieved)
            q = level.agent.critic_net(features, choice.action)
            figures[f"{level.name}/q"] = (q, situation.due)
            start = select(situation.due, situation.achieved, ledger.start)
            ledgers.append(ledger._replace(start=start))
        return (states, ledgers), decisions[-1].choice.output, figures

    def observe(
        self, state: Nest, step: EnvStep, over: tf.Tensor
    ) -> tuple[Nest, tf.Tensor, Metrics]:
        levels, before, ledgers = self._stack.levels, state[0], []
        states, outcomes = self._stack.advance(before, step.observation, over)
        figures = goal_metrics(levels, before, outcomes)
        for index, ledger in zip(self._valued, state[1], strict=True):
            ledger, earned = _settle(levels[index], ledger, before[index], outcomes[index], step)
            figures[f"{levels[index].name}/discounted_return"] = (earned, outcomes[index].completed)
            ledgers.append(ledger)
        return (states, ledgers), ends_graph_step(outcomes[0]), figures


def _has_critic(level: LevelManager) -> bool:
    if level.agent is None or level.scores_on_host:
        return False
    spaces = level.agent.spaces
    action = tf.zeros([1, *spaces.action_spec.shape], spaces.action_spec.dtype)
    return level.agent.critic_net(spaces.example(), action) is not None


def _settle(
    level: LevelManager, ledger: _ReturnSums, state: LevelState, outcome: Outcome, step: EnvStep
) -> tuple[_ReturnSums, tf.Tensor]:
    """What a completed action adds to the returns of all the run's actions so far.

    Where a limit cuts the run off, the critic stands in for the rest, as it does in training.
    """
    agent, total = level.agent, ledger.reward + step.reward
    move = Move(ledger.start, outcome.achieved, state.target)
    reward, terminal = level.in_action_space.score(move, total, step.terminated)
    view, _ = level.input.view(step.observation, state.carry, tf.zeros_like(terminal))
    features = level.features(view, state.target, outcome.achieved)
    rest = agent.critic_net(features, agent.act(features, None)) * as_float(
        outcome.ended & ~terminal
    )
    weight = 1 + agent.discount * ledger.weight
    settled = _ReturnSums(
        ledger.start, tf.zeros_like(total), clear(outcome.ended | terminal, weight)
    )
    ledger = select(outcome.completed, settled, ledger._replace(reward=total))
    return ledger, weight * (level.input.reward(reward) + agent.discount * rest)
