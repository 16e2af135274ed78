"""Asks HIRO's predicates about a level."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import main_leaf
from tf_hrl.core.tensors import Nest, Observation
from tf_hrl.hierarchy.level import LevelManager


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
