import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from ray.tune.schedulers import ASHAScheduler

from tests.commands import TINY, script
from tests.sweep.stored import store_result
from tf_hrl.sweep import ray_tune
from tf_hrl.sweep.ray_tune import resources_for
from tf_hrl.sweep.search import Search, search_space
from tf_hrl.sweep.trials import Trial, Variant, trials_of
from tf_hrl.sweep.worker import Attempt

TASK = '''
import os
import gin, gymnasium
import numpy as np


@gin.configurable
class Pays(gymnasium.Env):
    """Pays `pay`. If the file `crash` exists, its process dies on the seventh step, once."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, pay=1.0):
        self.pay, self.steps = pay, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        self.steps += 1
        if self.steps >= 7 and os.path.exists("crash") and os.path.exists(FIRST_CHECKPOINTS):
            os.remove("crash")
            os._exit(1)
        return self.reset()[0], self.pay, False, False, {}


FIRST_CHECKPOINTS = "s/paying,Pays.pay=1.0/seed0/checkpoints"
'''
CONFIG = f"""import paying
{TINY}
TaskParameters.eager = True
EnvironmentParameters.env = @Pays
ScheduleParameters.improve_steps = 10
PresetValidationParameters.episodes = 1
"""
RANGE = "Pays.pay = (-1.0, 1.0)"


@pytest.mark.slow
def test_a_real_search_restarts_a_lost_run_and_stops_a_poor_one(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_worker_niceness", "0")  # or other tests would starve it
    (tmp_path / "paying.py").write_text(TASK)
    (tmp_path / "paying.gin").write_text(CONFIG)
    (tmp_path / "crash").touch()
    (root := tmp_path / "s").mkdir()
    (root / ".sweep").touch()
    search = Search(Variant("", []), *search_space([RANGE], []), [0], 2, root)
    search.store([{"Pays.pay": 1.0}])
    flags = ["--gin_file", "paying.gin", "--root_dir", "s", "--search", RANGE, "--points", 2]
    flags += ["--ray", "local", "--jobs", 1, "--stop_poor_after", 4, "--no_reports"]
    done = script("sweep", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "seed 0 was lost, and will resume" in done.stdout

    best, poor = json.loads((root / "results.json").read_text())["variants"]
    assert (best["interquartile_mean"], poor["interquartile_mean"]) == (2, None)
    assert "Resuming from the checkpoint" in (tmp_path / best["runs"][0]["log"]).read_text()
    (stopped,) = poor["runs"]
    assert stopped["stopped_at"] == 4
    assert stopped["last_score"] == pytest.approx(2 * search.points()[1]["Pays.pay"], abs=0.02)
    assert "with a checkpoint at step 4" in (tmp_path / stopped["log"]).read_text()


def test_finished_runs_keep_their_scores_and_set_the_bar_for_later_ones(tmp_path, monkeypatch):
    *finished, new = trials = trials_of(Variant("td3", ["td3"]), [0, 1, 2], tmp_path)
    for trial in finished:
        store_result(trial, 9.0)
    monkeypatch.setattr(Trial, "scores", lambda trial: [(4, [5.0, 1.0][trial.seed])])
    monkeypatch.setattr(ray_tune.ray, "nodes", lambda: [{"Alive": True, "Resources": {"CPU": 1}}])
    asha = ASHAScheduler("env_steps", "score", "max", grace_period=4, reduction_factor=2)
    dealer = ray_tune._Dealer(iter(trials), 3, Attempt(), asha)
    assert Trial.from_json(dealer.suggest("new")["trial"]).root == new.root
    assert [trial.result()["value"] for trial in finished] == [9, 9]
    asha.on_trial_add(None, known := SimpleNamespace(trial_id="new"))
    assert asha.on_trial_result(None, known, {"env_steps": 4, "score": 2.9}) == "STOP"

    dealer.stop()  # as on Ctrl-C
    with new.lock():
        dealer.on_trial_complete("new", {"ended": False})
        assert (dealer.stop_all(), dealer.suggest("next")) == (False, None)
    assert (dealer.stop_all(), new.result()) == (True, {})


@pytest.mark.parametrize(
    ("binding", "flag", "node", "expected"),
    [
        ("", None, {"CPU": 8}, {"cpu": 1, "gpu": 0}),
        ("", None, {"CPU": 8, "GPU": 1}, {"cpu": 1, "gpu": 1}),
        ("TaskParameters.device = 'GPU'", None, {"CPU": 8}, {"cpu": 1, "gpu": 1}),
        ("train.threads = 4", "cpu", {"CPU": 8, "GPU": 1}, {"cpu": 4, "gpu": 0}),
        ("EnvironmentParameters.processes = 16", None, {"CPU": 8}, {"cpu": 8, "gpu": 0}),
    ],
)
def test_a_run_reserves_what_its_config_uses(binding, flag, node, expected):
    trial = Trial(Variant("td3", ["td3"], [binding]), 0, Path("seed0"))
    assert resources_for(trial, flag, [node]) == expected
