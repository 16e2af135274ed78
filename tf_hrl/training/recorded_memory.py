"""A level's recorded actions, which point into the dataset's observations and do not copy them."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.resources import check_fits
from tf_hrl.core.tensors import Nest, Observation, as_count, batch_size_of, spec, zeros
from tf_hrl.core.variables import HOST
from tf_hrl.datasets.arrays import USE_A_PART
from tf_hrl.datasets.episodes import Episodes
from tf_hrl.datasets.pieces import ALIGNMENT
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.memory.memory import Experience, Memory, Position
from tf_hrl.training.recorder import Recorder

# An index is stored as the bits of a float32, since its value would be exact only to 2**24. Counted
# from these bits on, none is a subnormal number, which a processor may take for 0.
_SMALLEST_NORMAL = 1 << 23

# Gives what a function makes of the observation at a moment of each action.
Find = Callable[[Callable[[Observation], Nest], str], Nest]


def shared(x: np.ndarray) -> tf.Tensor:
    """The array as a tensor on the present device. On the host, they share memory if they can."""
    if not (x.size and x.flags.carray and x.ctypes.data % ALIGNMENT == 0):
        return tf.constant(x)
    return tf.identity(tf.experimental.dlpack.from_dlpack(x.__dlpack__()))


class Observations:
    """The observations of fitted episodes, as tensors."""

    def __init__(self, episodes: Episodes, on_host: bool) -> None:
        arrays = episodes.observations, episodes.goals
        self.size_in_bytes = sum(x.nbytes for x in tf.nest.flatten(arrays))
        with tf.device(HOST) if on_host else nullcontext():
            self._entries, self._goals = tf.nest.map_structure(shared, arrays)

    def at(self, episode: tf.Tensor, index: tf.Tensor) -> Observation:
        """The observation `index` of each row, which lies in that `episode`."""
        goals = {name: tf.gather(x, episode) for name, x in self._goals.items()}
        return {name: tf.gather(x, index) for name, x in self._entries.items()} | goals


class RecordedMemory(Memory):
    """Holds each row's `actions` in at most so many `turns`, and loses none.

    What follows from the observations alone is not stored, but worked out again when it is read.
    Each action's place in the dataset is kept beside its annotations, and its two flags are the
    lowest bits of its episode's number.
    """

    def __init__(
        self, recorder: Recorder, observations: Observations, actions: np.ndarray, turns: np.ndarray
    ) -> None:
        level = self._level = recorder.level
        self._specs = recorder.experience_spec
        self._observations = observations
        self._indices = 3 if level.below else 2  # The bottom's action ends in the next observation.
        lower_input = getattr(level.below, "input", None) if level.relabellers else None
        with tf.device(HOST) if level.parameters.memory_on_host else nullcontext():
            super().__init__(
                self._to_store(self._specs, spec(self._indices)),
                len(actions),
                actions,
                level.image_depths,
                on_policy=True,  # which keeps room for every frame
                track_runs=any(relabeller.changes_goals for relabeller in level.relabellers),
                segment_depths=lower_input and lower_input.image_depths,
                allocates=False,
                runs=turns,
            )
            check_fits(super().size_in_bytes, "The replay of the dataset", USE_A_PART)
            for ring in self.rings():
                ring.allocate()

    @property
    def size_in_bytes(self) -> int:
        """The observations, which all levels share, count at the bottom."""
        return super().size_in_bytes + (
            0 if self._level.below else self._observations.size_in_bytes
        )

    def record(self, experience: Experience, mask: tf.Tensor, place: list[tf.Tensor]) -> None:
        """Stores the rows in `mask`. `place` has each one's episode, start and end."""
        flagged = 4 * place[0] + 2 * as_count(experience.terminal) + as_count(experience.starts_run)
        indices = tf.stack([flagged, *place[1 : self._indices]], axis=1) + _SMALLEST_NORMAL
        bits = tf.bitcast(tf.cast(indices, tf.int32), tf.float32)
        self._append(self._to_store(experience, bits), experience.starts_run, mask)

    def read(self, position: Position) -> Experience:
        stored = super().read(position)
        annotations, bits = stored.annotations
        # A mixed replay also reads slots that were never written, and drops what it finds there.
        place = tf.maximum(tf.cast(tf.bitcast(bits, tf.int32), tf.int64) - _SMALLEST_NORMAL, 0)
        flagged, start = place[:, 0], place[:, 1]
        episode, flags = flagged // 4, {"terminal": flagged % 4 > 1, "starts_run": flagged % 2 > 0}
        end = tf.maximum(place[:, -1], start + 1)

        def find(function: Callable[[Observation], Nest], moment: str) -> Nest:
            if moment != "path":
                index = {"start": start, "last": end - 1, "end": end}[moment]
                return function(self._observations.at(episode, index))
            steps = self._specs.below.segment.achieved.shape[0]
            path = tf.minimum(start[:, None] + tf.range(steps, dtype=tf.int64), end[:, None] - 1)
            found = function(
                self._observations.at(tf.repeat(episode, steps), tf.reshape(path, [-1]))
            )
            return tf.nest.map_structure(lambda x: tf.reshape(x, path.shape + x.shape[1:]), found)

        return self._level.refreshed(
            self._with(stored._replace(annotations=annotations, **flags), find)
        )

    def _to_store(self, experience: Experience, place: Any) -> Experience:
        slim = self._with(experience, lambda *_: {})
        return slim._replace(
            annotations=(experience.annotations, place), terminal=(), starts_run=()
        )

    def _with(self, experience: Experience, find: Find) -> Experience:
        """Replaces each field that follows from the observations."""
        level, below, env = self._level, self._level.below, self._level.real_environment

        def ends(function: Callable[[Observation], Nest], field: str) -> dict[str, Nest]:
            return {field: find(function, "start"), f"next_{field}": find(function, "end")}

        fields = ends(partial(_view, level), "observation") if _has_plain_view(level) else {}
        if not (goals := level.in_action_space).is_learned:
            fields |= ends(level.achieved, "achieved")
            if level.is_top and goals.size and env.parameters.end_goal is None:
                fields["target"] = find(lambda x: goals.task_target(x, env), "last")
        if below and self._specs.below and not below.in_action_space.is_learned:
            segment = experience.below.segment
            if segment and below.below is None:
                segment = segment._replace(achieved=find(below.achieved, "path"))
                if self._specs.below.segment.observation and _has_plain_view(below):
                    segment = segment._replace(observation=find(partial(_view, below), "path"))
            turn = ends(below.achieved, "achieved")
            fields["below"] = experience.below._replace(**turn, segment=segment)
        return experience._replace(**fields)


def _has_plain_view(level: LevelManager) -> bool:
    """Whether its view needs no earlier observation, and no image's filters, which are slow."""
    return level.agent is None or not (
        level.image_depths or tf.nest.flatten(level.input.state_spec)
    )


def _view(level: LevelManager, observation: Observation) -> Observation:
    rows = batch_size_of(observation)
    return level.view(observation, zeros(level.carry_spec, rows), tf.zeros([rows], tf.bool))
