"""A whole hierarchy as one deterministic function of explicit state."""

from functools import cached_property

import tensorflow as tf

from tf_hrl.core.actions import layout_of
from tf_hrl.core.tensors import Observation, Packer, action_parts, as_float, clear, compiled
from tf_hrl.envs.events import EVENT_INPUTS, EVENTS, named_events, remember
from tf_hrl.hierarchy.stepping import Stack, stuck_rows

IS_STUCK = "is_stuck"  # an output of `step` that the export turns into an error


class Policy:
    """What the export and the tf-agents policy run. It reads the levels' live variables."""

    def __init__(self, stack: Stack) -> None:
        self._stack, specs = stack, dict(stack.env.observation_spec)
        self.controllers = stack.env.parameters.controllers
        self.events = named_events(stack.env.parameters.events, "events")
        # A caller says which events hold, and the state has the rest.
        memory = [specs.pop(name) for name in EVENT_INPUTS if self.events]
        specs |= {EVENTS: tf.TensorSpec([len(self.events)], tf.bool)} if self.events else {}
        self._packer = Packer((stack.state_spec, memory))
        self.observation_space, self._origins = stack.env.uncentred_space, stack.env.origins
        self.observation_spec = {  # of each input of `step`
            name: tf.TensorSpec(row.shape, tf.float64) if name in self._origins else row
            for name, row in specs.items()
        }
        names = (level.in_action_space.names() for level in stack.levels[1:])
        self.directive_names = {f"directive_{i}": x for i, x in enumerate(names, start=1) if x}
        self.environment = stack.env.reading_settings()
        self.mask_name = stack.env.mask_name  # the input that holds the action mask, if any
        self.action_space = stack.env.action_space
        self.state_size = self._packer.width
        # Whether an action depends on earlier steps, so that a caller has to say `is_first`.
        self.has_state = (
            len(stack.levels) > 1 or Packer((stack.levels[0].carry_spec, memory)).width > 0
        )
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
        states, memory = self._packer.unpack(clear(is_first, state))
        if memory:
            memory = remember(memory, clear(is_first, as_float(observation[EVENTS])))
            observation |= zip(EVENT_INPUTS, memory, strict=True)
        states, _ = self._stack.advance(states, observation, tf.zeros_like(is_first))
        states, decisions = self._stack.decide(states, observation)
        choice, layout = decisions[-1].choice, layout_of(self.action_space)
        outputs = action_parts(layout, choice.output) if layout else {"action": choice.output}
        outputs["state"] = self._packer.pack((states, memory))
        if self.controllers:
            order = choice.order
            outputs["skill"], outputs["is_new_turn"] = (
                tf.cast(order[:, 0], tf.int64),
                order[:, 1] > 0,
            )
            outputs["arguments"] = order[:, 2:]
        if (is_stuck := stuck_rows(decisions)) is not None:
            outputs[IS_STUCK] = is_stuck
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
