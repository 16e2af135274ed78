"""What processes synchronise: parameters, statistics and experience."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.tensors import Packer, compiled, repeat, spec
from tf_hrl.core.variables import counter, named_variables
from tf_hrl.filters import ObservationNormalization, RewardNormalization
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.memory.memory import Experience


class Pool:
    """Each process makes an `offer`, the chief `combine`s them, and each `accept`s the result.

    Attributes:
        memory: What it holds between two synchronisations, which a checkpoint must keep.
    """

    memory: Sequence[tf.Variable] = ()

    def offer(self) -> Any:
        """Returns this process's part, as NumPy arrays."""
        raise NotImplementedError

    def combine(self, offers: Sequence[Any]) -> Any:
        """Returns the result for every process's offer."""
        return np.stack(offers)

    def accept(self, result: Any) -> None:
        """Changes this process's variables."""
        raise NotImplementedError

    def start_from_own(self) -> None:
        """Takes note that every process has just been given the same weights."""


class Average(Pool):
    """Replaces a float32 variable by its mean."""

    def __init__(self, variable: tf.Variable) -> None:
        self._variable = variable

    def offer(self) -> np.ndarray:
        return self._variable.numpy()

    def combine(self, offers: Sequence[np.ndarray]) -> np.ndarray:
        # In float64, so that rounding does not move what no process has changed.
        return np.asarray(np.mean(offers, axis=0, dtype=np.float64), np.float32)

    def accept(self, result: np.ndarray) -> None:
        self._variable.assign(result, read_value=False)


class Moments(Pool):
    """Gives a normaliser the statistics of every process's samples, each counted once."""

    def __init__(self, normalizer: ObservationNormalization) -> None:
        self._normalizer = normalizer
        self._agreed = tf.Variable(self.offer(), trainable=False)
        self.memory = [self._agreed]

    def offer(self) -> np.ndarray:
        return np.stack(self._normalizer.moments())

    def combine(self, offers: Sequence[np.ndarray]) -> np.ndarray:
        """Merges the offers. Each includes the agreed samples, so all but one copy is taken out."""
        counts, means, variances = np.stack([*offers, self._agreed.numpy()], axis=1)
        counts[-1] *= 1 - len(offers)
        count = counts.sum(axis=0)
        shares = counts / np.maximum(count, 1)
        # Measured from the chief's mean, so that a large offset costs no digits.
        mean = means[0] + np.sum(shares * (means - means[0]), axis=0)
        variance = np.sum(shares * (variances + (means - mean) ** 2), axis=0)
        return np.stack([count, mean, np.where(count > 0, np.maximum(variance, 0), variances[0])])

    def accept(self, result: np.ndarray) -> None:
        self._normalizer.set_moments(*tf.unstack(self._agreed.assign(result)))

    def start_from_own(self) -> None:
        self._agreed.assign(self.offer())


class RewardUnits(Pool):
    """Gives every process's rewards one origin and one scale."""

    def __init__(self, normalizer: RewardNormalization, eager: bool) -> None:
        self._summary, self._merge = normalizer.summary, compiled(normalizer.merge, eager)

    def offer(self) -> np.ndarray:
        return self._summary().numpy()

    def accept(self, result: np.ndarray) -> None:
        self._merge(tf.constant(result))


class SharedExperience(Pool):
    """Holds a level's actions until the next synchronisation, when its learners observe them all.

    Every process takes them in the same order, so whatever `observe` builds is the same on all.
    """

    def __init__(
        self,
        observe: Callable[[Experience, tf.Tensor], None],
        specs: Experience,
        steps: int,
        rows: int,
        eager: bool,
    ) -> None:
        self._observe, self._packer = observe, Packer((specs, spec(dtype=tf.bool)))
        self._waiting = tf.Variable(tf.zeros([steps, rows, self._packer.width]), trainable=False)
        self._count = counter()
        self.memory = [self._waiting, self._count]
        self._observe_all = compiled(self._observe_each, eager)

    def hold(self, experience: Experience, mask: tf.Tensor) -> None:
        """Keeps one batched step's experience, of which the rows in `mask` count."""
        packed = self._packer.pack((experience, mask))
        self._waiting.scatter_nd_update(tf.reshape(self._count, [1, 1]), packed[None])
        self._count.assign_add(1)

    def offer(self) -> np.ndarray:
        return self._waiting.numpy()

    def accept(self, result: np.ndarray) -> None:
        self._observe_all(tf.constant(np.concatenate(result)))
        for variable in self.memory:
            variable.assign(tf.zeros_like(variable))

    def _observe_each(self, steps: tf.Tensor) -> None:
        repeat(steps.shape[0], lambda i: self._observe(*self._packer.unpack(tf.gather(steps, i))))


def weight_pools(level: LevelManager, eager: bool) -> dict[str, Pool]:
    """Returns pools, by name, for the level's normalisers and its other float32 variables."""
    pools: dict[str, Pool] = {}
    names = {id(variable): name for name, variable in level.variables().items()}
    filters = [x for each in (*level.input.late.values(), level.input.rewards) for x in each]
    for fitted in (*filters, *vars(level.in_action_space).values()):
        if isinstance(fitted, ObservationNormalization | RewardNormalization):
            name, *_ = [names.pop(id(x)) for x in named_variables(fitted).values()]
            is_reward = isinstance(fitted, RewardNormalization)
            pools[name] = RewardUnits(fitted, eager) if is_reward else Moments(fitted)
    rest = [x for x in level.variables().values() if id(x) in names and x.dtype == tf.float32]
    return pools | {names[id(x)]: Average(x) for x in rest}
