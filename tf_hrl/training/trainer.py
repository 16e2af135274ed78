"""Stores one level's experience and trains its agent on it."""

import math
from contextlib import nullcontext
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.random import Rng
from tf_hrl.core.running_means import RunningMeans
from tf_hrl.core.tensors import as_count, as_float, compiled, flatten_rows, repeat, select
from tf_hrl.core.transitions import Rollout, Transition
from tf_hrl.core.variables import HOST, Stateful, counter
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.hierarchy import rewards
from tf_hrl.hierarchy.directives import EnvironmentGoal, Move
from tf_hrl.hierarchy.embedding import embedded_anew
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.hierarchy.relabellers.base import SampleContext
from tf_hrl.memory.memory import Experience, Memory, Position
from tf_hrl.memory.mixed import MixedMemory, Replay
from tf_hrl.memory.windows import Window

_IMITATION_HALF_LIFE = 10_000  # in updates


class Trainer(Stateful):
    """Takes the updates that a level is owed: draw a batch, relabel it, score it, learn from it."""

    def __init__(self, level: LevelManager, specs: Experience, rows: int, eager: bool) -> None:
        self.level, self.on_policy = level, level.agent.rollout_steps is not None
        self.memory_on_host = level.parameters.memory_on_host and not self.on_policy
        self.memory = make_memory(level, specs, rows)
        self.replay: Replay = self.memory  # what batches come from, which a dataset may add to
        self._ratio = Fraction(level.parameters.updates_per_step).limit_denominator(10**6)
        self.credit = counter()  # updates owed, times the ratio's denominator
        self.updates = counter()
        self._extra_updates = 0  # taken together with the first
        self.tally = RunningMeans()
        # A call to the host splits an update into two XLA programs.
        self.needs_host = level.scores_on_host or self.memory_on_host
        apart = self.needs_host and not eager
        self._draw = compiled(self.draw, eager=not apart, xla=not self.memory_on_host)
        self._learn = compiled(self._learn_from, eager=not apart)

    def store(self, experience: Experience, mask: tf.Tensor, heatup: tf.Tensor) -> None:
        """Adds the rows in `mask` to memory. After heatup, each earns its share of an update."""
        self.memory.add(experience, mask & ~heatup if self.on_policy else mask)
        if not self.on_policy:
            self.earn(tf.reduce_sum(as_count(mask & ~heatup)))

    def earn(self, actions: tf.Tensor) -> None:
        """Adds the updates that this many actions are worth to those that are due."""
        self.credit.assign_add(self._ratio.numerator * actions)

    def learn_from_demonstrations(self, replay: MixedMemory, parameters: DatasetParameters) -> None:
        """Adds pretraining and imitation, for batches that come from `replay`."""
        self._extra_updates = parameters.pretraining_updates
        weights = parameters.imitation_weight * self._is_recorded(replay).astype(np.float32)
        if parameters.imitation_weight:
            self.level.agent.imitation_weights = lambda: (
                weights * 0.5 ** (as_float(self.updates) / _IMITATION_HALF_LIFE)
            )

    def _is_recorded(self, replay: MixedMemory) -> np.ndarray:
        return replay.is_recorded(self.level.agent.batch_size)

    def has_full_rollout(self) -> tf.Tensor:
        """Whether an on-policy level is due to learn."""
        return tf.reduce_any(self.memory.sizes() >= self.memory.ring.length)

    def train(self, seed: tf.Tensor, is_full: tf.Tensor | None = None) -> None:
        """Takes every update that is due. Workers pass the `is_full` that they have agreed on."""
        if self.on_policy:
            is_full = self.has_full_rollout() if is_full is None else is_full
            repeat(as_count(is_full), lambda _: self._learn_from_rollout(seed))
            self.memory.forget(is_full)
            return
        owed = self.credit // self._ratio.denominator
        self.credit.assign_sub(owed * self._ratio.denominator)
        if self._extra_updates:
            owed += self._extra_updates * as_count((owed > 0) & (self.updates == 0))
        repeat(owed, lambda _: self._update(seed))

    def draw(self, seed: tf.Tensor) -> tuple[Any, ...]:
        """A batch as the relabellers leave it and as it is stored, then what `_as_batch` needs."""
        rng = Rng(seed, 2 * self.updates)
        return self._read(self.replay.sample(rng, self.level.agent.batch_size), rng)

    def score(self, experience: Experience, stored: Experience) -> Experience:
        """The batch with the level's own rewards and terminal flags for the environment's."""
        goals, real = self.level.in_action_space, (experience.reward, experience.terminal)
        own = rewards.score(self.level, _move(experience), *real, experience.goal_terms)
        if isinstance(goals, EnvironmentGoal) and self.level.below is None:
            # Under its own goal, a step's real reward and ending are exact.
            own = select(differs(experience.target, stored.target), own, real)
        return experience._replace(reward=own[0], terminal=own[1])

    def rescore(self, experience: Experience, stored: Experience, rng: Rng) -> Experience:
        """The batch once the relabellers and learners have had their say on its rewards."""
        for relabeller in self.level.relabellers:
            experience = relabeller.rescore(experience, stored, rng)
        return self._rescore_by_learners(experience)

    def _read(self, position: Position, rng: Rng) -> tuple[Any, ...]:
        experience = stored = self.replay.read(position)
        for relabeller in self.level.relabellers:
            experience = relabeller.relabel(experience, SampleContext(self.replay, position, rng))
        return experience, stored

    def _rescore_by_learners(self, experience: Experience) -> Experience:
        for learner in self.level.learners:
            if learner.defines("rescore"):
                experience = learner.rescore(Window.of_single(experience)).first()
        return experience

    def _update(self, seed: tf.Tensor) -> None:
        experience, stored, *context = self._draw(seed)
        self._learn(self.score(experience, stored), stored, seed, *context)

    def _learn_from(
        self, experience: Experience, stored: Experience, seed: tf.Tensor, *context: Any
    ) -> None:
        rng = Rng(seed, 2 * self.updates + 1)
        experience = self.rescore(experience, stored, rng)
        batch = self._as_batch(experience, stored, *context)
        metrics = self.level.agent.learn_from_batch(batch, rng) or {}
        if self.level.relabellers:
            changed = differs(experience.action, stored.action)
            changed |= differs(experience.target, stored.target)
            metrics = metrics | {"relabel_rate": tf.reduce_mean(as_float(changed))}
        self._count_update(metrics)

    def _learn_from_rollout(self, seed: tf.Tensor) -> None:
        experience, valid = self.memory.rollout()
        scored = self._rescore_by_learners(self.score(experience, experience))
        transitions = self._as_batch(scored, experience)
        follows = valid & ~tf.reshape(experience.starts_run, valid.shape)
        # The top's goal is terminal although its episode goes on.
        is_terminal = tf.reshape(transitions.terminal, valid.shape)
        continues = tf.pad(follows[1:], [[0, 1], [0, 0]]) & ~is_terminal
        rollout = Rollout(transitions, valid, continues)
        self._count_update(
            self.level.agent.learn_from_batch(rollout, Rng(seed, self.updates)) or {}
        )

    def _as_batch(self, experience: Experience, stored: Experience, *context: Any) -> Any:
        level, target = self.level, experience.target
        return Transition(
            level.features(experience.observation, target, experience.achieved),
            experience.action,
            self._filtered_reward(experience, stored),
            level.features(experience.next_observation, target, experience.next_achieved),
            experience.terminal,
            experience.annotations,
            tf.fill(experience.reward.shape, level.agent.discount),
        )

    def _filtered_reward(self, experience: Experience, stored: Experience) -> tf.Tensor:
        self.level.input.update_rewards(experience.reward)
        move = _move(experience)
        return rewards.filtered_reward(self.level, move, experience.reward, stored.terminal)

    def _count_update(self, metrics: dict[str, tf.Tensor]) -> None:
        self.updates.assign_add(1)
        always = tf.constant(True)
        self.tally.add({name: (tf.reduce_mean(x), always) for name, x in metrics.items()})


def make_memory(
    level: LevelManager, specs: Experience, rows: int, length: int | None = None
) -> Memory:
    """A level's memory. One of a given `length` is for recorded actions, and loses none."""
    layout = memory_layout(level, rows)
    on_host = level.parameters.memory_on_host and not layout["on_policy"]
    if length is not None:  # Only an on-policy memory keeps room for every frame.
        layout |= {"length": length, "on_policy": True}
    with tf.device(HOST) if on_host else nullcontext():
        memory = Memory(specs, rows, **layout)
    memory.refresh = partial(embedded_anew, level)
    return memory


def memory_layout(level: LevelManager, rows: int) -> dict[str, Any]:
    """The arguments of a level's `Memory`, after its specs and its rows."""
    rollout_steps = level.agent and level.agent.rollout_steps
    lower_input = getattr(level.below, "input", None) if level.relabellers else None
    return {
        "length": rollout_steps or math.ceil(level.parameters.memory_size / rows),
        "image_depths": level.image_depths,
        "on_policy": rollout_steps is not None,
        "track_runs": any(relabeller.changes_goals for relabeller in level.relabellers),
        "segment_depths": lower_input and lower_input.image_depths,
    }


def _move(experience: Experience) -> Move:
    return Move(experience.achieved, experience.next_achieved, experience.target)


def differs(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """The rows in which two batches are not equal."""
    return tf.reduce_any(flatten_rows(a) != flatten_rows(b), axis=1)
