"""Acts with levels that are still in memory, as their export would."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.serving.export import describe_step, trace_step
from tf_hrl.serving.guards import failed_check
from tf_hrl.serving.loader import LoadedPolicy
from tf_hrl.serving.tensors import TensorSpec

if TYPE_CHECKING:
    from tf_hrl.hierarchy import Policy


class LivePolicy(LoadedPolicy):
    """What `load_policy` gives, without a folder. It reads the levels' weights at each action."""

    def __init__(self, policy: "Policy") -> None:
        step = trace_step(policy)
        description = describe_step(policy, step)
        self._take(description, _Step(step, description["inputs"]))


class _Step:
    """A traced step, called as a model's `Signature` is."""

    def __init__(self, traced: Any, inputs: dict[str, Any]) -> None:
        self._traced = traced
        self.inputs = {
            name: TensorSpec(np.dtype(x["dtype"]), tuple(x["shape"])) for name, x in inputs.items()
        }

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            outputs = self._traced(**{name: tf.constant(x) for name, x in arrays.items()})
        except tf.errors.InvalidArgumentError as error:
            if problem := failed_check(error):
                raise UsageError(problem) from None
            raise
        return {name: x.numpy() for name, x in outputs.items()}
