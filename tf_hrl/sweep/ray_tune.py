"""Runs a sweep on Ray Tune, which places, restarts and stops the trials, with Optuna's points."""

import dataclasses
import logging
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import optuna
import ray
from optuna import distributions
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Repeater
from ray.tune.search.optuna import OptunaSearch
from ray.tune.search.repeater import TRIAL_INDEX

from tf_hrl.core.errors import UsageError
from tf_hrl.core.signals import stopping_on_signals
from tf_hrl.sweep.ray_trial import TrialRunner
from tf_hrl.sweep.search import Point, Range, Search
from tf_hrl.sweep.summary import describe_result
from tf_hrl.sweep.trials import Trial

RESTARTS = 3
_GOAL = {"metric": "score", "mode": "max"}

TrialOf = Callable[[dict[str, Any]], Trial]


@dataclasses.dataclass(frozen=True)
class RaySweep:
    """Both ways to run return the signal that stopped them, if any, and raise a refused config."""

    root: Path
    jobs: int | None
    device: str | None
    stop_poor_after: int | None

    def run_trials(self, trials: Sequence[Trial]) -> int | None:
        # The scheduler compares with the trials that are done, so it must be told of them.
        waiting = [x for x in trials if self.stop_poor_after or not x.is_done()]
        if all(map(Trial.is_done, waiting)):
            return None
        space = {"index": tune.grid_search(list(range(len(waiting))))}
        return self._fit(_Progress(lambda config: waiting[config["index"]], len(waiting)), space)

    def run_search(self, search: Search) -> int | None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space = {name: _distribution(each) for name, each in search.ranges.items()}
        space |= {
            name: distributions.CategoricalDistribution(x) for name, x in search.choices.items()
        }
        points = search.points()
        # With the seed of an earlier command, it would draw that one's first points again.
        searcher = OptunaSearch(
            _for_tune(space),
            points_to_evaluate=[*map(_for_tune, points)],
            seed=len(points),
            **_GOAL,
        )
        samples = max(search.count, len(points)) * len(search.seeds)
        repeated = Repeater(searcher, len(search.seeds))
        return self._fit(_SearchProgress(search, samples), search_alg=repeated, num_samples=samples)

    def _fit(self, progress: "_Progress", space: Any = None, **searching: Any) -> int | None:
        gpus = int((self.device or "").startswith("gpu"))
        if gpus and not ray.cluster_resources().get("GPU"):
            raise UsageError(
                "The Ray cluster has no GPU. Leave out --device, or add a node with one."
            )
        runner = tune.with_parameters(
            TrialRunner,
            trial_of=progress.trial_of,
            working_folder=os.getcwd(),
            device="gpu" if gpus else self.device,  # Ray shows each trial its own GPU as the first.
            stops_poor=bool(self.stop_poor_after),
        )
        _quiet_tune()
        tuner = tune.Tuner(
            tune.with_resources(runner, {"cpu": 1, "gpu": gpus}),
            param_space=space,
            tune_config=tune.TuneConfig(
                scheduler=self._scheduler(), max_concurrent_trials=self.jobs, **searching
            ),
            run_config=tune.RunConfig(
                name=".ray",
                storage_path=str(self.root.resolve()),
                failure_config=tune.FailureConfig(max_failures=RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                callbacks=[progress],
                stop=progress.stopper,
                verbose=0,
            ),
        )
        with stopping_on_signals(progress.stopper.stop) as signals, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(Mean of empty|All-NaN) slice")  # failed runs
            tuner.fit()
        for trial, steps in progress.stopped_early:
            trial.store_early_stop(steps)
        if progress.refusal:
            raise UsageError(progress.refusal)
        return signals[0] if signals else None

    def _scheduler(self) -> ASHAScheduler | None:
        if not self.stop_poor_after:
            return None
        return ASHAScheduler(
            time_attr="env_steps",
            grace_period=self.stop_poor_after,
            reduction_factor=2,
            max_t=self.stop_poor_after * 2**40,
            stop_last_trials=False,
            **_GOAL,
        )


class _Stopper(tune.Stopper):
    """Ends the whole sweep on request."""

    is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.is_stopped


class _Progress(tune.Callback):
    """Prints each trial's end, and keeps what must be stored or raised afterwards."""

    def __init__(self, trial_of: TrialOf, total: int) -> None:
        self.trial_of, self.stopper = trial_of, _Stopper()
        self.stopped_early: list[tuple[Trial, int]] = []
        self.refusal: str | None = None
        self._done, self._total = 0, total

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        ours, last = self.trial_of(trial.config), trial.last_result
        if refusal := last.get("refusal"):
            self.refusal = refusal
            self.stopper.stop()
        elif last.get("ended") or ours.is_done():
            self._count(ours, describe_result(ours.stored()))
        else:
            self.stopped_early.append((ours, last["env_steps"]))
            self._count(ours, describe_result({"stopped_at": last["env_steps"]}))

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        label = self.trial_of(trial.config).label
        print(f"{label} was lost, and will resume from its last checkpoint.", flush=True)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        ours = self.trial_of(trial.config)
        reason = str(trial.get_error()).strip().rpartition("\n")[2]
        ours.store_failure(f"Ray could not run it. {reason}")
        self._count(ours, describe_result(ours.stored()))

    def _count(self, trial: Trial, outcome: str) -> None:
        self._done += 1
        print(f"[{self._done}/{self._total}] {trial.label}: {outcome}", flush=True)


class _SearchProgress(_Progress):
    """Also stores each point as it begins, so that the same command resumes the search."""

    def __init__(self, search: Search, total: int) -> None:
        super().__init__(lambda x: search.trials_at(_point(x))[x[TRIAL_INDEX]], total)
        self._search, self._known = search, search.points()

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        points = [_point(each.config) for each in trials if each.config[TRIAL_INDEX] == 0]
        self._search.store([*self._known, *points[len(self._known) :]])


def _distribution(span: Range) -> distributions.BaseDistribution:
    kind: Any = distributions.IntDistribution if span.is_whole else distributions.FloatDistribution
    return kind(span.low, span.high, log=span.log)


def _for_tune(point: Point) -> dict[str, Any]:
    """Tune takes the / of a scope for a nested dict."""
    return {name.replace("/", ":"): value for name, value in point.items()}


def _point(config: dict[str, Any]) -> Point:
    return {name.replace(":", "/"): x for name, x in config.items() if name != TRIAL_INDEX}


def _quiet_tune() -> None:
    """The runs keep their own metrics and logs, and the command handles its own signals."""
    os.environ |= {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}
    os.environ["RAY_AIR_NEW_OUTPUT"] = "0"  # The newer one prints its tables whatever `verbose` is.
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
