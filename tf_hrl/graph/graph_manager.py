"""Runs a stack of levels through Coach's phases, on a schedule."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import NonFiniteError, UsageError
from tf_hrl.core.random import derive_seed
from tf_hrl.core.steps import EnvironmentEpisodes, EnvironmentSteps, StepUnit, as_step_unit
from tf_hrl.core.variables import read_variables
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.graph import recorded
from tf_hrl.graph.assembly import assemble, check_fits, make_evaluator, reading_as
from tf_hrl.graph.building import with_needs
from tf_hrl.hierarchy.parameters import AgentParameters, naming_level
from tf_hrl.hierarchy.policy import Policy
from tf_hrl.parallel.collector import ParallelCollector
from tf_hrl.parallel.processes import Processes
from tf_hrl.training.collector import Collector
from tf_hrl.training.device import choose_device
from tf_hrl.training.evaluation import Evaluation, Evaluator, returns_differ
from tf_hrl.training.generators import keeping_generators
from tf_hrl.training.metrics import as_line
from tf_hrl.training.parameters import (
    PresetValidationParameters,
    ScheduleParameters,
    TaskParameters,
    VisualizationParameters,
)
from tf_hrl.training.snapshot import (
    Arrays,
    holding_weights,
    replay_episodes,
    restore_snapshot,
    restore_weights,
    take_snapshot,
    weight_variables,
)
from tf_hrl.xla.cache import schedule_for_one_thread
from tf_hrl.xla.memory import OWNERS


class Callback:
    """Override what you need.

    Each hook first gets what is training: the `Model` under `Model.train`, and the graph under
    `improve`. Any hook may call its `stop()`, or save its state.
    """

    def on_progress(self, graph: Any) -> None:
        """Called about once a second, and after each line of metrics."""

    def on_metrics(self, graph: Any, line: dict[str, Any]) -> None:
        """Called with each line of training or evaluation metrics."""

    def on_evaluation(self, graph: Any, line: dict[str, Any]) -> None:
        """Called with each line of evaluation metrics, after `on_metrics`."""

    def on_checkpoint(self, graph: Any, path: Path) -> None:
        """Called after each checkpoint, if training has a run folder."""

    def on_finish(self, graph: Any) -> None:
        """Called when training is over.

        If `max_steps` cut a period short, closing lines of metrics follow. They leave no trace in
        the graph's state, so a run that is extended is the same as one that never stopped.
        """


_LOG = logging.getLogger(__name__)
Line = dict[str, Any]


@dataclass
class _SchedulePosition:
    """Where `improve` stands, beyond what the counters say."""

    started: int = 0
    period_end: int = 0  # the count at which the period under way ends; 0 between periods
    evaluated_at: int = -1  # in real steps
    met_mark: int = 0


class GraphManager:
    """The phases, the schedule and the counters of a stack of any depth."""

    def __init__(
        self,
        agents_params: Sequence[AgentParameters],
        limits: Sequence[int | str | None],
        env_params: EnvironmentParameters | None,
        schedule_params: ScheduleParameters | None,
        vis_params: VisualizationParameters | None,
        preset_validation_params: PresetValidationParameters | None,
        check_goals_every_step: bool = False,
        dataset_params: DatasetParameters | None = None,
    ) -> None:
        self.agents_params, self.steps_limits = tuple(agents_params), tuple(limits)
        self.env_params = env_params or EnvironmentParameters()
        self.schedule_params: Any = schedule_params or ScheduleParameters()
        self.vis_params = vis_params or VisualizationParameters()
        self.preset_validation_params = preset_validation_params or PresetValidationParameters()
        self.check_goals_every_step = check_goals_every_step
        self.dataset_params = dataset_params or DatasetParameters()
        if self.dataset_params.offline:
            can_evaluate = self.env_params.env is not None
            self.schedule_params = recorded.offline_schedule(self.schedule_params, can_evaluate)
        self.seconds: dict[str, float] = defaultdict(float)
        self._collector: Collector | None = None
        self._parallel: ParallelCollector | None = None  # the collector, if it is one of several
        self._processes: Processes | None = None
        self._evaluators: dict[StepUnit, Evaluator] = {}
        self._place = _SchedulePosition()
        self._callbacks: Sequence[Callback] = ()
        self._max_steps: float = math.inf
        self._stop_asked = self._compiled = False
        self.simulator_was_used = False  # by someone else, so its episode has to be replayed
        self.spoilt_by: str | None = None  # the failure that may have left NaN in its state

    def create_graph(
        self,
        task_parameters: TaskParameters | None = None,
        processes: Processes | None = None,
    ) -> Self:
        """Makes the environments and the levels, and refuses whatever does not fit."""
        self._processes = processes
        self.task_parameters = task = task_parameters or TaskParameters()
        self.device = choose_device(task.device)
        schedule_for_one_thread()
        self.env_params = with_needs(self.env_params, self.agents_params)
        with self._doing("build"), keeping_generators():
            collector, self.estimates, self._digest, self.dataset_summary = assemble(
                self.agents_params,
                self.steps_limits,
                self.env_params,
                self.dataset_params,
                task,
                self.check_goals_every_step,
                processes,
                self.stop,
            )
            self._collector, self.levels = collector, collector.stack.levels
            self._parallel = collector if isinstance(collector, ParallelCollector) else None
            self.policy = Policy(collector.stack)
            self.env_params = reading_as(collector.env, self.env_params)
            self._place, self._compiled, self._evaluators = _SchedulePosition(), False, {}
            length = self.schedule_params.evaluation_steps
            if length.num_steps and (not processes or processes.is_chief):
                self._evaluator(length)
        return self

    @property
    def step_name(self) -> str:
        """What the schedule and `env_steps` count: real "steps", or offline "updates"."""
        return "updates" if self.dataset_params.offline else "steps"

    @property
    def collector(self) -> Collector:
        """The state of training. Asking for it builds the graph if that has not been done."""
        return self._collector or self.create_graph().collector

    def auto_settings(self) -> dict[str, dict[str, float]]:
        """The step limits and discounts that were 'auto', by the name of their level."""
        chosen: dict[str, dict[str, float]] = defaultdict(dict)
        for level, limit in zip(self.levels, self.steps_limits, strict=True):
            if limit == "auto" and level.steps_limit:
                chosen[level.name]["step limit"] = level.steps_limit
            if getattr(level.agent, "has_auto_discount", False):
                chosen[level.name]["discount"] = level.agent.discount
        return dict(chosen)

    @property
    def env_steps(self) -> int:
        """The real steps of heatup and training, over all environments."""
        return self.collector.env_steps

    @property
    def evaluates_in_training_copy(self) -> bool:
        """Whether the scheduled evaluations cannot have an environment of their own."""
        evaluator = self._evaluators.get(self.schedule_params.evaluation_steps)
        return bool(evaluator and evaluator.borrows)

    def planned_steps(self, max_steps: int | None = None) -> int | None:
        """About how many real steps `improve` will take in all, if the schedule tells."""
        schedule = self.schedule_params
        lengths = [x for x in (schedule.heatup_steps, schedule.improve_steps) if x.num_steps]
        if max_steps is None and all(isinstance(x, EnvironmentSteps) for x in lengths):
            return sum(x.num_steps for x in lengths)
        return max_steps

    def heatup(self, steps: StepUnit | int) -> bool:
        """Acts at random and stores, without learning. Returns whether it got to the end."""
        return self._play(as_step_unit("steps", steps), heatup=True)

    def train_and_act(self, steps: StepUnit | int) -> bool:
        """Acts, stores and learns. Returns whether it got to the end."""
        return self._play(as_step_unit("steps", steps), heatup=False)

    def evaluate(self, steps: StepUnit | int) -> Line | None:
        """Plays whole episodes, changing nothing. Returns None if it plays none or is stopped."""
        length = as_step_unit("steps", steps)
        if length.num_steps == 0:
            return None
        with self._doing("evaluate"):
            evaluator = self._evaluator(length)
            played = self._play_episodes(evaluator)
            if evaluator.borrows and self._place.started:
                env, self.simulator_was_used = self.collector.env, False
                self.collector.restart(np.ones(env.rows, bool), env.restart())
        return self._evaluation_line(played)

    def play(
        self,
        steps: StepUnit | int,
        seed: int | None = None,
        weights: Mapping[str, np.ndarray] | None = None,
        env_params: EnvironmentParameters | None = None,
    ) -> Evaluation | None:
        """An evaluation outside the schedule. Training goes on as if it had not happened.

        By default it has the episodes that `evaluate` would have now, the present weights and the
        graph's own environment. Returns None if it plays no episode or is stopped.
        """
        length, stack = as_step_unit("steps", steps), self.collector.stack
        if length.num_steps == 0:
            return None
        with self._doing("evaluate"), keeping_generators(), holding_weights(stack, weights):
            if env_params is None:
                evaluator = self._evaluator(length)
                self.simulator_was_used |= evaluator.borrows
                return self._play_episodes(evaluator, seed)
            evaluator = make_evaluator(self.collector, env_params, length)
            with closing(evaluator.env):
                return self._play_episodes(evaluator, seed)

    def improve(self, callbacks: Sequence[Callback] = (), max_steps: int | None = None) -> bool:
        """Heats up, then alternates training and evaluation, from wherever the graph stands.

        `max_steps`, in real steps and heatup included, takes the place of `improve_steps`. Returns
        True at the end, or False if `stop` was called.
        """
        self._callbacks, self._max_steps = callbacks, math.inf if max_steps is None else max_steps
        try:
            if self.heatup(self._remaining(self.schedule_params.heatup_steps, heatup=True)):
                while self._has_period_left() and self._run_period():
                    pass
            return not self._stop_asked and self._finish()
        finally:
            self._callbacks, self._max_steps, self._stop_asked = (), math.inf, False

    def follow(self) -> None:
        """In data-parallel training, what each process but the chief calls instead of `improve`."""
        if self._parallel is None:
            raise UsageError("Only a graph that create_graph was given processes for can follow.")
        with self._doing("train"):
            self._parallel.follow()

    def stop(self) -> None:
        """Makes `improve` return within about a second. Safe to call from a signal handler."""
        self._stop_asked = True

    def get_weights(self) -> Arrays:
        """The variables of every level: its agent's, its filters' and those of its other parts."""
        return read_variables(weight_variables(self.collector.stack))

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        """The inverse of `get_weights`."""
        restore_weights(self.collector.stack, weights)
        if self._parallel:
            self._parallel.hand_out_weights()

    def get_state(self) -> Arrays:
        """Everything that an exact resume needs."""
        place = {f"place/{name}": np.array(x) for name, x in asdict(self._place).items()}
        others = self._parallel.others_state() if self._parallel else {}
        return take_snapshot(self.collector) | others | place | self._digest

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        """The inverse of `get_state`. It logs what it could not restore."""
        collector = self.collector
        recorded.check_same_dataset(state, self._digest, self.dataset_params.path)
        place = _SchedulePosition(
            **{name: int(state[f"place/{name}"]) for name in asdict(self._place)}
        )
        with self._doing("build"):
            started = bool(place.started)
            notes = restore_snapshot(collector, state, started)
            self._place, self.spoilt_by = place, None
            if self._parallel:
                notes += self._parallel.restore_others(started, state)
        for note in notes:
            _LOG.warning(note)

    def close(self) -> None:
        """Ends the other processes, and frees the environments and the compiled programs."""
        if self._processes:
            self._processes.close()
        for owner in filter(None, (self._collector, *self._evaluators.values())):
            owner.env.close()
        OWNERS.release(self)

    def _has_period_left(self) -> bool:
        if self._place.met_mark and self.task_parameters.apply_stop_condition:
            return False
        if self._place.period_end or self._max_steps < math.inf:
            return True
        return self._remaining(self.schedule_params.improve_steps).num_steps > 0

    def _run_period(self) -> bool:
        place, period = self._place, self.schedule_params.steps_between_evaluation_periods
        if not place.period_end:
            if self.env_steps >= self._max_steps:
                return False
            place.period_end = self.collector.count(type(period), heatup=False) + period.num_steps
        if not self.train_and_act(self._remaining(type(period)(place.period_end))):
            return False
        if self._would_break_into_episode() and not self.train_and_act(EnvironmentEpisodes(1)):
            return False
        line = self._evaluate_both_ways(self.evaluate)
        if line is None and self._stop_asked:
            return False
        place.period_end, place.evaluated_at = 0, self.env_steps
        if line is not None:
            place.met_mark = int(self.preset_validation_params.passes(line))
            self._report(line)
            self._tell_progress()
        return True

    def _evaluate_both_ways(self, evaluate: Callable[[StepUnit], Line | None]) -> Line | None:
        """Leaves the levels whose `acting` is 'best' sampling, unless greedy is clearly better.

        A greedy policy may loop in one episode of ten, which one evaluation can easily miss.
        """
        length, score = self.schedule_params.evaluation_steps, self.preset_validation_params.score
        switches = [x.samples for x in self.levels if x.parameters.acting == "best"]
        if not (switches := [x for x in switches if x is not None]):
            return evaluate(length)
        lines, before = [], [int(x) for x in switches]
        for samples in (0, 1):
            for switch in switches:
                switch.assign(samples)
            if (line := evaluate(length)) is None:
                break
            lines.append(line | {"sampled": samples})
        if len(lines) < 2:
            for switch, value in zip(switches, before, strict=True):
                switch.assign(value)
            return None
        greedy, sampled = lines
        is_better = score(greedy) > score(sampled) and returns_differ(greedy, sampled)
        for switch in switches:
            switch.assign(int(not is_better))
        return greedy if is_better else sampled

    def _would_break_into_episode(self) -> bool:
        """Whether evaluation needs training's own copy, in an episode that is sure to end."""
        if not (self.evaluates_in_training_copy and self.collector.env.step_limit):
            return False
        return self.collector.is_mid_episode

    def _finish(self) -> bool:
        for callback in self._callbacks:
            callback.on_finish(self)
        if self._parallel:
            self._parallel.settle()
        if (
            self.env_steps
            and self._steps_to_next_line(self.env_steps - self.collector.total_rows) > 1
        ):
            self._report(self._training_line())
        if self._place.evaluated_at != self.env_steps:
            line = self._evaluate_both_ways(lambda x: self._evaluation_line(self.play(x)))
            if line is not None:
                self._report(line)
        return not self._stop_asked

    def _play(self, length: StepUnit, heatup: bool) -> bool:
        collector, unit = self.collector, type(length)
        end = unit(collector.count(unit, heatup) + length.num_steps)
        while collector.count(unit, heatup) < end.num_steps:
            before = self.env_steps
            if self._stop_asked or before >= self._max_steps:
                return False
            self._prepare(end, heatup)
            to_line = self._steps_to_next_line(before)
            allowed = math.ceil(min(to_line, (self._max_steps - before) / collector.total_rows))
            with self._doing("heatup" if heatup else "train"):
                try:
                    collector.run(end, heatup, allowed)
                except NonFiniteError as error:
                    self.spoilt_by = str(error)
                    raise
            if self.env_steps // (every := self.vis_params.log_every_steps) > before // every:
                line = self._training_line()
                collector.reset_figures()
                self._report(line)
            self._tell_progress()
        return True

    def _prepare(self, end: StepUnit, heatup: bool) -> None:
        with self._doing("compile"):
            if not (self._compiled or self.task_parameters.eager):
                for level in filter(lambda level: level.agent, self.levels):
                    with naming_level(level.name):
                        level.agent.check_compiles()
            if not self._place.started:
                self.collector.start(heatup)
                self._place.started = 1
            elif self.simulator_was_used:
                for note in replay_episodes(self.collector, self.collector.env.get_record()):
                    _LOG.warning(note)
            self.simulator_was_used = False
            if not self._compiled:
                self._compile(end, heatup)
                self._compiled = True

    def _compile(self, end: StepUnit, heatup: bool) -> None:
        """Compiles training's loop, and evaluation's beside it."""
        with ThreadPoolExecutor() as pool:
            for trace in (self.collector.trace, *(x.trace for x in self._evaluators.values())):
                if program := trace():
                    pool.submit(program)  # If it fails, so does its first real call, and says why.
        self.collector.run(end, heatup, 0)

    def _steps_to_next_line(self, env_steps: int) -> int:
        """In batched steps."""
        every = self.vis_params.log_every_steps
        return math.ceil((every - env_steps % every) / self.collector.total_rows)

    def _remaining(self, total: StepUnit, heatup: bool = False) -> StepUnit:
        return type(total)(max(total.num_steps - self.collector.count(type(total), heatup), 0))

    def _training_line(self) -> Line:
        episodes = sum(self.collector.count(EnvironmentEpisodes, x) for x in (False, True))
        metrics = as_line(self.collector.figures(), [level.name for level in self.levels])
        return {"phase": "train", "env_steps": self.env_steps, "episodes": episodes} | metrics

    def _evaluator(self, length: StepUnit) -> Evaluator:
        if length not in self._evaluators:
            collector, task = self.collector, self.env_params
            self._evaluators[length] = make_evaluator(collector, task, length, like=collector.env)
        return self._evaluators[length]

    def check_fits(
        self, env: BatchedEnvironment, subject: str = "The environment to evaluate on"
    ) -> None:
        """Refuses an environment whose observations or actions are not those of training."""
        check_fits(env, self.collector.env, subject)

    def _play_episodes(self, evaluator: Evaluator, seed: int | None = None) -> Evaluation | None:
        if seed is None:
            seed = derive_seed(self.task_parameters.seed, "evaluation", self.env_steps)
        return evaluator.play(seed, self.env_steps, lambda: self._stop_asked)

    def _evaluation_line(self, played: Evaluation | None) -> Line | None:
        return {"phase": "eval", "env_steps": self.env_steps} | played.metrics if played else None

    def _report(self, line: Line) -> None:
        for callback in self._callbacks:
            callback.on_metrics(self, line)
            if line["phase"] == "eval":
                callback.on_evaluation(self, line)

    def _tell_progress(self) -> None:
        for callback in self._callbacks:
            callback.on_progress(self)

    @contextmanager
    def _doing(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        with OWNERS.working(self), tf.device(self.device):
            yield
        self.seconds[activity] += time.perf_counter() - start
