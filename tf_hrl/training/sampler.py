"""Draws windows of consecutive actions from replay, and folds them into an agent's batch."""

import math
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from tf_hrl.agents.agent import ReplayWindow
from tf_hrl.agents.targets import n_step_return
from tf_hrl.core.random import Rng
from tf_hrl.core.resources import check_fits
from tf_hrl.core.tensors import Nest, flatten_rows, zeros
from tf_hrl.core.transitions import History, Transition
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.hierarchy.relabellers.base import SampleContext
from tf_hrl.memory.memory import Experience, Memory, Position, Replay
from tf_hrl.memory.windows import read_window, sequence_steps


class Sample(NamedTuple):
    """The `n` actions of each of `B` transitions, and the sequences in which they lie."""

    experience: Experience  # [B * n], as the relabellers leave it
    stored: Experience  # [B * n]
    valid: tf.Tensor  # [B, n]: false past the end of a turn, or in a rollout's empty slot
    sequences: Nest = ()  # Experience, [T * S], if the agent has a `replay_window`
    breaks: Nest = ()  # [T, S]: the step does not follow the one before it in memory


class Sampler:
    """Serves single actions, n-step returns, sequences and rollouts.

    A sequence runs on across the ends of turns. Each step of it is a transition of its own, whose
    `n` actions are scored under the first one's goal before they are summed: a hindsight goal can
    make any of them terminal.
    """

    def __init__(self, level: LevelManager, specs: Experience) -> None:
        self._level, agent = level, level.agent
        self._has_history = agent.replay_window is not None
        window = agent.replay_window or ReplayWindow()
        self.length, self._burn_in = window.length, window.burn_in
        self.n_step = max(window.n_step, level.parameters.n_step)
        self.count = math.ceil(agent.batch_size / self.length)  # of sequences
        if agent.rollout_steps is not None:
            self._burn_in = 0
            return
        size = agent.batch_size
        agent.check_samples_fit(2 * size, f"A batch of {size:,} transitions", "batch_size")
        steps = self.count * (self._burn_in + self.length * self.n_step)
        each = sum(x.shape.num_elements() * x.dtype.size for x in tf.nest.flatten(specs))
        fix = "Lower AgentParameters.n_step, or the agent's burn_in or sequence_length."
        check_fits(steps * each, f"A batch of {steps:,} steps", fix)

    def draw(self, replay: Replay, rng: Rng) -> Sample:
        """Samples and relabels a batch."""
        start = replay.sample(rng, self.count)
        if not self._has_history:
            return self._read(replay, start, rng)
        held = tf.gather(replay.sizes(), start.row)
        oldest = tf.gather(replay.counts(), start.row) - held
        places, breaks = sequence_steps(
            start.number - oldest, held, self.length, self._burn_in, self.n_step - 1
        )

        def position(places: tf.Tensor) -> Position:
            return Position(tf.tile(start.row, places.shape[:1]), tf.reshape(oldest + places, [-1]))

        sequences = replay.read(position(places))._replace(next_observation={}, below=(), above=())
        trained = position(places[self._burn_in : self._burn_in + self.length])
        return self._read(replay, trained, rng)._replace(sequences=sequences, breaks=breaks)

    def rollout(self, memory: Memory) -> Sample:
        """Takes all the slots of an on-policy memory."""
        stored, valid = memory.rollout()
        sample = Sample(stored, stored, tf.reshape(valid, [-1, 1]))
        if not self._has_history:
            return sample
        breaks = tf.broadcast_to(tf.range(valid.shape[0])[:, None] == 0, valid.shape)
        return sample._replace(sequences=stored, breaks=breaks)

    def fold(self, sample: Sample, discount: tf.Tensor) -> tuple[Transition, Experience]:
        """Sums a scored sample into a batch. Also gives the last action of each transition."""
        first = last = sample.experience
        reward, rows = first.reward, tf.range(sample.valid.shape[0], dtype=tf.int64)
        later = tf.zeros_like(rows)  # how many actions after its first a transition ends
        if self.n_step > 1:
            reward, terminal, discount = (
                tf.reshape(x, sample.valid.shape) for x in (reward, first.terminal, discount)
            )
            reward, discount, later = n_step_return(reward, terminal, sample.valid, discount)
            first, last = (
                tf.nest.map_structure(partial(tf.gather, indices=steps), sample.experience)
                for steps in (self.n_step * rows, self.n_step * rows + later)
            )
        batch = Transition(
            self._level.features(first.observation, first.target, first.achieved),
            first.action,
            reward,
            self._level.features(last.next_observation, last.target, last.next_achieved),
            last.terminal,
            first.annotations,
            discount,
            history=self._history(sample, rows, later) if self._has_history else None,
        )
        return batch, last

    def _history(self, sample: Sample, rows: tf.Tensor, later: tf.Tensor) -> History:
        steps, breaks = sample.sequences, sample.breaks
        return History(
            self._level.features(steps.observation, steps.target, steps.achieved),
            steps.action,
            steps.agent_state
            if tf.nest.flatten(steps.agent_state)
            else zeros(self._level.agent.state_spec, steps.reward.shape[0]),
            breaks | tf.reshape(steps.starts_run, breaks.shape),
            rows + (self._burn_in + later) * breaks.shape[1],
            self._burn_in,
        )

    def _read(self, replay: Replay, position: Position, rng: Rng) -> Sample:
        first = stored_first = replay.read(position)
        for relabeller in self._level.relabellers:
            first = relabeller.relabel(first, SampleContext(replay, position, rng))
        if self.n_step == 1:
            return Sample(first, stored_first, tf.ones([position.row.shape[0], 1], tf.bool))
        window = read_window(replay, position, self.n_step)
        experience = stored = _flatten(window.experience)
        if self._level.relabellers:
            goal, is_new = first.target, differs(first.target, stored_first.target)
            spread = (tf.repeat(x, self.n_step, axis=0) for x in (goal, is_new))
            experience = tf.nest.map_structure(
                self._with_first, self._level.with_target(stored, *spread), first
            )
        return Sample(experience, stored, window.valid)

    def _with_first(self, steps: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
        windows = tf.reshape(steps, [first.shape[0], self.n_step, *first.shape[1:]])
        return _flatten(tf.concat([first[:, None], windows[:, 1:]], axis=1))


def differs(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Finds the rows in which two batches are not equal."""
    return tf.reduce_any(flatten_rows(a) != flatten_rows(b), axis=1)


def _flatten(nest: Nest) -> Nest:
    """[a, b, ...] as [a * b, ...]."""
    return tf.nest.map_structure(
        lambda x: tf.reshape(x, [x.shape[0] * x.shape[1], *x.shape[2:]]), nest
    )
