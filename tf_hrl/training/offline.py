"""Training without an environment's steps: each step of the schedule is an update."""

import numpy as np
import tensorflow as tf

from tf_hrl.core.steps import UNITS, EnvironmentEpisodes, StepUnit
from tf_hrl.core.tensors import Observation, as_count, compiled, repeat
from tf_hrl.training.collector import Collector

_UPDATES_PER_CALL = 50


class OfflineCollector(Collector):
    """On each step, every level and learner takes its `updates_per_step` on recorded batches."""

    steps_environment = False

    def start(self, heatup: bool) -> None:
        pass

    def restart(self, rows: np.ndarray, observation: Observation) -> None:
        pass

    def run(self, until: StepUnit, heatup: bool, max_batched_steps: int) -> None:
        left = until.num_steps - self.count(type(until), heatup)
        with self.env.own_errors():
            self._program(tf.constant(min(left, max_batched_steps, _UPDATES_PER_CALL), tf.int64))
        self._check_losses()

    def trace(self) -> None:
        return None

    def _make_loop(self, eager: bool) -> None:
        on_host = any(trainer.needs_host for trainer in self.trainers.values())
        self._program = compiled(self._update, eager, xla=not on_host)

    def _update(self, count: tf.Tensor) -> None:
        def once(_: tf.Tensor) -> None:
            one = tf.constant(1, tf.int64)
            for learners in self.learners.values():
                learners.train(one)
            for trainer in self.trainers.values():
                trainer.earn(one)
                trainer.train()
            self.batched_steps.assign_add(1)

        repeat(count, once)
        is_counted = [[unit is not EnvironmentEpisodes for unit in UNITS], [False] * len(UNITS)]
        self.scheduled.assign_add(count * as_count(is_counted))
