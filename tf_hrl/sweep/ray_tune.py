"""Runs trials on Ray Tune, which places them, restarts those that are lost, and stops poor ones."""

import logging
import os
import queue
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import filelock
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from tf_hrl.core.errors import UsageError
from tf_hrl.core.signals import stopping_on_signals
from tf_hrl.graph import Callback
from tf_hrl.sweep.pool import collect
from tf_hrl.sweep.summary import describe_result
from tf_hrl.sweep.trials import Trial
from tf_hrl.sweep.worker import Attempt, run_trial

_RESTARTS = 3
_SECONDS_PER_STEP = 1  # Tune can stop a trial only between its steps.
_LOG = logging.getLogger(__name__)


def run_on_tune(
    trials: Iterator[Trial],
    total: int,
    root: Path,
    jobs: int | None,
    attempt: Attempt,
    stop_poor_after: int | None,
) -> int | None:
    """Runs those that have not ended. Returns the signal that stopped it, and raises a refusal."""
    scheduler = None
    if stop_poor_after:
        scheduler = ASHAScheduler(
            time_attr="env_steps",
            metric="score",
            mode="max",
            grace_period=stop_poor_after,
            reduction_factor=2,
            max_t=stop_poor_after * 2**40,
            stop_last_trials=False,
        )
    dealer = _Dealer(trials, total, attempt, scheduler)
    runner = tune.with_parameters(_Runner, attempt=attempt, working_folder=os.getcwd())
    # The runs keep their own metrics and logs, and the command handles its own signals.
    os.environ |= {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}
    os.environ["TUNE_DISABLE_STRICT_METRIC_CHECKING"] = "1"  # Most steps have no new score.
    os.environ["RAY_AIR_NEW_OUTPUT"] = "0"  # The newer one prints its tables whatever `verbose` is.
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    tuner = tune.Tuner(
        tune.with_resources(runner, lambda config: config["resources"]),
        tune_config=tune.TuneConfig(
            search_alg=dealer, scheduler=scheduler, num_samples=-1, max_concurrent_trials=jobs
        ),
        run_config=tune.RunConfig(
            name=".ray",
            storage_path=str(root.resolve()),
            failure_config=tune.FailureConfig(max_failures=_RESTARTS),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            stop=dealer,
            callbacks=[_Losses()],
            verbose=0,
        ),
    )
    with stopping_on_signals(dealer.stop) as signals:
        tuner.fit()
    if dealer.refusal:
        raise dealer.refusal
    return signals[0] if signals else None


def resources_for(trial: Trial, wanted: str | None, nodes: list[dict[str, Any]]) -> dict[str, int]:
    """Returns the CPUs and GPUs that a run reserves, given what each of the cluster's nodes has."""
    device, has_gpus = trial.variant.device(wanted), any(node.get("GPU") for node in nodes)
    if device == "gpu" and not has_gpus:
        _LOG.warning("The Ray cluster has no GPU now, so the runs wait for a node that has one.")
    most = max(int(node.get("CPU", 0)) for node in nodes) or trial.variant.cpus
    uses_gpu = device == "gpu" or (device == "auto" and has_gpus)
    return {"cpu": min(trial.variant.cpus, most), "gpu": int(uses_gpu)}


class _Reporter(Callback):
    """Hands each evaluation's score to Tune, and holds the model until Tune has decided."""

    def __init__(self) -> None:
        self.reports: queue.Queue[dict[str, Any]] = queue.Queue()
        self.decided, self.must_stop = threading.Event(), False

    def on_evaluation(self, model: Any, line: dict[str, Any]) -> None:
        if (score := model.graph.preset_validation_params.value(line)) is not None:
            self.decided.clear()
            steps = line["env_steps"] + model.run.race_steps
            self.reports.put({"env_steps": steps, "score": score})
            if not self.must_stop:
                self.decided.wait()
        self.on_progress(model)

    def on_progress(self, model: Any) -> None:
        if self.must_stop:
            model.stop()


class _Runner(tune.Trainable):
    """Trains a trial's `Model` on a thread, so that Tune's steps can return meanwhile.

    The run keeps its own checkpoints, so when Tune starts a lost trial again, it resumes.
    """

    def setup(self, config: dict[str, Any], attempt: Attempt, working_folder: str) -> None:
        os.chdir(working_folder)
        trial, self._reporter = Trial.from_json(config["trial"]), _Reporter()
        trial.root.parent.mkdir(parents=True, exist_ok=True)
        with trial.log.open("ab") as log:
            for standard in (1, 2):
                os.dup2(log.fileno(), standard)
        for steps, score in trial.scores():  # of an earlier attempt
            self._reporter.reports.put({"env_steps": steps, "score": score})
        self._thread = threading.Thread(target=self._train, args=(trial, attempt))

    def step(self) -> dict[str, Any]:
        if self._reporter.reports.empty():  # Tune has heard everything, and wants more.
            self._reporter.decided.set()
            if self._thread.ident is None:
                self._thread.start()
        try:
            return self._reporter.reports.get(timeout=_SECONDS_PER_STEP)
        except queue.Empty:
            return {"ended": False}

    def cleanup(self) -> None:
        self._reporter.must_stop = True
        self._reporter.decided.set()
        if self._thread.ident is not None:
            self._thread.join()

    def _train(self, trial: Trial, attempt: Attempt) -> None:
        try:
            run_trial(trial, attempt, time.time(), [self._reporter])
        finally:
            self._reporter.reports.put({"done": True, "ended": True})


class _Dealer(Searcher, tune.Stopper):
    """Gives Tune the trials one by one, records how each ends, and stops them all on request."""

    def __init__(
        self, trials: Iterator[Trial], total: int, attempt: Attempt, scheduler: ASHAScheduler | None
    ) -> None:
        super().__init__()
        self._trials, self._total, self._attempt, self._asha = trials, total, attempt, scheduler
        self._open: dict[str, Trial] = {}
        self._stopping: list[tuple[Trial, dict[str, Any]]] = []  # while they write a checkpoint
        self._done, self._is_stopped = 0, False
        self.refusal: UsageError | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune saves its searcher, but a sweep resumes from its own files.

    def stop(self) -> None:
        self._is_stopped = True

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self._settle() and (trial := self._next_to_run()):
            self._open[trial_id] = trial
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            resources = resources_for(trial, self._attempt.device, nodes)
            return {"trial": trial.to_json(), "resources": resources}
        return None if self._open or self._stopping else Searcher.FINISHED

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial, result = self._open.pop(trial_id), result or {}
        if error:
            trial.store_ending(error=f"Ray lost its process {_RESTARTS + 1} times.")
        if error or result.get("ended"):
            try:
                collect(trial)
                self._announce(trial)
            except UsageError as refusal:
                self.refusal, self._is_stopped = refusal, True
        elif self._is_stopped:
            self._stopping.append((trial, {}))
        else:
            ending = {"stopped_at": result["env_steps"], "last_score": result["score"]}
            self._stopping.append((trial, ending))

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return self._is_stopped

    def stop_all(self) -> bool:
        """Tune gives its trials only seconds after this, so it waits for their checkpoints."""
        is_settled = self._settle()
        return self._is_stopped and is_settled and not any(map(_is_running, self._open.values()))

    def _next_to_run(self) -> Trial | None:
        while not self._is_stopped and (trial := next(self._trials, None)):
            if trial.root in {each.root for each in self._open.values()}:
                self._total -= 1  # Two points of a search have rounded to one.
            elif trial.is_done() or (self._asha and "stopped_at" in trial.result()):
                self._announce(trial)
                self._remind_scheduler_of(trial)
            else:
                return trial
        return None

    def _remind_scheduler_of(self, trial: Trial) -> None:
        """Later runs are compared with this one, which the scheduler can no longer stop."""
        if self._asha:
            self._asha.on_trial_add(None, past := SimpleNamespace(trial_id=str(trial.root)))
            for steps, score in trial.scores():
                self._asha.on_trial_result(None, past, {"env_steps": steps, "score": score})

    def _settle(self) -> bool:
        """Records the trials that have stopped by now. Returns whether all have."""
        for trial, ending in [x for x in self._stopping if not _is_running(x[0])]:
            self._stopping.remove((trial, ending))
            if ending:
                if not trial.is_done():
                    trial.store_ending(**ending)
                self._announce(trial)
        return not self._stopping

    def _announce(self, trial: Trial) -> None:
        self._done += 1
        outcome = describe_result(trial.result())
        print(f"[{self._done}/{self._total}] {trial.label}: {outcome}", flush=True)


class _Losses(tune.Callback):
    """Says when Tune starts a trial again."""

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        label = Trial.from_json(trial.config["trial"]).label
        print(f"{label} was lost, and will resume from its last checkpoint.", flush=True)


def _is_running(trial: Trial) -> bool:
    try:
        with trial.lock().acquire(blocking=False):
            return False
    except filelock.Timeout:
        return True
