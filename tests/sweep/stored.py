"""Results written as a trial's process would leave them."""

from tf_hrl.sweep import pool


def slot_that(run):
    """A `Slot` that has `run` give a trial's exit status, in this process."""

    class Here(pool.Slot):
        def launch(self, trial):
            self._endings.put((self, run(trial, self._attempt, self._variables)))

    return Here


def store_result(trial, value, threshold=0.9, **more):
    passed = value >= threshold
    trial.store(
        {
            "seed": trial.seed,
            "config": trial.variant.digest,
            "metric": "success_rate",
            "value": value,
            "passed": passed,
            "in_budget": True,
            "env_steps": 9000,
            "steps_to_mark": 1000 * (trial.seed + 1) if passed else None,
            "seconds_to_mark": 10.0 * (trial.seed + 1) if passed else None,
            "wall_seconds": 77.0,
            "cpu_seconds": 66.0,
            "figures": {"success_rate": value},
            **more,
        }
    )
