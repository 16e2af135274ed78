"""Acts with levels that are still in memory, as their export would."""

import tensorflow as tf

from tf_hrl.hierarchy import Policy
from tf_hrl.serving.export import describe_step, trace_step
from tf_hrl.serving.loader import Arrays, LoadedPolicy
from tf_hrl.serving.model import explaining_checks


class LivePolicy(LoadedPolicy):
    """What `load_policy` gives, without a folder. It reads the levels' weights at each action."""

    def __init__(self, policy: Policy) -> None:
        self._traced = trace_step(policy)
        self._variables, self._captures = self._traced.variables, self._traced.captured_inputs
        description = describe_step(policy, self._traced)
        super().__init__(description, self._run, policy.controllers, policy.events)

    def keep_weights(self, keep: bool) -> None:
        """Goes on with a copy of the levels' present weights, or else with the levels' own."""
        self._copies = {id(x.handle): tf.Variable(x) for x in self._variables if keep}
        self._traced.set_external_captures(
            [self._copies[id(x)].handle if id(x) in self._copies else x for x in self._captures]
        )

    def _run(self, arrays: Arrays) -> Arrays:
        with explaining_checks():
            outputs = self._traced(**{name: tf.constant(x) for name, x in arrays.items()})
        return {name: x.numpy() for name, x in outputs.items()}
