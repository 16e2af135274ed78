"""Shows a level's experience to its learners, and takes their updates."""

import math
from collections.abc import Mapping
from fractions import Fraction
from functools import partial
from typing import Any

import tensorflow as tf

from tf_hrl.core.random import Stream
from tf_hrl.core.running_means import RunningMeans
from tf_hrl.core.tensors import as_count, clear, repeat, select, zeros
from tf_hrl.core.variables import Stateful, counter, row_state
from tf_hrl.hierarchy.learner import Learner
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.memory.memory import Experience, Memory, MixedMemory
from tf_hrl.memory.windows import read_window
from tf_hrl.training.trainer import Trainer


class LearnerTrainer(Stateful):
    """Runs one level's learners. They sample the agent's replay, or else a memory of their own."""

    def __init__(
        self, level: LevelManager, specs: Experience, trainer: Trainer | None, seed: int
    ) -> None:
        self.level, self.specs = level, specs
        self.observes = any(x.defines("observe") for x in level.learners)
        self.tally = RunningMeans()
        samplers = [i for i, x in enumerate(level.learners) if x.defines("learn")]
        self.updates = {index: counter() for index in samplers}
        self._streams = {index: Stream(seed, "learner", level.name, index) for index in samplers}
        self.actions = counter() if samplers else None  # completed after heatup
        rows, in_graph = level.real_environment.rows, level.real_environment.in_graph
        can_reset = level.real_environment.resets_rows
        self._enders = [x for x in level.learners if x.defines("gives_up") and can_reset]
        noting = [x for x in level.learners if x.defines("note") or x in self._enders]
        self.states = {x.name: row_state(zeros(x.state_spec, rows), in_graph) for x in noting}
        self.memory: Any = None
        if samplers and (trainer is None or trainer.on_policy):
            length = math.ceil(level.parameters.memory_size / rows)
            self.memory = Memory(specs, rows, length, level.image_depths, refresh=level.refreshed)
        self.replay: Any = self.memory or (trainer.memory if trainer and samplers else None)

    def add_recorded(self, recorded: Memory, share: float | None) -> None:
        """Draws this share of each batch from `recorded`."""
        self.replay = MixedMemory(self.replay, recorded, share)

    def with_notes(self, experience: Experience, mask: tf.Tensor) -> Experience:
        """Returns the actions in `mask` with what the learners note about them."""
        notes = {}
        for learner in (x for x in self.level.learners if x.defines("note")):
            before = (held := self.states[learner.name]).read()
            notes[learner.name], after = learner.note(experience, mask, before)
            held.write(select(mask, after, before))
        return experience._replace(notes=notes) if notes else experience

    def giving_up(self) -> list[tf.Tensor]:
        """Returns, for each learner that ends episodes, the rows in which it does so now."""
        return [x.gives_up(self.states[x.name].read()) for x in self._enders]

    def end_episodes(self, over: tf.Tensor) -> None:
        """Clears the state of those learners in the rows whose episode is over."""
        for held in (self.states[x.name] for x in self._enders):
            held.write(clear(over, held.read()))

    def take(self, experience: Experience, mask: tf.Tensor, heatup: tf.Tensor) -> None:
        """Takes in the actions that are complete, and then every update that they have earned."""
        if self.memory is not None:
            self.memory.add(experience, mask)
        self.train(tf.reduce_sum(as_count(mask & ~heatup)))

    def train(self, new_actions: tf.Tensor) -> None:
        """Takes the updates that this many further actions have earned."""
        if self.actions is None:
            return
        actions = self.actions.assign_add(new_actions)
        for index, updates in self.updates.items():
            ratio = Fraction(self.level.learners[index].updates_per_step).limit_denominator(10**6)
            earned = actions * ratio.numerator // ratio.denominator
            repeat(earned - updates, partial(self._update, index))

    def observe(self, experience: Experience, mask: tf.Tensor) -> None:
        """Has every learner observe the rows in `mask`."""
        for learner in self.level.learners:
            self._log(learner, learner.observe(experience, mask), tf.reduce_any(mask))

    def _update(self, index: int, _: tf.Tensor) -> None:
        learner, memory = self.level.learners[index], self.replay
        rng = self._streams[index].at(self.updates[index])
        window = read_window(memory, memory.sample(rng, learner.batch_size), learner.window_length)
        self._log(learner, learner.learn(window, rng), tf.constant(True))
        self.updates[index].assign_add(1)

    def _log(self, learner: Learner, metrics: Mapping[str, Any] | None, when: tf.Tensor) -> None:
        named = {f"{learner.name}_{name}": x for name, x in (metrics or {}).items()}
        self.tally.add(
            {name: (tf.reduce_mean(tf.cast(x, tf.float32)), when) for name, x in named.items()}
        )
