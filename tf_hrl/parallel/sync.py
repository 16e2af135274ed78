"""What processes synchronise: counters, updates, parameters, statistics, experience."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import Packer, as_count, compiled, repeat, spec
from tf_hrl.core.variables import Stateful, counter, named_variables
from tf_hrl.filters.observation import ObservationNormalization
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.memory.memory import Experience
from tf_hrl.networks.adam import Adam
from tf_hrl.parallel.workers import Workers
from tf_hrl.tf_util import GetFlat, SetFromFlat, copy
from tf_hrl.training.learners import LearnerTrainer
from tf_hrl.training.trainer import Trainer


class Reduction(Stateful):
    """One part of an all-reduce. Each process makes an `offer`, and `accept`s the sum of all."""

    def offer(self) -> list[tf.Tensor]:
        """This worker's terms."""
        raise NotImplementedError

    def accept(self, *totals: tf.Tensor) -> None:
        """Takes in the sums, which are float64."""
        raise NotImplementedError


def synchronize(workers: Workers, pools: list[Reduction], flags: tf.Tensor) -> tf.Tensor:
    """Settles every pool with one all-reduce. Returns which of the `flags` any worker has set."""
    offers = [[flags], *(pool.offer() for pool in pools)]
    parts = [_wide(x) for x in tf.nest.flatten(offers)]
    vector = workers.total(tf.concat([tf.reshape(x, [-1]) for x in parts], axis=0))
    pieces = tf.split(vector, [x.shape.num_elements() for x in parts])
    shaped = [tf.reshape(piece, x.shape) for piece, x in zip(pieces, parts, strict=True)]
    (raised,), *totals = tf.nest.pack_sequence_as(offers, shaped)
    for pool, own in zip(pools, totals, strict=True):
        pool.accept(*own)
    return raised > 0


class Counts(Reduction):
    """Keeps the sum of a counter over the workers."""

    def __init__(self, own: tf.Variable) -> None:
        self._read = own.read_value
        self.total = tf.Variable(own, trainable=False)

    def offer(self) -> list[tf.Tensor]:
        return [self._read()]

    def accept(self, *totals: tf.Tensor) -> None:
        self.total.assign(as_count(totals[0]))


class Average(Reduction):
    """Replaces float32 variables by their mean."""

    def __init__(self, variables: list[tf.Variable], workers: int) -> None:
        self._get, self._set, self._workers = GetFlat(variables), SetFromFlat(variables), workers

    def offer(self) -> list[tf.Tensor]:
        return [self._get()]

    def accept(self, *totals: tf.Tensor) -> None:
        self._set(tf.cast(totals[0] / self._workers, tf.float32))


class Moments(Reduction):
    """Gives a normaliser the statistics of every worker's samples, each counted once."""

    def __init__(self, normalizer: ObservationNormalization) -> None:
        self._own = lambda: [
            x.value for x in (normalizer.count, normalizer.mean, normalizer.variance)
        ]
        self.agreed = [tf.Variable(x, trainable=False) for x in self._own()]

    def agree_on_own(self) -> None:
        """For when every worker has just been given the same statistics."""
        copy(self._own(), self.agreed)

    def offer(self) -> list[tf.Tensor]:
        """The count, sum and sum of squares of what is new, measured from the agreed mean."""
        count, mean, variance = map(_wide, self._own())
        old_count, old_mean, old_variance = map(_wide, self.agreed)
        shift = mean - old_mean
        squares = count * (variance + shift**2) - old_count * old_variance
        return [count - old_count, count * shift, squares]

    def accept(self, *totals: tf.Tensor) -> None:
        (added, summed, squares), (old_count, old_mean, old) = totals, map(_wide, self.agreed)
        count = old_count + added
        shift = tf.math.divide_no_nan(summed, count)
        variance = tf.where(count > 0, (old_count * old + squares) / count - shift**2, old)
        values = (count, old_mean + shift, tf.maximum(variance, 0))
        for own, agreed, value in zip(self._own(), self.agreed, values, strict=True):
            own.assign(agreed.assign(tf.cast(value, own.dtype)))


class SharedUpdates(Reduction):
    """Takes a level's updates on all workers together, each on the mean of their gradients.

    Workers store different numbers of a level's actions, so they take the mean of what they are
    owed. All wait while any has nothing to learn from.
    """

    def __init__(self, trainer: Trainer, seed: int, workers: Workers) -> None:
        self.trainer, self._seed, self._workers = trainer, seed, workers
        optimizers = list(_find(trainer.level.agent, Adam, set()))
        if not optimizers:
            raise UsageError(
                f"{trainer.level.name}: {type(trainer.level.agent).__name__} does not learn "
                "through a Network, so its gradients cannot be averaged over workers. Set "
                "TaskParameters.average_every to average its parameters instead."
            )
        for optimizer in optimizers:
            optimizer.pool_gradient = workers.mean

    def offer(self) -> list[tf.Tensor]:
        trainer = self.trainer
        due = trainer.has_full_rollout() if trainer.on_policy else trainer.credit.read_value()
        return [due, tf.reduce_all(trainer.memory.sizes() == 0)]

    def accept(self, *totals: tf.Tensor) -> None:
        trainer, workers, seed = self.trainer, self._workers, tf.constant(self._seed, tf.int64)
        due, can_learn = as_count(totals[0]), totals[1] == 0
        if trainer.on_policy:
            trainer.train(seed, (due > 0) & can_learn)
            return
        share = as_count(can_learn) * (due // workers.count)
        trainer.credit.assign(share)
        trainer.train(seed)
        if workers.is_chief:  # keeps what did not divide evenly, or has to wait
            trainer.credit.assign_add(due - share * workers.count)


class SharedExperience(Reduction):
    """Holds a level's actions until the next synchronisation, when its learners observe all.

    Every worker takes them in the same order, so whatever `observe` builds is the same on all.
    """

    def __init__(self, learners: LearnerTrainer, steps: int, workers: Workers, eager: bool) -> None:
        self._workers, self._observe = workers, learners.observe
        self._packer = Packer((learners.specs, spec(dtype=tf.bool)))
        shape = [steps, learners.level.real_environment.rows, self._packer.width]
        self.waiting, self.count = tf.Variable(tf.zeros(shape), trainable=False), counter()
        self._observe_all = compiled(self._observe_each, eager)
        learners.hand_over = self._hold

    def offer(self) -> list[tf.Tensor]:
        places = range(self._workers.count)
        nothing = tf.zeros_like(self.waiting)
        return [tf.stack([self.waiting if x == self._workers.index else nothing for x in places])]

    def accept(self, *totals: tf.Tensor) -> None:
        self._observe_all(tf.reshape(tf.cast(totals[0], tf.float32), [-1, *self.waiting.shape[1:]]))
        self.waiting.assign(tf.zeros_like(self.waiting))
        self.count.assign(0)

    def _hold(self, experience: Experience, mask: tf.Tensor) -> None:
        packed = self._packer.pack((experience, mask))
        self.waiting.scatter_nd_update(tf.reshape(self.count, [1, 1]), packed[None])
        self.count.assign_add(1)

    def _observe_each(self, steps: tf.Tensor) -> None:
        repeat(steps.shape[0], lambda i: self._observe(*self._packer.unpack(tf.gather(steps, i))))


def statistics_pools(level: LevelManager, workers: int) -> list[Reduction]:
    """Pools for a level's filters. Statistics of an unknown kind are averaged."""
    pools: list[Reduction] = []
    for fitted in (x for each in (*level.input.late.values(), level.input.rewards) for x in each):
        if isinstance(fitted, ObservationNormalization):
            pools.append(Moments(fitted))
        elif variables := parameters_of(fitted):
            pools.append(Average(variables, workers))
    return pools


def parameters_of(owner: object) -> list[tf.Variable]:
    """The float32 variables that `owner` holds."""
    return [x for x in named_variables(owner).values() if x.dtype == tf.float32]


def check_equal(workers: Workers, variables: Mapping[str, tf.Variable]) -> None:
    """Refuses to go on unless every worker holds the chief's bits."""
    sums = workers.gather({name: zlib.crc32(x.numpy().tobytes()) for name, x in variables.items()})
    for index, other in enumerate(sums):
        if different := [name for name in other if other[name] != sums[0][name]]:
            raise UsageError(
                f"Worker {index} and the chief no longer hold the same {different[0]}. Use one "
                "kind of processor and one thread count for all, and change weights only through "
                "a Network; or set TaskParameters.average_every."
            )


def _find(node: Any, kind: type, seen: set[int]) -> Iterator[Any]:
    if isinstance(node, kind):
        yield node
    elif isinstance(node, Stateful | Mapping | list | tuple) and id(node) not in seen:
        seen.add(id(node))
        holder = vars(node) if isinstance(node, Stateful) else node
        for child in holder.values() if isinstance(holder, Mapping) else holder:
            yield from _find(child, kind, seen)


def _wide(x: Any) -> tf.Tensor:
    return tf.cast(tf.convert_to_tensor(x), tf.float64)
