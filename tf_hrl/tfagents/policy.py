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
from tf_hrl.core.spaces import leaves, pick
from tf_hrl.hierarchy import Policy
from tf_hrl.serving import load_policy
from tf_hrl.serving.export import trace_step
from tf_hrl.tfagents.specs import spec_of


class HierarchyPolicy(TFPolicy):
    """Runs the `serving_default` signature. Its info holds `directive_1`, `directive_2`, ...

    The policy state is the signature's `state`: the goals and clocks. Zeros are the start of an
    episode, so a driver that is given no state makes every level choose afresh.
    """

    def __init__(
        self, step: Any, observation_space: gymnasium.Space, action_space: gymnasium.Space
    ) -> None:
        specs = {
            name: tf.TensorSpec(output.shape[1:], output.dtype, name)
            for name, output in step.structured_outputs.items()
        }
        super().__init__(
            time_step_spec(tensor_spec.from_spec(spec_of(observation_space))),
            spec_of(action_space),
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
        observation = {
            name: tf.cast(pick(time_step.observation, leaf.path), leaf.dtype)
            for name, leaf in leaves(self._observation_space).items()
        }
        outputs = self._step(is_first=time_step.is_first(), state=policy_state, **observation)
        return PolicyStep(outputs.pop("action"), outputs.pop("state"), outputs)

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
        model = tf.saved_model.load(str(export.path))
        step = model.signatures["serving_default"]
        return HierarchyPolicy(step, export.observation_space, export.action_space)
    live = getattr(source, "policy", source)
    if not isinstance(live, Policy):
        raise UsageError(
            "to_tf_policy takes the folder of a run or an export, or a graph manager after "
            f"create_graph, not {source!r}."
        )
    return HierarchyPolicy(trace_step(live), live.observation_space, live.action_space)
