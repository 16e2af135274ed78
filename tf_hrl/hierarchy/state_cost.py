"""A quadratic cost on part of the observation, as in optimal control."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tf_hrl.core.checks import check_range, check_vector
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import find_leaf
from tf_hrl.core.tensors import as_float
from tf_hrl.filters.observation import check_indices
from tf_hrl.filters.pipelines import InputPipeline
from tf_hrl.hierarchy.learner import Learner
from tf_hrl.memory.windows import Window

if TYPE_CHECKING:
    from tf_hrl.hierarchy.level import LevelManager


class StateCost(Learner):
    """Charges each action `weight` times the squares of some elements of the observation after it.

    It tells a worker what its goals leave out, such as to stay level or to move gently.

    Args:
        indices: The elements that should stay near 0, before any filter.
        weight: One number, or one for each element. The cost is added before the reward filters.
        key: The entry of a nested observation ('a/b' when deeper). By default the main entry.
    """

    def __init__(
        self, indices: Sequence[int], weight: float | Sequence[float] = 1.0, key: str | None = None
    ) -> None:
        if len(indices) == 0:
            raise UsageError("StateCost.indices is empty. List the elements to charge for.")
        self.indices, self.key = indices, key
        self.weight = check_vector("StateCost.weight", weight, len(indices))
        check_range("StateCost.weight", float(self.weight.min()))

    def build(self, level: "LevelManager") -> None:
        super().build(level)
        env = level.real_environment
        self._entry = find_leaf(env.observation_space, self.key, "StateCost.key")
        unfiltered = InputPipeline(env.observation_space, [], env.leaves.keys() - {self._entry})
        self._held = level.input.hold_for(unfiltered, "state_cost")
        size = unfiltered.view_spec[self._entry].shape.num_elements()
        check_indices("StateCost.indices", self.indices, size)
        self._elements = np.array(self.indices) % size

    def rescore(self, window: Window) -> Window:
        experience = window.experience
        entry = self._held(experience.next_observation)[self._entry]
        state = as_float(tf.reshape(entry, [*experience.reward.shape, -1]))
        cost = tf.reduce_sum(self.weight * tf.square(tf.gather(state, self._elements, axis=2)), 2)
        return window._replace(experience=experience._replace(reward=experience.reward - cost))
