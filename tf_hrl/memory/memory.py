"""One level's experience, in the order in which each environment produced it."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest, Observation, Packer, as_count
from tf_hrl.core.variables import Stateful, counter
from tf_hrl.memory.frames import FrameStore
from tf_hrl.memory.ring import Ring


class Experience(NamedTuple):
    """A batch of one level's actions, as memory holds them: goals in the environment's units."""

    observation: Observation
    action: tf.Tensor  # the agent's own, before the output filter
    reward: tf.Tensor  # the environment's, summed over the action
    next_observation: Observation
    terminal: tf.Tensor
    starts_run: tf.Tensor  # false if the row's previous entry led straight to this one
    target: tf.Tensor  # the level's own goal, absolute
    achieved: tf.Tensor  # the observation, in the level's own goal space
    next_achieved: tf.Tensor
    annotations: Nest = ()  # from the agent's `annotate`
    below: Nest = ()  # how the level below fared, if this level has relabellers
    goal_terms: Nest = ()  # of the action's steps, if this level relabels the environment's goal


class Position(NamedTuple):
    """Where a batch lies in memory."""

    row: tf.Tensor
    number: tf.Tensor


class Memory(Stateful):
    """Holds the last `length` actions of each of `rows` environments.

    Off-policy levels `sample` it. On-policy levels read its `rollout` and then `forget` it.
    """

    def __init__(
        self,
        specs: Experience,
        rows: int,
        length: int,
        image_depths: Mapping[str, int] | None = None,
        on_policy: bool = False,
        track_runs: bool = False,
    ) -> None:
        self.images = {
            name: FrameStore(rows, length, specs.observation[name].shape, depth, on_policy)
            for name, depth in (image_depths or {}).items()
        }
        self._packer = Packer(self._without_images(specs))
        self.ring = Ring(rows, length, self._packer.width)
        self.forgotten = counter(rows) if on_policy else None
        self.run_of = Ring(rows, length, 1, tf.int64) if track_runs else None
        self.run_ends = Ring(rows, length, 1, tf.int64) if track_runs else None
        self._rows = tf.range(rows, dtype=tf.int64)

    def add(self, experience: Experience, mask: tf.Tensor) -> None:
        """Stores the rows in `mask`."""
        for name, store in self.images.items():
            store.append(experience.observation[name], experience.next_observation[name], mask)
        self.ring.append(self._packer.pack(self._without_images(experience)), mask)
        if self.run_of is not None and self.run_ends is not None:
            run = self.run_ends.count.assign_add(as_count(mask & experience.starts_run)) - 1
            self.run_of.append(run[:, None], mask)
            self.run_ends.write(self._rows, tf.maximum(run, 0), self.ring.count[:, None] - 1)

    def sizes(self) -> tf.Tensor:
        """How many actions each row holds."""
        return self.ring.count - self._oldest()

    def sample(self, rng: Rng, count: int) -> Position:
        """`count` positions, uniform over everything held."""
        totals = tf.cumsum(self.sizes())
        draw = rng.integers([count], totals[-1])
        row = tf.reduce_sum(as_count(draw[:, None] >= totals[:-1]), axis=1)
        return Position(row, draw + tf.gather(self.ring.count - totals, row))

    def read(self, position: Position) -> Experience:
        """The experience at `position`."""
        experience = self._packer.unpack(self.ring.read(*position))
        for name, store in self.images.items():
            experience.observation[name], experience.next_observation[name] = store.read(*position)
        return experience

    def run_end(self, position: Position) -> tf.Tensor:
        """The number of the last action so far of the run that each position lies in."""
        if self.run_of is None or self.run_ends is None:
            raise UsageError("A relabeller that uses run_end must set changes_goals = True.")
        return self.run_ends.read(position.row, self.run_of.read(*position)[:, 0])[:, 0]

    def rollout(self) -> tuple[Experience, tf.Tensor]:
        """All [length * rows] slots, oldest first, and the [length, rows] mask of those in use."""
        number = self._oldest() + tf.range(self.ring.length, dtype=tf.int64)[:, None]
        position = Position(tf.tile(self._rows, [self.ring.length]), tf.reshape(number, [-1]))
        return self.read(position), number < self.ring.count

    def forget(self, when: tf.Tensor) -> None:
        """Empties an on-policy memory if `when` is true."""
        assert self.forgotten is not None, "needs on_policy"
        self.forgotten.assign(tf.where(when, self.ring.count, self.forgotten))

    def rings(self) -> list[Ring]:
        """Every buffer, so that a checkpoint can leave out their unused ends."""
        image_rings = [ring for s in self.images.values() for ring in (s.frames, s.owners, s.ends)]
        return [ring for ring in (self.ring, self.run_of, self.run_ends, *image_rings) if ring]

    def _oldest(self) -> tf.Tensor:
        floor = 0 if self.forgotten is None else self.forgotten
        oldest = tf.maximum(self.ring.count - self.ring.length, floor)
        for store in self.images.values():
            oldest = tf.maximum(oldest, store.oldest())
        return oldest

    def _without_images(self, experience: Experience) -> Experience:
        def vectors(view: Observation) -> Observation:
            return {name: x for name, x in view.items() if name not in self.images}

        return experience._replace(
            observation=vectors(experience.observation),
            next_observation=vectors(experience.next_observation),
        )
