"""What an environment keeps between episodes, as its `get_checkpoint` hands it over."""

import json
from typing import Any

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.envs.host.inspection import layers_of
from tf_hrl.envs.wrappers import GymWrapper

_ARRAY = "__ndarray__"


class OwnState:
    """Reads and writes that state of one copy as JSON, for each layer that has the hook.

    Attributes:
        at_reset: The state just before the latest reset, from which the episode can be replayed.
    """

    def __init__(self, wrapper: GymWrapper) -> None:
        self.layers = [x for x in layers_of(wrapper) if hasattr(x, "get_checkpoint")]
        for layer in self.layers:
            if not hasattr(layer, "set_checkpoint"):
                raise UsageError(
                    f"{type(layer).__name__} has get_checkpoint, so it needs "
                    "set_checkpoint(state) too, which takes what get_checkpoint returned."
                )
        self.at_reset = self.read()

    def read(self) -> str:
        """Gives the present state."""
        states = [x.get_checkpoint() for x in self.layers]
        return json.dumps(states, default=_encoded) if states else "[]"

    def write(self, text: str) -> None:
        """Restores what `read` gave."""
        states = json.loads(text, object_hook=_decoded)
        for layer, state in zip(self.layers, states, strict=True):
            layer.set_checkpoint(state)


def _encoded(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        return {_ARRAY: [value.ravel().tolist(), value.dtype.str, value.shape]}
    raise UsageError(
        f"The environment's get_checkpoint gave {value!r:.100}, which a checkpoint cannot hold. "
        "Give numbers, text and NumPy arrays, in lists and in dicts with text keys."
    )


def _decoded(item: dict[str, Any]) -> Any:
    if _ARRAY not in item:
        return item
    values, dtype, shape = item[_ARRAY]
    return np.array(values, dtype).reshape(shape)
