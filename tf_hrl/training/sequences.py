"""Trains an agent with recurrence."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.agents.agent import recurrence_of
from tf_hrl.core.histories import RecurrentFeatures, Sequences, Successors
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.memory.memory import Experience, Position
from tf_hrl.memory.mixed import MixedMemory
from tf_hrl.memory.windows import sequence_steps
from tf_hrl.training.multi_step import MultiStepTrainer


class SequenceTrainer(MultiStepTrainer):
    """Samples consecutive actions, and gives each observation the steps before it as its context.

    A sequence runs on across the ends of turns. Each step of it is relabelled, scored and summed
    as a sample of its own would be.
    """

    def __init__(self, level: LevelManager, specs: Experience, rows: int, eager: bool) -> None:
        super().__init__(level, specs, rows, eager)
        recurrence = recurrence_of(level.agent)
        assert recurrence is not None
        self._length, self._burn_in = recurrence.sequence_length, recurrence.off_policy_burn_in
        self._sequences = math.ceil(level.agent.batch_size / self._length)
        if not self.on_policy:
            steps = self._sequences * (self._burn_in + self._length)
            self._check_fits(steps, specs, "Recurrence.burn_in or sequence_length")

    def draw(self, seed: tf.Tensor) -> tuple[Any, ...]:
        rng, memory = Rng(seed, 2 * self.updates), self.replay
        row, first = memory.sample(rng, self._sequences)
        held = tf.gather(memory.sizes(), row)
        oldest = tf.gather(memory.counts(), row) - held
        places, breaks = sequence_steps(
            first - oldest, held, self._length, self._burn_in, self._steps - 1
        )

        def position(places: tf.Tensor) -> Position:
            return Position(tf.tile(row, places.shape[:1]), tf.reshape(oldest + places, [-1]))

        steps = memory.read(position(places))._replace(next_observation={}, below=())
        trained = position(places[self._burn_in : self._burn_in + self._length])
        experience, stored, *context = self._read(trained, rng)
        return experience, stored, steps, breaks, *context

    def _is_recorded(self, replay: MixedMemory) -> np.ndarray:
        return np.tile(replay.is_recorded(self._sequences), self._length)

    def _as_batch(self, experience: Experience, stored: Experience, *context: Any) -> Any:
        if self.on_policy:
            is_first = tf.range(self.memory.ring.length)[:, None] == 0
            context = (stored, tf.tile(is_first, [1, self.memory.ring.rows]))
        steps, breaks, *context = context  # type: ignore[assignment]
        batch, last = self._fold(experience, stored, *context)
        fresh = breaks | tf.reshape(steps.starts_run, breaks.shape)
        seen = self.level.features(steps.observation, steps.target, steps.achieved)
        begin = 0 if self.on_policy else self._burn_in * self._sequences
        end = begin + batch.reward.shape[0]
        sequences = Sequences(
            _first_rows(steps.agent_state, end),
            fresh[: end // fresh.shape[1]],
            _first_rows(seen, begin) if begin else (),
        )
        ending = tf.range(begin, end, dtype=tf.int64) + last * fresh.shape[1]
        successors = Successors(steps.agent_state, fresh, seen, steps.action, ending)
        return batch._replace(
            observation=RecurrentFeatures(batch.observation, sequences),
            next_observation=RecurrentFeatures(batch.next_observation, successors),
        )


def _first_rows(nest: Nest, count: int) -> Nest:
    return tf.nest.map_structure(lambda x: x[:count], nest)
