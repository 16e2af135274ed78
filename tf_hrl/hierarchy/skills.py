"""Ready-made behaviours for a manager to choose among."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import Nest, Observation, Packer, select, spec
from tf_hrl.envs.controllers import Arguments, SkillSettings, name_of
from tf_hrl.hierarchy.level import LevelManager, Situation
from tf_hrl.hierarchy.parameters import AgentParameters


class Skill(SkillSettings):
    """A fixed policy with state, in TensorFlow. One without state can be a `TensorSkill`.

    A subclass may have the other settings of a `TensorSkill` as attributes or methods.
    """

    state_size = 0
    variables: Sequence[tf.Variable] | Mapping[str, tf.Variable] = ()
    # With "mask", `act` also gets `mask`, bool [B, n], on an environment that has one.
    supports: Set[str] = frozenset()

    def build(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        """Takes the spaces. Raises UsageError if they do not fit."""

    def act(
        self, observation: Nest, is_first: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the action and the next state, [B, state_size], from the raw observation.

        `is_first` is true on the first step of each turn. With `arguments`, those come fourth.
        """
        raise NotImplementedError


class TensorSkill(Skill):
    """A skill whose functions are batched TensorFlow code, so it stays inside the compiled loop.

    The arguments mean what they do for `Controller`, with a first axis of rows everywhere. `act`
    may also give one action for all rows, and may take the environment's action mask as `mask`.
    """

    def __init__(
        self,
        act: Callable[..., Any],
        *,
        until: Callable[..., Any] | None = None,
        can_start: Callable[..., Any] | None = None,
        arguments: Arguments | None = None,
        max_steps: int | None = None,
        name: str | None = None,
    ) -> None:
        name = name or name_of(act)
        super().__init__(
            until=until, can_start=can_start, arguments=arguments, max_steps=max_steps, name=name
        )
        self.function = act
        self.supports = {"mask"} & inspect.signature(act).parameters.keys()

    def act(
        self, observation: Nest, is_first: tf.Tensor, state: tf.Tensor, *arguments: Any, **mask: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return self.function(observation, *arguments, **mask), state


class LevelSkill(Skill):
    """A trained level as a skill. Its other arguments are those of a `TensorSkill`.

    Args:
        parameters: The level, usually from `load_level`.
        directive: If the level takes directives, the one to give it at the start of each turn.
            With `arguments`, the manager picks that instead.
    """

    def __init__(
        self,
        parameters: AgentParameters,
        directive: float | Sequence[float] | None = None,
        *,
        until: Callable[..., Any] | None = None,
        can_start: Callable[..., Any] | None = None,
        arguments: Arguments | None = None,
        max_steps: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            until=until, can_start=can_start, arguments=arguments, max_steps=max_steps, name=name
        )
        self.parameters = dataclasses.replace(parameters, frozen=True, relabellers=())
        self.directive = directive

    def attach(self, owner: LevelManager) -> None:
        """Builds the level on what lies below `owner`."""
        self._level = level = LevelManager(
            self.parameters, owner.environment, owner.real_environment, name=owner.name
        )
        space = level.in_action_space.space
        given: list[Any] = [x for x in (self.directive, self.arguments) if x is not None]
        shapes = [x.shape if isinstance(x, spaces.Box) else np.shape(x) for x in given]
        if shapes != ([] if space is None else [space.shape]):
            raise UsageError(
                f"A skill's level takes directives from {space}, but was given "
                f"{given[0] if len(given) == 1 else given or None!r}. Set either "
                "LevelSkill.directive or LevelSkill.arguments to match."
            )
        self._packer = Packer((spec(level.in_action_space.size), level.carry_spec))
        self.state_size = self._packer.width
        self.variables = level.variables()

    def act(
        self, observation: Observation, is_first: tf.Tensor, state: tf.Tensor, directive: Any = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Unlike other skills, it takes the observation as levels do."""
        level, goals = self._level, self._level.in_action_space
        achieved, (target, carry) = level.achieved(observation), self._packer.unpack(state)
        if self.directive is not None:
            directive = tf.constant(np.asarray(self.directive, goals.space.dtype)[None])
        if directive is not None:
            given = tf.zeros_like(achieved) + goals.target(directive, achieved)
            target = select(is_first, given, target)
        due = tf.ones_like(is_first)
        choice = level.choose(
            Situation(observation, target, achieved, due, is_first, is_first, carry)
        )
        if self.state_size:
            state = self._packer.pack((target, choice.carry))
        return choice.output, state
