"""Data-parallel training: each process learns by itself, and they synchronise every few steps.

Only the chief runs the schedule and the callbacks. It sends the others an order for each thing
that needs them, so they always agree on stops, evaluations and checkpoints. They synchronise at
multiples of `round_length`, however often Python regains control in between.
"""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import derive_seed
from tf_hrl.core.running_means import RunningMeans
from tf_hrl.core.steps import UNITS, EnvironmentSteps, StepUnit
from tf_hrl.core.variables import read_variables
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.hierarchy.stepping import Stack
from tf_hrl.memory.memory import Experience
from tf_hrl.parallel.processes import Processes
from tf_hrl.parallel.sync import Pool, SharedExperience, weight_pools
from tf_hrl.training.collector import Collector
from tf_hrl.training.loop import SECONDS_PER_CALL
from tf_hrl.training.parameters import TaskParameters
from tf_hrl.training.snapshot import (
    Arrays,
    restore_snapshot,
    restore_weights,
    take_snapshot,
    weight_variables,
    with_prefix,
)

_AUTO_UPDATES = 256
_NEVER = EnvironmentSteps(2**53)
_POOLS = "worker_pools/"  # A snapshot leaves alone the names that begin with "worker_".


class ParallelCollector(Collector):
    """One process's collector. On the chief, its public methods act for all processes."""

    def __init__(
        self,
        stack: Stack,
        parameters: EnvironmentParameters,
        task: TaskParameters,
        processes: Processes,
        stop: Callable[[], None],
    ) -> None:
        self._processes, self._stop, index = processes, stop, processes.index
        seed = derive_seed(task.seed, "worker", index) if index else task.seed
        super().__init__(stack, parameters, seed, task.eager)
        self.total_rows *= processes.count
        self.round_length = self._steps_for(task.average_every)
        self._counts = self.scheduled.numpy()  # over all processes, as of the last synchronisation
        self._pools: dict[str, Pool] = {}
        for level in stack.levels:
            pools = weight_pools(level, task.eager) if not level.parameters.frozen else {}
            self._pools |= {f"{level.name}/{name}": pool for name, pool in pools.items()}
        self._held: dict[str, SharedExperience] = {}
        for name, learners in self.learners.items():
            if learners.observes:
                shared = SharedExperience(
                    learners.observe, learners.specs, self.round_length, self.env.rows, task.eager
                )
                self._pools[f"{name}/experience"] = self._held[name] = shared
        if processes.is_chief:
            self.hand_out_weights()

    def follow(self) -> None:
        """On a process other than the chief, carries out orders until the chief ends it."""
        for name, *arguments in self._processes.orders():
            getattr(self, name)(*arguments)

    def count(self, unit: type[StepUnit], heatup: bool) -> int:
        """Returns the sum over the processes, as of the last synchronisation."""
        return int(self._counts[int(heatup), UNITS.index(unit)])

    def figures(self) -> dict[str, float]:
        with self._processes.ordering("figures"):
            metrics = super().figures()
            episodes = np.sum(self._processes.gather(self.agent_episodes.numpy()), axis=0)
            for level, total in zip(self.stack.levels, episodes, strict=True):
                metrics[f"{level.name}/episodes"] = int(total)
        return metrics

    def reset_figures(self) -> None:
        with self._processes.ordering("reset_figures"):
            super().reset_figures()

    def start(self, heatup: bool) -> None:
        with self._processes.ordering("start", heatup):
            super().start(heatup)

    def run(self, until: StepUnit, heatup: bool, max_batched_steps: int) -> None:
        """Takes rounds for a short while, stopping after the first that reaches `until`."""
        with self._processes.ordering("run", until, heatup, max_batched_steps):
            deadline = time.monotonic() + SECONDS_PER_CALL
            last = self._steps_taken() + max_batched_steps
            if max_batched_steps == 0:  # a call that only compiles
                super().run(_NEVER, heatup, 0)
            while (taken := self._steps_taken()) < last:
                end = (taken // self.round_length + 1) * self.round_length
                super().run(_NEVER, heatup, min(end, last) - taken)
                if self._steps_taken() < end:
                    continue
                must_return = self._synchronize(time.monotonic() > deadline)
                if must_return or self.count(type(until), heatup) >= until.num_steps:
                    break

    def settle(self) -> None:
        """Ends a round that `max_steps` cut short."""
        with self._processes.ordering("settle"):
            if self._steps_taken() % self.round_length:
                self._synchronize(is_late=False)

    def hand_out_weights(self) -> None:
        """Gives every process the chief's weights."""
        with self._processes.ordering("hand_out_weights"):
            own = read_variables(weight_variables(self.stack))
            restore_weights(self.stack, self._processes.scatter([own] * self._processes.count))
            for pool in self._pools.values():
                pool.start_from_own()
            origins = self._processes.gather(self.env.parameters.origins)
        if any(each != origins[0] for each in origins):
            raise UsageError(
                "The processes' environments gave different readings from one seed, so each would "
                f"measure from another origin. Set EnvironmentParameters.origins = {origins[0]}."
            )

    def others_state(self) -> Arrays:
        """Returns what the chief's own snapshot lacks: its pools, and the other processes."""
        with self._processes.ordering("others_state"):
            state = {name: x.numpy() for name, x in self._pool_variables().items()}
            state[f"{_POOLS}counts"] = self._counts
            own = {} if self._processes.is_chief else take_snapshot(self) | state
            for index, arrays in enumerate(self._processes.gather(own)):
                state |= {f"worker_{index}/{name}": x for name, x in arrays.items()}
        return state

    def restore_others(
        self, started: bool, state: Mapping[str, np.ndarray] | None = None
    ) -> list[str]:
        """The inverse of `others_state`. Returns what the user should be told."""
        processes, state = self._processes, state or {}
        with processes.ordering("restore_others", started):
            others = [with_prefix(state, f"worker_{x}/") for x in range(1, processes.count)]
            own = processes.scatter([state, *others])
            notes = [] if processes.is_chief else restore_snapshot(self, own, started)
            # Formats 1 and 2 kept no pools, so they begin a round afresh.
            for pool in self._pools.values():
                pool.start_from_own()
            for name, variable in self._pool_variables().items():
                variable.assign(own.get(name, variable))
            counts = processes.combine(self.scheduled.numpy(), sum)
            self._counts = own.get(f"{_POOLS}counts", counts)
            gathered = enumerate(processes.gather(notes))
            return [f"Process {index}: {note}" for index, each in gathered for note in each]

    def _synchronize(self, is_late: bool) -> bool:
        """Settles every pool in one exchange. Returns whether any process wants to return."""
        processes, pools = self._processes, self._pools.values()

        def combine(messages: list[Any]) -> Any:
            late, stop, counts, offers = zip(*messages, strict=True)
            results = [x.combine(each) for x, *each in zip(pools, *offers, strict=True)]
            return any(late), any(stop), sum(counts), results

        own = (is_late, processes.stop_wished, self.scheduled.numpy(), [x.offer() for x in pools])
        is_late, stop_wished, self._counts, results = processes.combine(own, combine)
        for pool, result in zip(pools, results, strict=True):
            pool.accept(result)
        if stop_wished:
            processes.stop_wished = False
            self._stop()
        return is_late or stop_wished

    def _steps_taken(self) -> int:
        return int(self.batched_steps.numpy())

    def _observe(self, name: str, experience: Experience, mask: tf.Tensor) -> None:
        """Learners observe later, together with those of the other processes."""
        self._held[name].hold(experience, mask)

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

    def _pool_variables(self) -> dict[str, tf.Variable]:
        pools = self._pools.items()
        return {f"{_POOLS}{n}/{i}": x for n, pool in pools for i, x in enumerate(pool.memory)}

    def _means(self, means: RunningMeans) -> dict[str, float]:
        totals: dict[str, Any] = {}
        for each in self._processes.gather(means.totals()):
            totals |= {name: np.add(totals.get(name, 0), x) for name, x in each.items()}
        return {name: float(total / n) for name, (total, n) in sorted(totals.items()) if n}
