"""A list of skills as a level's directives, and the level that plays them."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.actions import MixedActions, layout_of, nested_space
from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import box, is_integer_box, join
from tf_hrl.core.tensors import (
    Nest,
    Observation,
    as_float,
    compiled,
    flat_action,
    flatten_rows,
    select,
    spec,
    zeros,
)
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.controllers import CAN_START, IS_DONE, Controller
from tf_hrl.filters.output_pipeline import output_spec
from tf_hrl.hierarchy.directives import DirectiveSpace
from tf_hrl.hierarchy.level import Choice, Chooser, LevelManager, Situation
from tf_hrl.hierarchy.parameters import AgentParameters
from tf_hrl.hierarchy.skills import LevelSkill, Skill, TensorSkill

Primitive = float | Sequence[Any] | Mapping[str, Any] | np.ndarray | np.number
Entry = Controller | Skill | AgentParameters | Callable[..., Any] | Primitive

_USE_CONTROLLER = "If it is plain Python or NumPy, list it as Controller(function)."


class Skills(DirectiveSpace):
    """As a level's `in_action_space`: the level has no agent, and plays the skill it is told to.

    A target is the skill's index, and then its arguments.

    Args:
        skills: Each is a `Controller`, a `TensorSkill` or just its `act`, a level from
            `load_level`, a `Skill`, or an action of the environment, which lasts one step. A
            barred action becomes the nearest allowed one.
        max_steps: That of the skills which have neither their own nor an `until`.
    """

    def __init__(self, skills: Sequence[Entry] = (), max_steps: int | None = None) -> None:
        self.skills = [_as_skill(skill) for skill in skills]
        self.max_steps = None if max_steps is None else check_count("Skills.max_steps", max_steps)
        counts = [skill.argument_count for skill in self.skills]
        self.size, self._starts = 1 + max(counts, default=0), np.cumsum([0, *counts])
        self.space = spaces.Discrete(len(skills)) if len(skills) else None
        if boxes := [x.arguments for x in self.skills if x.argument_count]:
            ends = (
                np.concatenate([getattr(x, end) for x in boxes], None) for end in ("low", "high")
            )
            used = np.repeat(np.eye(len(skills), dtype=bool), counts, axis=1)
            self.space = MixedActions([len(skills)], box(*ends), used)

    @property
    def level_class(self) -> type:  # type: ignore[override]
        return SkillLevel

    def fitted(self, env: BatchedEnvironment) -> Self:
        if not self.skills:
            raise UsageError("Skills.skills is empty. List the skills to choose from.")
        return super().fitted(env)

    def environment_settings(self) -> dict[str, Any]:
        controllers = [x if isinstance(x, Controller) else None for x in self.skills]
        return {"controllers": controllers} if any(controllers) else {}

    def with_levels(self, change: Callable[[AgentParameters], AgentParameters]) -> Self:
        changed = copy.copy(self)
        changed.skills = list(map(copy.copy, self.skills))
        for skill in changed.skills:
            if isinstance(skill, LevelSkill):
                skill.parameters = change(skill.parameters)
        return changed

    def target(self, directive: tf.Tensor, achieved: tf.Tensor) -> tf.Tensor:
        directive = flatten_rows(directive)
        if directive.shape[1] == 1:
            return tf.pad(directive, [[0, 0], [0, self.size - 1]])
        # Each skill's own columns. Beyond them lies a last one of zeros.
        places = self._starts[:-1, None] + np.arange(self.size - 1)
        places = 1 + np.where(places < self._starts[1:, None], places, self._starts[-1])
        each = tf.gather(tf.pad(directive, [[0, 0], [0, 1]]), places, axis=1)
        chosen = tf.one_hot(self.describe(directive), len(self.skills))
        return tf.concat([directive[:, :1], tf.reduce_sum(each * chosen[..., None], 1)], axis=1)

    def describe(self, target: tf.Tensor) -> tf.Tensor:
        return tf.cast(target[:, 0], tf.int64)

    def names(self) -> list[str]:
        names = [str(skill.name or index) for index, skill in enumerate(self.skills)]
        uses = Counter(names)
        return [name if uses[name] == 1 else f"{name}_{i}" for i, name in enumerate(names)]


class SkillLevel(LevelManager):
    """The level of a `Skills` space. The environment runs its controllers, as it orders."""

    in_action_space: Skills

    @property
    def has_preconditions(self) -> bool:
        return any(skill.can_start for skill in self._skills)

    @property
    def has_endings(self) -> bool:
        return (
            any(skill.until for skill in self._skills)
            or len(set(self._limits)) > 1
            or (self._limits[0] < (self.steps_limit or tf.int64.max))
        )

    def parts(self) -> dict[str, Any]:
        held = [getattr(skill, "variables", ()) for skill in self._skills]
        skills = [x if isinstance(x, Mapping) else list(x) for x in held]
        return {"skills": skills, "learners": self.learners}

    def can_start(self, observation: Observation) -> tf.Tensor:
        raw = self._raw(observation)
        yes = tf.ones(tf.shape(next(iter(observation.values())))[:1], tf.bool)
        flags = [
            yes & self._ask(index, "can_start", raw) if _asks(skill, "can_start") else yes
            for index, skill in enumerate(self._skills)
        ]
        allowed = tf.stack(list(map(as_float, flags)), axis=1) > 0  # TFLite stacks no bools.
        return allowed & observation[CAN_START] if self._has_controllers else allowed

    def turn_limit(self, target: tf.Tensor) -> Any:
        if not self.has_endings:
            return super().turn_limit(target)
        return tf.gather(tf.constant(self._limits, tf.int64), self.in_action_space.describe(target))

    def is_done(self, observation: Observation, target: tf.Tensor) -> tf.Tensor:
        chosen, raw = self.in_action_space.describe(target), self._raw(observation)
        is_done = tf.zeros_like(chosen, tf.bool)
        for index, skill in enumerate(self._skills):
            if _asks(skill, "until"):
                is_done |= (chosen == index) & self._ask(
                    index, "until", raw, *_arguments(skill, target)
                )
            elif skill.until:
                is_done |= (chosen == index) & observation[IS_DONE]
        return is_done

    def choose(self, situation: Situation, chooser: Chooser | None = None) -> Choice:
        target, order = situation.target, ()
        chosen, raw = self.in_action_space.describe(target), self._raw(situation.observation)
        output = tf.zeros([tf.shape(chosen)[0], *self.output_spec.shape], self.output_spec.dtype)
        carry = list(situation.carry)
        for index, skill in enumerate(self._skills):
            if not isinstance(skill, Controller):
                action, carry[index] = self._act(index, situation, raw)
                output = select(chosen == index, tf.zeros_like(output) + action, output)
        output = self.nearest_allowed(output, situation.observation)
        if self._has_controllers:
            begins = as_float(situation.new_turn)[:, None]
            width = self.real_environment.command_spec.order.shape[0]
            order = tf.concat([target[:, :1], begins, target[:, 1 : width - 1]], axis=1)
        return Choice({}, output, output, carry, order)

    def build(self, action_space: Any) -> None:
        if self.is_top:
            raise UsageError("Only a level below the top can have Skills. Bind them in its scope.")
        env, skills = self.real_environment, self.in_action_space
        self.output_spec = output_spec(action_space, self.parameters.reading_version)
        self._rounds = is_integer_box(action_space) and self.output_spec.dtype == tf.int64
        self._skills: list[Any] = [copy.copy(skill) for skill in skills.skills]
        self._has_controllers = bool(skills.environment_settings())
        if self._has_controllers and (self.below or CAN_START not in env.observation_spec):
            raise UsageError(
                "A Controller acts in the environment, so only a graph's bottom level can have "
                "one. Above it, use a TensorSkill."
            )
        for skill in self._skills:
            if isinstance(skill, Skill):
                skill.build(env.uncentred_space, nested_space(action_space))
            if isinstance(skill, LevelSkill):
                skill.attach(self)
        own = (x.max_steps or (None if x.until else skills.max_steps) for x in self._skills)
        self._limits = [min(filter(None, (x, self.steps_limit, tf.int64.max))) for x in own]
        self.carry_spec = [spec(getattr(skill, "state_size", 0)) for skill in self._skills]
        self._check_traces()

    def _raw(self, observation: Observation) -> Nest:
        env = self.real_environment
        return join(env.observation_space, env.uncentred(observation))

    def _act(self, index: int, situation: Situation, raw: Nest) -> tuple[tf.Tensor, tf.Tensor]:
        skill, mask = self._skills[index], {}
        inputs = situation.new_turn, situation.carry[index], *_arguments(skill, situation.target)
        if isinstance(skill, LevelSkill):
            action, state = skill.act(situation.observation, *inputs)
            # A level gives floats here only if it was trained to have them cut.
            return tf.cast(action, self.output_spec.dtype), state
        if self.mask_name is not None and "mask" in skill.supports:
            mask["mask"] = self.mask(situation.observation)
        action, state = self._call(index, "act", raw, *inputs, **mask)
        if layout := layout_of(self.output_space):
            action = flat_action(layout, action)
        action = tf.cast(tf.round(action) if self._rounds else action, self.output_spec.dtype)
        if tuple(action.shape) != tuple(self.output_spec.shape) != tuple(action.shape[1:]):
            raise UsageError(
                f"{self.name}: {self._named(index)} gives actions of shape {action.shape}, but "
                f"each row needs one of {self.output_space}. {_USE_CONTROLLER}"
            )
        return action, state

    def _ask(self, index: int, function: str, *inputs: Any) -> tf.Tensor:
        answer = tf.convert_to_tensor(self._call(index, function, *inputs))
        if answer.dtype != tf.bool or answer.shape.rank > 1:
            raise UsageError(
                f"{self.name}: {function} of {self._named(index)} must give one bool for each row, "
                f"not {answer.dtype.name} of shape {answer.shape}."
            )
        return answer

    def _call(self, index: int, function: str, *inputs: Any, **mask: Any) -> Any:
        try:
            return getattr(self._skills[index], function)(*inputs, **mask)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"{self.name}: {function} of {self._named(index)} raised {error!r:.200} on a batch "
                f"of tensors. {_USE_CONTROLLER}"
            ) from None

    def _check_traces(self) -> None:
        """Refuses now what would train under `eager`, and then could not be exported."""

        def use(observation: Observation, target: tf.Tensor, carry: Nest) -> None:
            yes = tf.ones([2], tf.bool)
            self.choose(Situation(observation, target, target, yes, yes, yes, carry))
            self.can_start(observation)
            self.is_done(observation, target)

        specs = self.real_environment.observation_spec, spec(self.in_action_space.size)
        inputs = zeros((*specs, self.carry_spec), 2)
        if "PyFunc" in str(
            compiled(use, xla=False).get_concrete_function(*inputs).graph.as_graph_def()
        ):
            raise UsageError(
                "A skill calls Python through tf.numpy_function or tf.py_function, which no export "
                f"can hold. {_USE_CONTROLLER}"
            )

    def _named(self, index: int) -> str:
        return f"skill {self.in_action_space.names()[index]}"


def _asks(skill: Any, function: str) -> bool:
    """Whether a skill has this function, and it is TensorFlow's to call."""
    return isinstance(skill, Skill) and getattr(skill, function) is not None


def _arguments(skill: Any, target: tf.Tensor) -> list[tf.Tensor]:
    if not (count := skill.argument_count):
        return []
    return [tf.reshape(target[:, 1 : 1 + count], [-1, *skill.arguments.shape])]


class _Primitive(Skill):
    """An action of the environment, for one step."""

    max_steps = 1

    def __init__(self, action: Any) -> None:
        self.action = action
        is_nested = isinstance(action, Mapping | tuple)
        self.name = f"action {action if is_nested else np.asarray(action).tolist()}"

    def build(self, observation_space: spaces.Space, action_space: Any) -> None:
        if isinstance(action_space, spaces.Dict | spaces.Tuple):
            return  # Flattening it checks it.
        action = np.asarray(self.action)
        as_typed = action.astype(action_space.dtype)
        if not (action_space.contains(as_typed) and np.allclose(action, as_typed)):
            raise UsageError(
                f"Skills.skills lists the {self.name}, which is not in {action_space}."
            )
        self.action = as_typed

    def act(self, observation: Nest, is_first: tf.Tensor, state: tf.Tensor) -> tuple[Any, Any]:
        return self.action, state


def _as_skill(entry: Any) -> Any:
    if isinstance(entry, Skill | Controller):
        return entry
    if isinstance(entry, AgentParameters):
        return LevelSkill(entry)
    if callable(entry):
        return TensorSkill(entry)
    if isinstance(entry, int | float | list | tuple | Mapping | np.ndarray | np.number):
        return _Primitive(entry)
    raise UsageError(
        f"A skill is a Controller, a function, a loaded level, a Skill or an action, not {entry!r}."
    )
