"""A trial as Ray Tune sees it. It runs in the same process of its own as in a plain sweep."""

import math
import os
import subprocess
import time
from collections.abc import Callable
from typing import Any

from ray import tune

from tf_hrl.sweep import pool
from tf_hrl.sweep.trials import Trial

_POLL_SECONDS = 1
_POLLS_PER_STEP = 2  # Tune can stop a trial only between steps.


class TrialRunner(tune.Trainable):
    """Reports a run's evaluations one by one, from its first, and then its result.

    The run keeps its own checkpoints, so when Tune starts a lost trial again, it resumes. A trial
    that has ended is only read, which tells the search and the scheduler of an earlier command.
    """

    def setup(
        self,
        config: dict[str, Any],
        trial_of: Callable[[dict[str, Any]], Trial],
        working_folder: str,
        device: str | None,
        stops_poor: bool,
    ) -> None:
        os.chdir(working_folder)
        self._trial = trial = trial_of(config)
        self._latest: dict[str, Any] = {"env_steps": 0, "score": math.nan}
        self._waiting: list[tuple[int, float]] = []
        has_ended = trial.is_done() or (stops_poor and trial.was_stopped_early())
        self._process: subprocess.Popen | None = None if has_ended else pool.launch(trial, device)

    def step(self) -> dict[str, Any]:
        for _ in range(_POLLS_PER_STEP):
            has_ended = self._process is None or self._process.poll() is not None
            self._waiting = self._waiting or self._trial.scores(after=self._latest["env_steps"])
            if self._waiting:
                self._latest["env_steps"], self._latest["score"] = self._waiting.pop(0)
                break
            if has_ended:
                return self._latest | self._result()
            time.sleep(_POLL_SECONDS)
        return dict(self._latest)

    def cleanup(self) -> None:
        if self._process:
            self._process.terminate()
            self._process.wait()

    def _result(self) -> dict[str, Any]:
        trial, refusal = self._trial, None
        if self._process:
            status = self._process.returncode
            if pool.is_lost(trial, status):
                raise RuntimeError(f"The process of {trial.label} ended with status {status}.")
            refusal = pool.collect(trial, status)
        result = trial.stored()
        score = result.get("value", math.nan if "error" in result else None)
        judged = {} if score is None else {"score": score}
        return judged | {"done": True, "ended": True, "refusal": refusal}
