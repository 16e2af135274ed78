"""Ready-made behaviours for a discrete manager to choose among."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, Self

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, is_integer_box, join, split
from tf_hrl.core.tensors import Nest, Packer, flatten_rows, select, spec
from tf_hrl.filters.output_pipeline import output_spec
from tf_hrl.hierarchy.directives import DirectiveSpace
from tf_hrl.hierarchy.level import Choice, Chooser, LevelManager, Situation
from tf_hrl.hierarchy.parameters import AgentParameters


class Skill:
    """A fixed policy with state. One without state can be a function of the observation."""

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

        `is_first` is true on the first step of each turn.
        """
        raise NotImplementedError


class LevelSkill(Skill):
    """A trained level as a skill.

    Args:
        parameters: The level, usually from `load_level`.
        directive: If the level takes directives, the one to give it at the start of each turn.
    """

    supports = frozenset({"mask"})  # Its level obeys the mask.

    def __init__(
        self, parameters: AgentParameters, directive: float | Sequence[float] | None = None
    ) -> None:
        self.parameters = dataclasses.replace(parameters, frozen=True, relabellers=())
        self.directive = directive

    def attach(self, owner: LevelManager) -> None:
        """Builds the level on what lies below `owner`."""
        self._level = level = LevelManager(
            self.parameters, owner.environment, owner.real_environment, name=owner.name
        )
        space = level.in_action_space.space
        wanted = None if space is None else space.shape
        if wanted != (None if self.directive is None else np.shape(self.directive)):
            raise UsageError(
                f"A skill's level takes directives from {space}, but was given "
                f"{self.directive!r}. Set LevelSkill.directive to match."
            )
        self._packer = Packer((spec(level.in_action_space.size), level.carry_spec))
        self.state_size = self._packer.width
        self.variables = level.variables()

    def act(
        self,
        observation: Nest,
        is_first: tf.Tensor,
        state: tf.Tensor,
        mask: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        level, goals = self._level, self._level.in_action_space
        flat = split(level.real_environment.observation_space, observation)
        if level.mask_name == ACTION_MASK:
            flat[ACTION_MASK] = mask
        achieved, (target, carry) = level.achieved(flat), self._packer.unpack(state)
        if self.directive is not None:
            directive = np.asarray(self.directive, goals.space.dtype)[None]
            given = tf.zeros_like(achieved) + goals.target(tf.constant(directive), achieved)
            target = select(is_first, given, target)
        due = tf.ones_like(is_first)
        choice = level.choose(Situation(flat, target, achieved, due, is_first, is_first, carry))
        if self.state_size:
            state = self._packer.pack((target, choice.carry))
        return choice.output, state


class _FunctionSkill(Skill):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @property
    def supports(self) -> Set[str]:  # type: ignore[override]
        return {"mask"} & inspect.signature(self._function).parameters.keys()

    def act(
        self, observation: Nest, is_first: tf.Tensor, state: tf.Tensor, **mask: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return self._function(observation, **mask), state


class Skills(DirectiveSpace):
    """As a level's `in_action_space`: the level has no agent, and plays the skill it is told to.

    Args:
        skills: Each is a TensorFlow function from the batched raw observation to actions (or to one
            action for all rows), a level from `load_level`, or a `Skill`. On an environment with
            masks, a function may take `mask`. A barred action becomes the nearest allowed.
    """

    size = 1

    def __init__(self, skills: Sequence[Skill | AgentParameters | Callable[..., Any]] = ()) -> None:
        if len(skills) == 0:
            raise UsageError("Skills.skills is empty. List the skills to choose from.")
        self.skills = [_as_skill(skill) for skill in skills]
        self.space = spaces.Discrete(len(skills))

    @property
    def level_class(self) -> type:  # type: ignore[override]
        return SkillLevel

    def with_levels(self, change: Callable[[AgentParameters], AgentParameters]) -> Self:
        changed = copy.copy(self)
        changed.skills = list(map(copy.copy, self.skills))
        for skill in changed.skills:
            if isinstance(skill, LevelSkill):
                skill.parameters = change(skill.parameters)
        return changed

    def describe(self, target: tf.Tensor) -> tf.Tensor:
        return tf.cast(target[:, 0], tf.int64)


class SkillLevel(LevelManager):
    """The level of a `Skills` space."""

    in_action_space: Skills

    def parts(self) -> dict[str, Any]:
        held = [skill.variables for skill in self._skills]
        skills = [x if isinstance(x, Mapping) else list(x) for x in held]
        return {"skills": skills, "learners": self.learners}

    def choose(self, situation: Situation, chooser: Chooser | None = None) -> Choice:
        env = self.real_environment
        centred = join(env.observation_space, situation.observation)
        raw = join(env.observation_space, env.uncentred(situation.observation))
        chosen = self.in_action_space.describe(situation.target)
        rows, carry = tf.shape(chosen)[0], []
        output = tf.zeros([rows, *self.output_spec.shape], self.output_spec.dtype)
        for index, (skill, state) in enumerate(zip(self._skills, situation.carry, strict=True)):
            mask = {}
            if self.mask_name is not None and "mask" in skill.supports:
                mask["mask"] = flatten_rows(situation.observation[self.mask_name]) != 0
            is_level = isinstance(skill, LevelSkill)
            observation = centred if is_level else raw
            action, next_state = skill.act(observation, situation.new_turn, state, **mask)
            # A level gives floats here only if it was trained to have them cut.
            if self._rounds and not is_level:
                action = tf.round(action)
            action = tf.cast(action, output.dtype)
            if tuple(action.shape) != tuple(self.output_spec.shape) != tuple(action.shape[1:]):
                raise UsageError(
                    f"{self.name}: skill {index} gives actions of shape {action.shape}, but each "
                    f"row needs one of {self.environment.action_space}."
                )
            output = select(chosen == index, tf.zeros_like(output) + action, output)
            carry.append(next_state)
        output = self.nearest_allowed(output, situation.observation)
        return Choice({}, output, output, carry)

    def build(self, action_space: Any) -> None:
        if self.is_top:
            raise UsageError("Only a level below the top can have Skills. Bind them in its scope.")
        self.output_spec = output_spec(action_space, self.parameters.reading_version)
        self._rounds = is_integer_box(action_space) and self.output_spec.dtype == tf.int64
        self._skills = [copy.copy(skill) for skill in self.in_action_space.skills]
        for skill in self._skills:
            skill.build(self.real_environment.uncentred_space, action_space)
            if isinstance(skill, LevelSkill):
                skill.attach(self)
        self.carry_spec = [spec(skill.state_size) for skill in self._skills]


def _as_skill(skill: Any) -> Skill:
    if isinstance(skill, AgentParameters):
        return LevelSkill(skill)
    if not isinstance(skill, Skill) and not callable(skill):
        raise UsageError(f"A skill is a function, a loaded level or a Skill, not {skill!r}.")
    return skill if isinstance(skill, Skill) else _FunctionSkill(skill)
