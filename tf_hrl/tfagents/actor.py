"""A tf-agents policy, live or saved, as a deterministic function that a hierarchy can hold."""

from pathlib import Path
from typing import Any

import tensorflow as tf
from tf_agents.policies import TFPolicy, policy_saver
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import StepType, TimeStep

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import join, leaf_of
from tf_hrl.core.tensors import Nest, Observation, batch_size_of, zeros
from tf_hrl.tfagents.specs import action_space_of, observation_space_of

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


def _load(path: object) -> tuple[Any, dict[str, Any]]:
    if not isinstance(path, str | Path):
        raise UsageError(f"`policy` must be a TFPolicy or a PolicySaver's folder, not {path!r}.")
    spec_file = Path(path, policy_saver.POLICY_SPECS_PBTXT)
    if not spec_file.is_file():
        raise UsageError(f"{spec_file} does not exist. Give a folder that PolicySaver wrote.")
    specs = policy_saver.specs_from_collect_data_spec(tensor_spec.from_pbtxt_file(str(spec_file)))
    return tf.saved_model.load(str(path)), tensor_spec.from_spec(specs)
