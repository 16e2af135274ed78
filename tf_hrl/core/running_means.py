"""Running means of named metrics, kept inside the graph."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError

_SLOTS = 96


class RunningMeans:
    """Sums and counts in one variable. A name takes its slot when it is first added."""

    def __init__(self) -> None:
        self._slots: dict[str, int] = {}
        self._totals = tf.Variable(tf.zeros([_SLOTS, 2], tf.float64), trainable=False)

    def add(self, figures: Mapping[str, tuple[tf.Tensor, tf.Tensor]]) -> None:
        """Adds `name: (values, mask)`, counting the values where the mask is true.

        All tensors have one shape, so that a single reduction serves them all.
        """
        if not figures:
            return
        values = tf.stack([tf.cast(value, tf.float32) for value, _ in figures.values()])
        masks = tf.stack([mask for _, mask in figures.values()])
        pairs = tf.stack([tf.where(masks, values, 0.0), tf.cast(masks, tf.float32)], axis=1)
        sums = tf.reduce_sum(tf.reshape(pairs, [len(figures), 2, -1]), axis=2)
        source = np.full(_SLOTS, len(figures))
        source[[self._slot(name) for name in figures]] = range(len(figures))
        spread = tf.gather(tf.pad(sums, [[0, 1], [0, 0]]), source)
        self._totals.assign_add(tf.cast(spread, tf.float64), read_value=False)

    def is_finite(self) -> tf.Tensor:
        """Whether nothing added since the last reset was NaN or infinite."""
        return tf.math.is_finite(tf.reduce_sum(self._totals))

    def total(self, name: str) -> tf.Tensor:
        """One metric's [sum, count], inside a graph."""
        return self._totals[self._slot(name)]

    def totals(self) -> dict[str, np.ndarray]:
        """[sum, count] by name. `reset` keeps the order, so a resumed run traces alike."""
        totals = self._totals.numpy()
        return {name: totals[slot] for name, slot in self._slots.items()}

    def means(self) -> dict[str, float]:
        """The mean of each metric that has been counted at least once."""
        return {name: float(total / n) for name, (total, n) in sorted(self.totals().items()) if n}

    def reset(self, totals: Mapping[str, np.ndarray] | None = None) -> None:
        """Starts again from nothing, or from earlier `totals`."""
        values = np.zeros([_SLOTS, 2])
        for name, total in (totals or {}).items():
            values[self._slot(name)] = total
        self._totals.assign(values, read_value=False)

    def _slot(self, name: str) -> int:
        if name not in self._slots and len(self._slots) == _SLOTS:
            raise UsageError(
                f"At most {_SLOTS} metrics can be logged. Return fewer from agents, or name fewer "
                "in EnvironmentParameters.log_info, where each key makes two."
            )
        return self._slots.setdefault(name, len(self._slots))
