"""Data-parallel training: each process collects by itself, and they synchronise every few steps.

Only the chief runs the schedule and the callbacks. It sends the others an order for each thing
that needs them, so they always agree on stops, evaluations and checkpoints. They synchronise at
multiples of `round_length`, however often Python regains control in between.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import derive_seed
from tf_hrl.core.running_means import RunningMeans
from tf_hrl.core.steps import UNITS, EnvironmentSteps, StepUnit
from tf_hrl.core.tensors import compiled
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.hierarchy.stepping import Stack
from tf_hrl.hierarchy.weights import OPTIONAL_PARTS
from tf_hrl.parallel import sync
from tf_hrl.parallel.workers import Workers
from tf_hrl.tf_util import GetFlat, SetFromFlat
from tf_hrl.training.collector import Collector
from tf_hrl.training.loop import SECONDS_PER_CALL
from tf_hrl.training.parameters import TaskParameters
from tf_hrl.training.snapshot import (
    Arrays,
    restore_snapshot,
    take_snapshot,
    weight_variables,
    with_prefix,
)

_AUTO_UPDATES = 256
_ROUNDS_BETWEEN_CHECKS = 100
_NEVER = EnvironmentSteps(2**53)


class ParallelCollector(Collector):
    """One process's collector. On the chief, its public methods act for all processes."""

    def __init__(
        self,
        stack: Stack,
        parameters: EnvironmentParameters,
        task: TaskParameters,
        workers: Workers,
        stop: Callable[[], None],
    ) -> None:
        self._workers, self._stop, self._averages = workers, stop, task.average_every is not None
        seed = task.seed if workers.is_chief else derive_seed(task.seed, "worker", workers.index)
        super().__init__(stack, parameters, seed, task.eager)
        self.total_rows *= workers.count
        self.round_length = self._steps_for(task.average_every) if task.average_every else 1
        self.team_counts = sync.Counts(self.scheduled)
        self.pools: list[sync.Reduction] = [self.team_counts]
        for trainer in self.trainers.values():
            self.pools += sync.statistics_pools(trainer.level, workers.count)
            parts = trainer.level.variables().items()
            if others := [
                x for name, x in parts if _is_beside_agent(name) and x.dtype == tf.float32
            ]:
                self.pools.append(sync.Average(others, workers.count))
        for name, trainer in self.trainers.items():
            if not self._averages:
                learning = derive_seed(seed, "learning", name)
                self.pools.append(sync.SharedUpdates(trainer, learning, workers))
            elif variables := sync.parameters_of(trainer.level.agent):
                self.pools.append(sync.Average(variables, workers.count))
        for learners in self.learners.values():
            parts = learners.level.variables().items()
            if own := [x for n, x in parts if n.startswith("learners/") and x.dtype == tf.float32]:
                self.pools.append(sync.Average(own, workers.count))
            if learners.observes:
                self.pools.append(
                    sync.SharedExperience(learners, self.round_length, workers, task.eager)
                )
        self._synchronize = compiled(
            partial(sync.synchronize, workers, self.pools), task.eager, xla=False
        )
        if workers.is_chief:
            with workers.ordering("build"):  # which the others await before they build their graphs
                pass
            self._check_alike()
            self.hand_out_weights()

    def follow(self) -> None:
        """On a worker other than the chief: carries out orders until the chief leaves."""
        for name, *arguments in self._workers.orders():
            with self._workers.noticing_loss():
                _ORDERS[name](self, *arguments)

    def count(self, unit: type[StepUnit], heatup: bool) -> int:
        """The sum over the workers, as of the last synchronisation."""
        return int(self.team_counts.total.numpy()[int(heatup), UNITS.index(unit)])

    def figures(self) -> dict[str, float]:
        with self._together("figures"):
            metrics = super().figures()
            episodes = np.sum(self._workers.gather(self.agent_episodes.numpy().tolist()), axis=0)
            for level, total in zip(self.stack.levels, episodes, strict=True):
                metrics[f"{level.name}/episodes"] = int(total)
            metrics |= self._means(self.tally) | self._means(self.lifetime_tally)
            for name, tally in self.level_tallies():
                metrics |= {f"{name}/{key}": x for key, x in self._means(tally).items()}
        return metrics

    def reset_figures(self) -> None:
        with self._together("reset_figures"):
            super().reset_figures()

    def start(self, heatup: bool) -> None:
        with self._together("start", heatup):
            super().start(heatup)

    def run(self, until: StepUnit, heatup: bool, max_batched_steps: int) -> None:
        """Takes rounds for a short while, stopping after the first that reaches `until`."""
        arguments = (UNITS.index(type(until)), until.num_steps, heatup, max_batched_steps)
        with self._together("_run", *arguments):
            self._run(*arguments)

    def settle(self) -> None:
        """Ends a round that `max_steps` cut short, and checks that the workers agree."""
        with self._together("settle"):
            if self._steps_taken() % self.round_length:
                self._synchronize(tf.constant([False, False]))
            sync.check_equal(self._workers, self._parameters_by_name())

    def hand_out_weights(self) -> None:
        """Gives every worker the chief's parameters."""
        with self._together("hand_out_weights"):
            variables = list(weight_variables(self.stack).values())
            for dtype in dict.fromkeys(variable.dtype for variable in variables):
                group = [variable for variable in variables if variable.dtype == dtype]
                flat = self._workers.share_arrays({"flat": GetFlat(group)()})["flat"]
                SetFromFlat(group, dtype)(flat)
            for pool in self.pools:
                if isinstance(pool, sync.Moments):
                    pool.agree_on_own()

    def others_state(self) -> Arrays:
        """The snapshots of the workers other than the chief, all from this step."""
        workers = self._workers
        state: Arrays = {}
        with self._together("others_state"):
            for index in range(1, workers.count):
                own = take_snapshot(self) if index == workers.index else {}
                arrays = workers.share_arrays(own, index)
                if workers.is_chief:
                    state |= {f"worker_{index}/{name}": x for name, x in arrays.items()}
        return state

    def restore_others(
        self, started: bool, state: Mapping[str, np.ndarray] | None = None
    ) -> list[str]:
        """The inverse of `others_state`. Returns what the user should be told."""
        workers, notes = self._workers, []
        with self._together("restore_others", started):
            for index in range(1, workers.count):
                arrays = workers.share_arrays(with_prefix(state or {}, f"worker_{index}/"))
                if index == workers.index:
                    notes = [
                        f"Worker {index}: {x}" for x in restore_snapshot(self, arrays, started)
                    ]
            return [note for each in workers.gather(notes) for note in each]

    def _run(self, unit: int, end: int, heatup: bool, max_batched_steps: int) -> None:
        deadline = time.monotonic() + SECONDS_PER_CALL
        last = self._steps_taken() + max_batched_steps
        if max_batched_steps == 0:  # a call that only compiles
            super().run(_NEVER, heatup, 0)
        while (taken := self._steps_taken()) < last:
            number = taken // self.round_length + 1
            super().run(_NEVER, heatup, min(number * self.round_length, last) - taken)
            if self._steps_taken() < number * self.round_length:
                continue
            flags = tf.constant([time.monotonic() > deadline, self._workers.stop_wished])
            is_late, stop_wished = self._synchronize(flags).numpy()
            if number % _ROUNDS_BETWEEN_CHECKS == 1:
                sync.check_equal(self._workers, self._parameters_by_name())
            if stop_wished:
                self._workers.stop_wished = True
                self._stop()
            if is_late or stop_wished or self.count(UNITS[unit], heatup) >= end:
                return

    def _learn(self) -> tf.Tensor:
        """Gradients are averaged when synchronising, since XLA cannot compile an all-reduce."""
        return super()._learn() if self._averages else tf.constant(True)

    def _steps_taken(self) -> int:
        return int(self.batched_steps.numpy())

    def _steps_for(self, every: int | str) -> int:
        """The batched steps until the first level has taken that many updates."""
        updates, rollouts = (every, every) if isinstance(every, int) else (_AUTO_UPDATES, 1)
        lengths: list[float] = []
        action_length = 1
        for level in reversed(self.stack.levels):
            if level.learns and (rollout := level.agent.rollout_steps):
                lengths.append(rollouts * rollout * action_length)
            elif level.learns and (rate := level.parameters.updates_per_step * self.env.rows):
                lengths.append(updates / (rate / action_length))
            action_length *= level.steps_limit or 1
        return max(round(min(lengths, default=updates)), 1)

    def _parameters_by_name(self) -> dict[str, tf.Variable]:
        return {
            name: x
            for name, x in weight_variables(self.stack).items()
            if x.dtype == tf.float32 and not name.partition("/")[2].startswith(OPTIONAL_PARTS)
        }

    def _means(self, tally: RunningMeans) -> dict[str, float]:
        totals: dict[str, Any] = {}
        for each in self._workers.gather({n: x.tolist() for n, x in tally.totals().items()}):
            totals |= {name: np.add(totals.get(name, 0), x) for name, x in each.items()}
        return {name: float(total / n) for name, (total, n) in sorted(totals.items()) if n}

    def _check_alike(self) -> None:
        own: dict[str, Any] = {n: list(x.shape) for n, x in weight_variables(self.stack).items()}
        own |= {"num_envs": self.env.rows, "average_every": [self._averages, self.round_length]}
        with self._together("_check_alike"):
            chief, *others = self._workers.gather(own)
        for index, other in enumerate(others, 1):
            if different := [name for name in chief | other if chief.get(name) != other.get(name)]:
                raise UsageError(
                    f"Worker {index} and the chief differ in {different[0]}. Give every worker "
                    "the same gin files and flags."
                )

    @contextmanager
    def _together(self, name: str, *arguments: Any) -> Iterator[None]:
        if self._workers.is_chief:
            with self._workers.ordering(name, *arguments):
                yield
        else:
            yield


def _is_beside_agent(name: str) -> bool:
    """Whether a level's variable may follow this process's own data between synchronisations."""
    return name.startswith(("goals/", "relabellers/"))


_ORDERS: dict[str, Callable[..., Any]] = {
    method.__name__: method
    for method in (
        ParallelCollector.figures,
        ParallelCollector.reset_figures,
        ParallelCollector.start,
        ParallelCollector._run,
        ParallelCollector._check_alike,
        ParallelCollector.settle,
        ParallelCollector.hand_out_weights,
        ParallelCollector.others_state,
        ParallelCollector.restore_others,
    )
}
