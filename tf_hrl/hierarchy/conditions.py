"""Asks HIRO's predicates about a level."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_hrl.agents.agent import with_state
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

    def __getattr__(self, name: str) -> Any:
        return getattr(self._level.agent, name)

    def critic_net(self, states: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Q of raw states and of actions in the units of the thing below, [B]."""
        level, q = self._level, None
        if level.agent is not None:
            states = tf.cast(states, self._observation[self._main].dtype)
            observation = self._observation | {self._main: states}
            view = level.view(observation, self._carry, self._restart)
            features = level.features(view, self._target, level.achieved(observation))
            state = level.agent_state(self._carry, self._restart)
            features = with_state(level.agent, features, state)
            q = level.agent.critic_net(features, level.output.inverse(actions))
        if q is None:
            raise UsageError(f"A condition asks for Q, but {level.name} has no critic_net.")
        return q

    def ask(
        self,
        predicate: Callable[..., Any],
        action: tf.Tensor,
        restarting: tf.Tensor,
        steps: tf.Tensor,
        episodes: tf.Tensor,
    ) -> tf.Tensor:
        """The predicate's answer for each row."""
        state = self._observation[self._main]
        answer = tf.convert_to_tensor(predicate(self, state, action, restarting, steps, episodes))
        if answer.dtype != tf.bool:
            raise UsageError(f"The condition {predicate} must give bools, not {answer.dtype.name}.")
        return tf.reshape(answer, [-1]) | tf.zeros_like(restarting)
