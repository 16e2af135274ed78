"""Features together with what came before them, for an agent with recurrence.

The agent passes them to its networks like any features, and gets one output row for each.
A state is a dict: each network's cell by name, and the previous action under `LAST_ACTION`.
"""

from typing import NamedTuple

import tensorflow as tf

from tf_hrl.core.tensors import Nest
from tf_hrl.core.transitions import Features

LAST_ACTION = "last_action"


class Encoded(NamedTuple):
    """When acting: the cells have already taken their step."""

    outputs: dict[str, tf.Tensor]  # of each network's encoder


class Sequences(NamedTuple):
    """The features are the last steps of `B` sequences of `T` steps, time-major."""

    state: dict[str, tf.Tensor]  # [T * B, n], as stored before each step
    fresh: tf.Tensor  # [T, B]: the step does not follow from the one before it
    burn_in: Nest = ()  # the features of the steps before them, if any


class Successors(NamedTuple):
    """Each row of the features was observed just after one step of these sequences."""

    state: dict[str, tf.Tensor]
    fresh: tf.Tensor
    observation: Features  # [T * B]
    action: tf.Tensor  # [T * B], as it was taken
    step: tf.Tensor  # for each row, an index into those


class RecurrentFeatures(NamedTuple):
    """`Features` with their context."""

    present: Features
    context: Encoded | Sequences | Successors

    @property
    def vector(self) -> tf.Tensor:
        """As in `Features`."""
        return self.present.vector

    @property
    def images(self) -> tuple[tf.Tensor, ...]:
        """As in `Features`."""
        return self.present.images

    @property
    def mask(self) -> tf.Tensor | None:
        """As in `Features`."""
        return self.present.mask
