"""Trains an agent on n-step returns."""

from functools import partial
from typing import Any

import tensorflow as tf

from tf_hrl.agents.targets import n_step_return
from tf_hrl.core.random import Rng
from tf_hrl.core.resources import check_fits
from tf_hrl.core.tensors import Nest
from tf_hrl.core.transitions import Transition
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.memory.memory import Experience, Position
from tf_hrl.memory.windows import read_window
from tf_hrl.training.trainer import Trainer, differs


class MultiStepTrainer(Trainer):
    """Scores each of a sample's steps under the first one's goal, and only then sums the rewards.

    A hindsight goal can make any of the steps terminal.
    """

    def __init__(self, level: LevelManager, specs: Experience, rows: int, eager: bool) -> None:
        super().__init__(level, specs, rows, eager)
        self._steps = level.parameters.n_step
        self._check_fits(self._steps * level.agent.batch_size, specs, "AgentParameters.n_step")

    @staticmethod
    def _check_fits(count: int, specs: Experience, setting: str) -> None:
        size = count * sum(x.shape.num_elements() * x.dtype.size for x in tf.nest.flatten(specs))
        check_fits(size, f"A batch of {count:,} steps", f"Lower {setting}.")

    def _read(self, position: Position, rng: Rng) -> tuple[Any, ...]:
        """All [B * n] steps as relabelled and as stored, and the [B, n] mask of valid ones."""
        if self._steps == 1:
            return super()._read(position, rng)
        window = read_window(self.replay, position, self._steps)
        experience = stored = _flatten(window.experience)
        if self.level.relabellers:
            first, stored_first = super()._read(position, rng)
            goal, is_new = first.target, differs(first.target, stored_first.target)
            spread = (tf.repeat(x, self._steps, axis=0) for x in (goal, is_new))
            experience = tf.nest.map_structure(
                self._with_first, self.level.with_target(stored, *spread), first
            )
        return experience, stored, window.valid

    def _as_batch(self, experience: Experience, stored: Experience, *context: Any) -> Any:
        return self._fold(experience, stored, *context)[0]

    def _fold(
        self, experience: Experience, stored: Experience, valid: tf.Tensor | None = None
    ) -> tuple[Any, Any]:
        """The batch, and how many steps after its first each sample ends."""
        if valid is None:
            return super()._as_batch(experience, stored), 0
        reward, terminal = (
            tf.reshape(x, valid.shape)
            for x in (self._filtered_reward(experience, stored), experience.terminal)
        )
        total, discount, last = n_step_return(reward, terminal, valid, self.level.agent.discount)
        firsts = self._steps * tf.range(valid.shape[0], dtype=tf.int64)
        begin, end = (
            tf.nest.map_structure(partial(tf.gather, indices=rows), experience)
            for rows in (firsts, firsts + last)
        )
        features = self.level.features
        return Transition(
            features(begin.observation, begin.target, begin.achieved),
            begin.action,
            total,
            features(end.next_observation, end.target, end.next_achieved),
            end.terminal,
            begin.annotations,
            discount,
        ), last

    def _with_first(self, steps: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
        windows = tf.reshape(steps, [first.shape[0], self._steps, *first.shape[1:]])
        return _flatten(tf.concat([first[:, None], windows[:, 1:]], axis=1))


def _flatten(nest: Nest) -> Nest:
    """[a, b, ...] as [a * b, ...]."""
    return tf.nest.map_structure(
        lambda x: tf.reshape(x, [x.shape[0] * x.shape[1], *x.shape[2:]]), nest
    )
