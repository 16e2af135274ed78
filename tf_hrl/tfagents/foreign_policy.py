"""A tf-agents policy inside a hierarchy: as a skill, or as a frozen level."""

import functools
import math
from collections.abc import Set
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces
from tf_agents.policies import TFPolicy, policy_saver
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import StepType, TimeStep

from tf_hrl.agents.agent import Agent, AgentSpaces, Exploration
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import (
    Leaf,
    bounds,
    input_name,
    is_image,
    is_integer_box,
    join,
    leaf_of,
    leaves,
    pick,
)
from tf_hrl.core.tensors import Nest, Observation, Packer, batch_size_of, flatten_rows, zeros
from tf_hrl.core.transitions import Features
from tf_hrl.envs.masks import choice_counts, has_mask_entry
from tf_hrl.filters import ActionRescale
from tf_hrl.hierarchy import GoalSpace, Skill
from tf_hrl.hierarchy.learner import Learner
from tf_hrl.hierarchy.parameters import AgentParameters
from tf_hrl.serving.model import refuse_side_effects
from tf_hrl.tfagents.specs import action_space_of, observation_space_of, plain_path, with_mask

_TRIAL_ROWS = 256


class Actor:
    """Takes the mode of a policy's distribution, or its action if it has none or is saved."""

    def __init__(self, policy: TFPolicy | str | Path) -> None:
        if isinstance(policy, TFPolicy):
            self._policy, self.variables = policy, list(policy.variables())
            self._time_step_spec, self.state_spec = policy.time_step_spec, policy.policy_state_spec
            self._action_spec = policy.action_spec
        else:
            self._policy, specs = _load(policy)
            self.variables = list(self._policy.model_variables)
            self._time_step_spec = specs["time_step_spec"]
            self.state_spec, self._action_spec = specs["policy_state_spec"], specs["action_spec"]
        self.observation_space = observation_space_of(self._time_step_spec.observation)
        self.action_space = action_space_of(self._action_spec)
        self._refuse_randomness()

    def act(
        self, observation: Observation, is_first: tf.Tensor, state: Nest
    ) -> tuple[tf.Tensor, Nest]:
        """The action and the next state. The policy sees a reward of 0 and a discount of 1."""
        rows, specs = batch_size_of(is_first), self._time_step_spec
        entries = tf.nest.flatten(join(self.observation_space, observation))
        entries = [
            tf.reshape(tf.cast(entry, spec.dtype), [rows, *spec.shape])
            for entry, spec in zip(entries, tf.nest.flatten(specs.observation), strict=True)
        ]
        time_step = TimeStep(
            tf.where(is_first, StepType.FIRST, StepType.MID),
            zeros(specs.reward, rows),
            tf.ones([rows]),
            tf.nest.pack_sequence_as(specs.observation, entries),
        )
        action, state = self._choose(time_step, state)
        return tf.reshape(action, [rows, *leaf_of(self.action_space).shape]), state

    def _choose(self, time_step: TimeStep, state: Nest) -> tuple[tf.Tensor, Nest]:
        if isinstance(self._policy, TFPolicy):
            try:
                step = self._policy.distribution(time_step, state)
                return self._clip(step.action.mode()), step.state
            except NotImplementedError:
                pass
        step = self._policy.action(time_step, state)
        return step.action, step.state

    def _clip(self, action: tf.Tensor) -> tf.Tensor:
        spec = self._action_spec
        if isinstance(spec, tensor_spec.BoundedTensorSpec) and spec.dtype.is_floating:
            return tf.clip_by_value(action, spec.minimum, spec.maximum)
        return action

    def _refuse_randomness(self) -> None:
        inputs = zeros((self._time_step_spec, self.state_spec), _TRIAL_ROWS)
        first, second = (self._choose(*inputs)[0] for _ in range(2))
        if tf.reduce_any((first < second) | (first > second)):
            raise UsageError(
                "The tf-agents policy acts at random, but evaluation and the export must be "
                "deterministic. Give the agent's `policy` and not its `collect_policy`, or wrap "
                "it in GreedyPolicy before saving it."
            )


class PolicySkill(Skill):
    """A tf-agents policy as one of a level's `Skills`. Each run of it is an episode to the policy.

    Args:
        policy: A TFPolicy, or the folder that a PolicySaver wrote. It may have state. It reads the
            environment's raw observation, or just the entries that its spec names. On an
            environment with action masks it has to observe `action_mask`, and obey it.
    """

    def __init__(self, policy: TFPolicy | str | Path) -> None:
        self._actor = Actor(policy)
        self._packer = Packer(self._actor.state_spec)
        self.state_size, self.variables = self._packer.width, self._actor.variables

    @property
    def supports(self) -> Set[str]:  # type: ignore[override]
        return {"mask"} if has_mask_entry(self._actor.observation_space) else set()

    def build(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self._mask_size = 0  # unless the policy observes a mask that is no entry of the observation
        if self.supports and not has_mask_entry(observation_space):
            self._mask_size = sum(choice_counts(action_space))
        if self._mask_size:
            mask = spaces.MultiBinary(self._mask_size)
            observation_space = spaces.Dict(with_mask(observation_space, mask))
        offered = leaves(observation_space)
        by_path = {plain_path(leaf): leaf for leaf in offered.values()}
        self._paths = {}
        for name, leaf in leaves(self._actor.observation_space).items():
            # A name depends on which other keys there are, so the path comes first.
            entry = by_path.get(leaf.path) or offered.get(name)
            if entry is None or entry.shape != leaf.shape:
                shapes = {each: x.shape for each, x in offered.items()}
                raise UsageError(
                    f"PolicySkill's policy reads {name} of shape {leaf.shape}, but the environment "
                    f"gives {shapes}. Use a policy for this environment."
                )
            self._paths[name] = entry.path
        own, self._shape = self._actor.action_space, leaf_of(action_space).shape
        if not _acts_in(own, action_space):
            raise UsageError(
                f"PolicySkill's policy acts in {own}, but the level must act in {action_space}. "
                "Use a policy for this environment."
            )

    def act(
        self,
        observation: Nest,
        is_first: tf.Tensor,
        state: tf.Tensor,
        mask: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        rows = batch_size_of(is_first)
        if self._mask_size:
            allowed = tf.ones([rows, self._mask_size], tf.bool) if mask is None else mask
            observation = with_mask(observation, allowed)
        entries = {name: pick(observation, path) for name, path in self._paths.items()}
        action, following = self._actor.act(entries, is_first, self._packer.unpack(state))
        action = tf.reshape(action, [rows, *self._shape])
        return action, self._packer.pack(following) if self.state_size else state


def policy_level(
    policy: TFPolicy | str | Path,
    in_action_space: GoalSpace | None = None,
    goal_key: str = "desired_goal",
) -> AgentParameters:
    """A tf-agents policy without state as a frozen level, at any depth.

    The policy reads the raw observation, and its actions go unscaled to whatever lies below.

    Args:
        policy: A TFPolicy, or the folder that a PolicySaver wrote.
        in_action_space: Below the top, the goals that the policy was trained for, with their `low`
            and `high`. The task's own `desired_goal` is then hidden from it.
        goal_key: The entry of the policy's observation that takes the goal. A policy whose
            observation is one vector gets the goal at the end of it.
    """
    actor = Actor(policy)
    if tf.nest.flatten(actor.state_spec):
        raise UsageError(
            "policy_level takes a policy without state. Use this one as a PolicySkill."
        )
    goal_bounds = None
    if in_action_space is not None and in_action_space.takes_any_point:
        goal_bounds = [getattr(in_action_space, end, 0) for end in ("low", "high")]
        if any(np.ndim(bound) != 1 for bound in goal_bounds):
            raise UsageError(
                "policy_level.in_action_space must be a GoalSpace with lists for `low` and `high`, "
                "or a GoalList. Give the range of goals that the policy was trained for."
            )
    goal_name = None if in_action_space is None else input_name((goal_key,))
    return AgentParameters(
        functools.partial(_PolicyAgent, actor=actor, goal_name=goal_name, goal_bounds=goal_bounds),
        input_filter=[],
        output_filter=[] if _count(actor.action_space) else [_Unscaled()],
        in_action_space=in_action_space,
        frozen=True,
        learners=[_Uncentred()],
    )


class _Uncentred(Learner):
    """Learns nothing. It refuses a task whose observations the level would not get raw."""

    def build(self, level: Any) -> None:
        if centred := list(level.real_environment.origins):
            raise UsageError(
                f"policy_level's policy would read {centred[0]} less its origin. Set "
                "EnvironmentParameters.origins = {}, or use the policy as a PolicySkill."
            )


class _Unscaled(ActionRescale):
    """Only clips, since the policy already acts in the units of the space below."""

    def prepare(self, space: Any) -> spaces.Box:
        agent_space = super().prepare(space)
        self.centre, self.half_width = np.zeros_like(self.centre), np.ones_like(self.half_width)
        return agent_space


class _PolicyAgent(Agent):
    """Rebuilds the policy's observation from a level's unfiltered features."""

    learns = False

    def __init__(
        self, spaces: AgentSpaces, actor: Actor, goal_name: str | None, goal_bounds: Any
    ) -> None:
        super().__init__(spaces)
        self.variables, self._actor = actor.variables, actor
        entries = leaves(actor.observation_space)
        self._images = [name for name, leaf in entries.items() if is_image(leaf.space)]
        # A level's features hold the entries in order of name, and then its goal.
        names = sorted(entries.keys() - self._images, key=lambda name: (name == goal_name, name))
        self._columns = {name: entries[name] for name in names}
        self._check_fit()
        self._scale, self._offset = self._unscale_goal(goal_bounds)

    def act(self, observation: Features, exploration: Exploration | None) -> tf.Tensor:
        is_first = tf.zeros([batch_size_of(observation)], tf.bool)
        action, _ = self._actor.act(self._rebuild(observation), is_first, self._actor.state_spec)
        if not self.spaces.is_discrete:
            return flatten_rows(action)
        low, high = (np.ravel(bound) for bound in bounds(self._actor.action_space))
        strides = np.cumprod([1, *(high - low + 1)[:0:-1]])[::-1].astype(np.float32)
        return tf.cast(tf.reduce_sum((flatten_rows(action) - low) * strides, axis=1), tf.int64)

    def _rebuild(self, features: Features) -> Observation:
        entries = dict(zip(self._images, features.images, strict=True))
        vector, start = self._offset + self._scale * features.vector, 0
        for name, leaf in self._columns.items():
            entries[name] = vector[:, start : start + _width(leaf)]
            start += _width(leaf)
            if isinstance(leaf.space, spaces.Discrete):
                entries[name] = tf.argmax(entries[name], axis=1) + leaf.space.start
        return entries

    def _check_fit(self) -> None:
        features, own = self.spaces.observation, self._actor.action_space
        wanted = (sum(map(_width, self._columns.values())), len(self._images))
        offered = (features.vector.shape[0], len(features.images))
        if wanted != offered:
            raise UsageError(
                f"policy_level's policy reads {wanted[0]} values and {wanted[1]} images, but the "
                f"observation and the goal make {offered[0]} and {offered[1]}. Use a policy that "
                "was trained on them."
            )
        size = _count(own) or math.prod(leaf_of(own).shape)
        if (size, bool(_count(own))) != (self.spaces.action_size, self.spaces.is_discrete):
            kind = "choices" if self.spaces.is_discrete else "continuous values"
            raise UsageError(
                f"policy_level's policy acts in {own}, but what lies below it takes "
                f"{self.spaces.action_size} {kind}. Use a policy that was trained for that."
            )

    def _unscale_goal(self, goal_bounds: Any) -> tuple[np.ndarray, np.ndarray]:
        """A level hands its agent the goal within [-1, 1]; this takes it back to real units."""
        width = self.spaces.observation.vector.shape[0]
        scale, offset = np.ones(width, np.float32), np.zeros(width, np.float32)
        if goal_bounds is not None:
            low, high = map(np.asarray, goal_bounds)
            scale[-low.size :], offset[-low.size :] = (high - low) / 2, (high + low) / 2
        return scale, offset


def _load(path: object) -> tuple[Any, dict[str, Any]]:
    if not isinstance(path, str | Path):
        raise UsageError(f"`policy` must be a TFPolicy or a PolicySaver's folder, not {path!r}.")
    spec_file = Path(path, policy_saver.POLICY_SPECS_PBTXT)
    if not spec_file.is_file():
        raise UsageError(f"{spec_file} does not exist. Give a folder that PolicySaver wrote.")
    refuse_side_effects(Path(path))
    specs = policy_saver.specs_from_collect_data_spec(tensor_spec.from_pbtxt_file(str(spec_file)))
    return tf.saved_model.load(str(path)), tensor_spec.from_spec(specs)


def _acts_in(own: spaces.Space, wanted: spaces.Space) -> bool:
    if is_integer_box(wanted) and _count(own):
        return all(map(np.array_equal, map(np.ravel, bounds(own)), map(np.ravel, bounds(wanted))))
    return (own.shape, _count(own)) == (wanted.shape, _count(wanted))


def _width(leaf: Leaf) -> int:
    """The columns that an entry takes in a level's features, where a category is one-hot."""
    return _count(leaf.space) or math.prod(leaf.shape)


def _count(space: spaces.Space) -> int:
    """The number of values in a discrete space, or 0 for a box."""
    if isinstance(space, spaces.Box):
        return 0
    low, high = bounds(space)
    return int(np.prod(high - low + 1))
