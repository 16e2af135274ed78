"""One level's experience, in the order in which each environment produced it."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.resources import check_fits
from tf_hrl.core.tensors import Nest, Observation, Packer, as_count, select
from tf_hrl.core.variables import Stateful, counter
from tf_hrl.memory.stores import FrameStore, Length, Ring, SegmentStore


class Experience(NamedTuple):
    """A batch of one level's actions, as memory holds them: goals in the environment's units."""

    observation: Observation
    action: tf.Tensor  # the agent's own, before the output filter
    reward: tf.Tensor  # the environment's, summed over the action; discounted if turns vary
    next_observation: Observation
    terminal: tf.Tensor
    starts_run: tf.Tensor  # false if the row's previous entry led straight to this one
    target: tf.Tensor  # the level's own goal, absolute
    achieved: tf.Tensor  # the observation, in the level's own goal space
    next_achieved: tf.Tensor
    annotations: Nest = ()  # from the agent's `annotate`
    below: Nest = ()  # how the level below fared, if this level has relabellers
    goal_terms: Nest = ()  # of the action's steps, if this level relabels the environment's goal
    agent_state: Nest = ()  # what the agent's `step` was given, if it has a `state_spec`
    steps: Nest = ()  # the environment steps that a manager's action took; 0 stands for a full turn
    failed: Nest = ()  # a reset condition ended the episode for a failure, if any can
    above: Nest = ()  # the manager's situation after the action, if the agent needs its values
    notes: Nest = ()  # by the name of each learner that writes `note`, what that gave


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
        length: Length,
        image_depths: Mapping[str, int] | None = None,
        on_policy: bool = False,
        track_runs: bool = False,
        segment_depths: Mapping[str, int] | None = None,
        refresh: Callable[[Experience], Experience] | None = None,
        allocates: bool = True,
        runs: Length = None,
    ) -> None:
        """The depths say how many frames each image stacks: at this level, and at the one below.

        `refresh` is applied to all that is read. Unless it `allocates`, it only knows its size.
        `runs` is the most that a row can hold, if that is less than its `length`.
        """
        self._refresh = refresh
        self.images = {
            name: FrameStore(rows, length, specs.observation[name].shape, depth, on_policy)
            for name, depth in (image_depths or {}).items()
        }
        self.segments = {
            name: SegmentStore(rows, length, *layout)
            for name, layout in _segment_images(specs, segment_depths).items()
        }
        self._packer = Packer(_without_images(specs, self.images, self.segments))
        self.ring = Ring(rows, length, self._packer.width, columns=self._packer.columns)
        self.forgotten = counter(rows) if on_policy else None
        self.run_of = Ring(rows, length, 1, tf.int64) if track_runs else None
        runs = length if runs is None else runs
        self.run_ends = Ring(rows, runs, 1, tf.int64) if track_runs else None
        self._rows = tf.range(rows, dtype=tf.int64)
        if allocates:
            check_replay_fits(self.size_in_bytes)
            for ring in self.rings():
                ring.allocate()

    @property
    def size_in_bytes(self) -> int:
        """What its buffers take, full or not."""
        return sum(ring.size_in_bytes for ring in self.rings())

    def add(self, experience: Experience, mask: tf.Tensor) -> None:
        """Stores the rows in `mask`."""
        self._append(experience, experience.starts_run, mask)

    def _append(self, experience: Experience, starts_run: tf.Tensor, mask: tf.Tensor) -> None:
        for name, store in self.images.items():
            store.append(experience.observation[name], experience.next_observation[name], mask)
        for name, segment in self.segments.items():
            segment.append(experience.below.segment.observation[name], mask)
        vectors = _without_images(experience, self.images, self.segments)
        self.ring.append(self._packer.pack(vectors), mask)
        if self.run_of is not None and self.run_ends is not None:
            run = self.run_ends.count.assign_add(as_count(mask & starts_run)) - 1
            self.run_of.append(run[:, None], mask)
            self.run_ends.write(self._rows, tf.maximum(run, 0), self.ring.count[:, None] - 1)

    def counts(self) -> tf.Tensor:
        """How many actions each row has ever been given."""
        return self.ring.count.read_value()

    def sizes(self) -> tf.Tensor:
        """How many actions each row holds."""
        return self.ring.count - self._oldest()

    def sample(self, rng: Rng, count: int) -> Position:
        """`count` positions, uniform over everything held."""
        return _uniform(self, rng, count)

    def read(self, position: Position) -> Experience:
        """The experience at `position`."""
        experience = self._packer.unpack(self.ring.read(*position))
        for name, store in self.images.items():
            experience.observation[name], experience.next_observation[name] = store.read(*position)
        for name, segment in self.segments.items():
            experience.below.segment.observation[name] = segment.read(*position)
        return self._refresh(experience) if self._refresh else experience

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
        image_rings += [segment.frames for segment in self.segments.values()]
        return [ring for ring in (self.ring, self.run_of, self.run_ends, *image_rings) if ring]

    def _oldest(self) -> tf.Tensor:
        floor = 0 if self.forgotten is None else self.forgotten
        oldest = tf.maximum(self.ring.count - self.ring.length, floor)
        for store in self.images.values():
            oldest = tf.maximum(oldest, store.oldest())
        return oldest


def _uniform(memory: "Replay", rng: Rng, count: int) -> Position:
    totals = tf.cumsum(memory.sizes())
    draw = rng.integers([count], totals[-1])
    row = tf.reduce_sum(as_count(draw[:, None] >= totals[:-1]), axis=1)
    return Position(row, draw + tf.gather(memory.counts() - totals, row))


def check_replay_fits(size: int) -> None:
    """Refuses `size` bytes of replay if they are more than the memory that is available."""
    check_fits(
        size,
        "The replay",
        "Lower AgentParameters.memory_size (for an on-policy agent, its rollout_steps or "
        "EnvironmentParameters.num_envs), or shrink images with the Resize and Greyscale filters.",
    )


def _segment_images(
    specs: Experience, depths: Mapping[str, int] | None
) -> dict[str, tuple[tf.TensorShape, int]]:
    """The shape and the depth of each image in the segment, if a segment is stored."""
    segment = getattr(specs.below, "segment", ())
    return {
        name: (row.shape, (depths or {}).get(name, 1))
        for name, row in (segment.observation if segment else {}).items()
        if row.dtype == tf.uint8
    }


def _without_images(
    experience: Experience, images: Collection[str], segment_images: Collection[str]
) -> Experience:
    def without(names: Collection[str], view: Observation) -> Observation:
        return {name: x for name, x in view.items() if name not in names}

    below = experience.below
    if segment_images:
        vectors = without(segment_images, below.segment.observation)
        below = below._replace(segment=below.segment._replace(observation=vectors))
    return experience._replace(
        observation=without(images, experience.observation),
        next_observation=without(images, experience.next_observation),
        below=below,
    )


class MixedMemory:
    """The rows of `recorded`, and then those of `own`. A `share` of each sample is recorded.

    With a `share` of None, a sample is uniform over both.

    It is not `Stateful`: what was recorded is made again from the dataset, and never saved.
    """

    def __init__(self, own: "Replay", recorded: Memory, share: float | None) -> None:
        self.recorded, self._share, self._rows = recorded, share, recorded.ring.rows
        self._memories = [recorded] if share == 1 else [recorded, own]

    @property
    def size_in_bytes(self) -> int:
        """As for `Memory`, like the methods."""
        return sum(memory.size_in_bytes for memory in self._memories)

    def counts(self) -> tf.Tensor:
        return tf.concat([memory.counts() for memory in self._memories], axis=0)

    def sizes(self) -> tf.Tensor:
        return tf.concat([memory.sizes() for memory in self._memories], axis=0)

    def is_recorded(self, count: int) -> np.ndarray:
        """Which of a sample's `count` positions are recorded ones."""
        return np.arange(count) < max(round((self._share or 0) * count), 1)

    def sample(self, rng: Rng, count: int) -> Position:
        if self._share == 1:
            return self.recorded.sample(rng, count)
        if self._share is None:
            return _uniform(self, rng, count)
        recorded = int(self.is_recorded(count).sum())
        first, own = (
            self.recorded.sample(rng, recorded),
            self._memories[1].sample(rng, count - recorded),
        )
        rows = tf.concat([first.row, own.row + self._rows], axis=0)
        return Position(rows, tf.concat([first.number, own.number], axis=0))

    def read(self, position: Position) -> Experience:
        return self._from_either("read", position)

    def run_end(self, position: Position) -> tf.Tensor:
        return self._from_either("run_end", position)

    def _from_either(self, method: str, position: Position) -> Nest:
        if self._share == 1:
            return getattr(self.recorded, method)(position)
        row, number = position
        rows = tf.minimum(row, self._rows - 1), tf.maximum(row - self._rows, 0)
        both = (
            getattr(x, method)(Position(r, number))
            for x, r in zip(self._memories, rows, strict=True)
        )
        return select(row < self._rows, *both)


Replay = Memory | MixedMemory
