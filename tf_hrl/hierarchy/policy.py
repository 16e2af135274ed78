"""A whole hierarchy as one deterministic function of explicit state."""

from functools import cached_property

import tensorflow as tf

from tf_hrl.core.tensors import Observation, Packer, clear, compiled
from tf_hrl.hierarchy.stepping import Stack


class Policy:
    """What the export and the tf-agents policy run. It reads the levels' live variables."""

    def __init__(self, stack: Stack) -> None:
        self._stack, self._packer = stack, Packer(stack.state_spec)
        self.observation_space, self._origins = stack.env.uncentred_space, stack.env.origins
        self.observation_spec = {  # of each input of `step`
            name: tf.TensorSpec(row.shape, tf.float64) if name in self._origins else row
            for name, row in stack.env.observation_spec.items()
        }
        self.environment = stack.env.reading_settings()
        self.mask_name = stack.env.mask_name  # the input that holds the action mask, if any
        self.action_space = stack.env.action_space
        self.state_size = self._packer.width
        # Whether an action depends on earlier steps, so that a caller has to say `is_first`.
        self.has_state = len(stack.levels) > 1 or Packer(stack.levels[0].carry_spec).width > 0
        self.notes = [
            f"{hook} is Python, so it is not part of the export. Whoever calls the model has to "
            "do what it does to observations and actions."
            for hook in stack.env.python_hooks
        ] + stack.env.export_notes

    def step(
        self, observation: Observation, is_first: tf.Tensor, state: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """The `action`, the next `state`, and `directive_1`, ... for each row.

        `observation` has one entry per exported input. `state` is [B, state_size], zeros at first.
        """
        centred = {n: tf.cast(observation[n] - x, tf.float32) for n, x in self._origins.items()}
        observation = dict(observation) | centred
        states = self._packer.unpack(clear(is_first, state))
        states, _ = self._stack.advance(states, observation, tf.zeros_like(is_first))
        states, decisions = self._stack.decide(states, observation)
        outputs = {"action": decisions[-1].choice.output, "state": self._packer.pack(states)}
        for index, level in enumerate(self._stack.levels[1:], start=1):
            outputs[f"directive_{index}"] = level.in_action_space.describe(states[index].target)
        return outputs

    @cached_property
    def variables(self) -> list[tf.Variable]:
        """The variables that `step` reads; no critics, targets or optimisers."""
        observation = {
            name: tf.TensorSpec([None, *row.shape], row.dtype)
            for name, row in self.observation_spec.items()
        }
        traced = compiled(self.step, xla=False).get_concrete_function(
            observation, tf.TensorSpec([None], tf.bool), tf.TensorSpec([None, self.state_size])
        )
        return list(traced.variables)
