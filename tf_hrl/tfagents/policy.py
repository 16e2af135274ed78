"""A hierarchy as a tf-agents TFPolicy."""

from pathlib import Path
from typing import Any

import gymnasium
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, TimeStep, time_step_spec

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, leaves, pick
from tf_hrl.core.tensors import flatten_rows, select
from tf_hrl.envs.masks import has_mask_entry
from tf_hrl.hierarchy import Policy
from tf_hrl.serving import load_policy
from tf_hrl.serving.export import trace_step
from tf_hrl.serving.model import load_step
from tf_hrl.tfagents.specs import action_spec_of, mask_spec, plain_path, spec_of, with_mask


class HierarchyPolicy(TFPolicy):
    """Runs the `serving_default` signature. Its info holds `directive_1`, `directive_2`, ...

    The policy state is the signature's `state`: the goals and clocks. Zeros are the start of an
    episode, so a driver that is given no state makes every level choose afresh.

    If the environment gives an action mask beside its observation, this observes
    `{"observation": ..., "action_mask": ...}`.
    """

    def __init__(
        self,
        step: Any,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        mask_name: str | None = None,
    ) -> None:
        specs = {
            name: tf.TensorSpec(output.shape[1:], output.dtype, name)
            for name, output in step.structured_outputs.items()
        }
        self._types = {name: x.dtype for name, x in step.structured_input_signature[1].items()}
        exact = [name for name, dtype in self._types.items() if dtype == tf.float64]
        observed = spec_of(observation_space, exact)
        self._mask_name = mask_name
        self._mask_is_beside = mask_name == ACTION_MASK and not has_mask_entry(observation_space)
        if self._mask_is_beside:
            observed = with_mask(observed, mask_spec(action_space))
        super().__init__(
            time_step_spec(tensor_spec.from_spec(observed)),
            action_spec_of(action_space, specs["action"].dtype.name),
            specs["state"],
            {name: spec for name, spec in specs.items() if name not in ("action", "state")},
            clip=False,
            automatic_state_reset=False,  # `is_first` does that
        )
        self._step = step
        self._observation_space = observation_space
        self._weights = list(step.variables)  # Where `variables()` and PolicySaver find them.

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        if isinstance(policy_state, tuple):  # the empty default
            policy_state = self.get_initial_state(tf.size(time_step.step_type))
        observation = self._inputs(time_step)
        outputs = self._step(is_first=time_step.is_first(), state=policy_state, **observation)
        return PolicyStep(outputs.pop("action"), outputs.pop("state"), outputs)

    def _inputs(self, time_step: TimeStep) -> dict[str, tf.Tensor]:
        given = time_step.observation
        own = given["observation"] if self._mask_is_beside else given
        inputs = {}
        for name, leaf in leaves(self._observation_space).items():
            value, dtype = pick(own, plain_path(leaf)), self._types[name]
            if dtype == tf.float64 and value.dtype == tf.float32:
                raise UsageError(
                    f"The policy reads {name} in float64, since float32 does not resolve it. Make "
                    "the environment with to_py_environment(..., keep_float64=True)."
                )
            inputs[name] = tf.cast(value, dtype)
        if self._mask_name == ACTION_MASK:
            parts = map(flatten_rows, tf.nest.flatten(given[ACTION_MASK]))
            inputs[ACTION_MASK] = tf.concat(list(parts), 1) != 0
        if name := self._mask_name or "":
            # Drivers also ask for an action on an episode's last step, whose mask may be empty.
            inputs[name] = select(time_step.is_last(), tf.ones_like(inputs[name]), inputs[name])
        return inputs

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        step = self._action(time_step, policy_state)
        return step._replace(action=tfp.distributions.Deterministic(step.action))


def to_tf_policy(source: Any) -> HierarchyPolicy:
    """Makes a TFPolicy of a hierarchy.

    Args:
        source: A built graph manager or its `policy`, whose variables the result shares; or a
            run folder, policy folder or version folder, whose latest export it loads.
    """
    if isinstance(source, str | Path):
        export = load_policy(source)
        _refuse_if_unbridged(export.description["inputs"], export.description["outputs"])
        step = load_step(export.path)
        return HierarchyPolicy(
            step, export.observation_space, export.action_space, export.mask_name
        )
    live = getattr(source, "policy", source)
    if not isinstance(live, Policy):
        raise UsageError(
            "to_tf_policy takes the folder of a run or an export, or a graph manager after "
            f"create_graph, not {source!r}."
        )
    step = trace_step(live)
    _refuse_if_unbridged(live.observation_spec, step.structured_outputs)
    return HierarchyPolicy(step, live.observation_space, live.action_space, live.mask_name)


def _refuse_if_unbridged(inputs: Any, outputs: Any) -> None:
    if "events" in inputs or "skill" in outputs or "action" not in outputs:
        raise UsageError(
            "A TFPolicy cannot have controllers, events, or Dict or Tuple actions. Use load_policy."
        )
