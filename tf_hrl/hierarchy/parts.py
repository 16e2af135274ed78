"""What goal spaces and relabellers share: each level has its own copy, which is saved with it."""

import copy
from functools import partial
from typing import Any, Self

import keras

from tf_hrl.core.variables import Stateful, named_variables


class LevelPart(Stateful):
    """One instance in a config may serve several levels and graphs, so each takes `own_copy`."""

    _construct: Any

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        part = super().__new__(cls)
        part._construct = partial(cls, *args, **kwargs)
        return part

    def own_copy(self) -> Self:
        """A copy with new variables and layers, but for those passed to the constructor."""
        own = copy.copy(self)
        if stateful := [name for name, value in vars(self).items() if _holds_state(value)]:
            fresh = vars(self._construct())
            vars(own).update({name: fresh[name] for name in stateful if name in fresh})
        return own


def _holds_state(value: object) -> bool:
    return isinstance(value, keras.Layer) or bool(named_variables(value))  # a layer may be unbuilt
