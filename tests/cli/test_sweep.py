import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.commands import SCRIPTS, TINY, command, script, weights
from tests.report.written import write_run
from tests.sweep.stored import slot_that, store_result
from tf_hrl.config import preset_headers
from tf_hrl.report.tables import number
from tf_hrl.sweep import pool
from tf_hrl.sweep.summary import Summary
from tf_hrl.sweep.worker import run_trial

TINY_HIERARCHY = """
train.graph_manager = @HRLGraphManager()
HRLGraphManager.agents_params = [@level_0/AgentParameters(), @level_1/AgentParameters()]
HRLGraphManager.consecutive_steps_to_run_each_level = [1, 2]
EnvironmentParameters.env = 'tf_hrl/PointMaze-v0'
EnvironmentParameters.max_frames = 4
AgentParameters.agent = @RandomAgent
level_1/AgentParameters.in_action_space = @GoalSpace()
TaskParameters.eager = True
ScheduleParameters.improve_steps = 10000000
ScheduleParameters.steps_between_evaluation_periods = 4
ScheduleParameters.evaluation_steps = @EnvironmentEpisodes()
EnvironmentEpisodes.num_steps = 1
VisualizationParameters.tensorboard = False
PresetValidationParameters.metric = 'level_1/goal_distance'
PresetValidationParameters.threshold = 0.01
"""

# Each copy has more gravity than the one before it, and the second process to make any is killed.
COUNTED = """
import itertools, os, pathlib, gin, gymnasium
copies = itertools.count(1)
with open("parents", "a") as file:
    print(os.getppid(), file=file)

@gin.configurable(module="counted")
def make():
    if len(pathlib.Path("parents").read_text().split()) == 2:
        os.kill(os.getpid(), 9)
    return gymnasium.make("Pendulum-v1", g=next(copies))
"""


@pytest.fixture
def pretend(monkeypatch, tmp_path):
    """Trials take their value from `values`, or crash on None, instead of training."""
    monkeypatch.chdir(tmp_path)
    values, launched = {}, []

    def launch(trial, attempt, variables):
        launched.append(trial)
        values["variables"] = [*values.get("variables", []), variables]
        value = values.get(trial.seed, 1.0)
        if value is not None:
            store_result(trial, value)
        return int(value is None)

    monkeypatch.setattr(pool, "Slot", slot_that(launch))
    return values, launched


def sweep(*arguments):
    return command("sweep", "--no_reports", *arguments)


def test_the_table_has_every_seed_and_a_miss_exits_with_1(pretend, capsys, tmp_path):
    pretend[0].update({1: 0.2, 2: 0.91, 3: 0.94})
    assert sweep("--gin_file", "hiro_point_maze") == 1
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "1 0.2 MISSED - - 77 s 66 s" in rows
    assert "3 0.94 met 4,000 40 s 77 s 66 s" in rows
    assert any(": 0.95 [" in row and row.endswith("met in 4 of 5 seeds.") for row in rows)
    stored = json.loads((tmp_path / "runs/sweep-hiro_point_maze/results.json").read_text())
    assert stored["variants"][0]["interquartile_mean"] == pytest.approx(0.95)


def test_only_what_is_missing_or_failed_runs_again(pretend, capsys):
    values, launched = pretend
    values[1] = None
    arguments = ["--gin_file", "hiro_point_maze", "--grid", "TD3Agent.tau = [0.1, 0.2]", "--seeds"]
    assert sweep(*arguments, "0-1") == 1
    assert "Seed 1 failed: Its process exited with status 1" in capsys.readouterr().out
    assert len(launched) == 4
    values.clear()
    assert sweep(*arguments, "0-2") == 0
    assert [trial.seed for trial in launched[4:]] == [1, 1, 2, 2]


def test_overrides_get_a_folder_of_their_own_and_a_longer_run_does_not(pretend, tmp_path):
    for more in ([], ["--max_steps", 9], ["--gin_param", "TD3Agent.tau = 0.5"]):
        assert sweep("--gin_file", "td3", "--seeds", 0, *more) == 0
    stock, longer, overridden = (trial.root for trial in pretend[1])
    assert stock == longer != overridden


def test_each_preset_meets_each_task_under_the_gin_files(pretend, tmp_path):
    (tmp_path / "own.gin").write_text("AgentParameters.memory_size = 7")
    flags = ["--gin_file", "own.gin", "--env", "A-v0", "--env", "B-v0", "--seeds", 0]
    assert sweep("--preset", "td3", "sac", *flags) == 0
    assert [str(trial.root.parent) for trial in pretend[1]] == [
        f"runs/{next((tmp_path / 'runs').iterdir()).name}/{preset}+own-{env}"
        for env in ("A-v0", "B-v0")
        for preset in ("td3", "sac")
    ]
    assert {x.variant.config().value("AgentParameters.memory_size") for x in pretend[1]} == {7}


def test_a_grid_is_compared_unless_it_changes_the_task(pretend, capsys):
    for setting, is_compared in (("num_envs", True), ("max_frames", False)):
        grid = f"EnvironmentParameters.{setting} = [1, 2]"
        assert sweep("--gin_file", "td3", "--grid", grid, "--seeds", 0) == 0
        assert ("Probability of improvement" in capsys.readouterr().out) == is_compared


def test_a_dataset_reaches_the_runs_and_other_episodes_train_again(pretend, tmp_path):
    for episodes in ("these", "these", "those"):
        (tmp_path / "a.npz").write_text(episodes)
        assert sweep("--gin_file", "gcbc", "--env", "A-v0", "--dataset", "a.npz", "--seeds", 0) == 0
    paths = [x.variant.config().value("DatasetParameters.path") for x in pretend[1]]
    assert paths == ["a.npz", "a.npz"]


def test_a_variant_that_lost_a_seed_has_no_mean(pretend, capsys, tmp_path):
    pretend[0][1] = None
    assert sweep("--gin_file", "td3", "--seeds", "0-2", "--root_dir", "s") == 1
    printed = capsys.readouterr().out
    assert "No mean: only 2 of 3 seeds have a score." in printed
    assert "Interquartile" not in printed
    (stored,) = json.loads((tmp_path / "s/results.json").read_text())["variants"]
    assert (stored["interquartile_mean"], stored["interval"], stored["seeds"]) == (None, None, 3)


def test_by_default_each_gpu_gets_one_run_at_a_time(pretend, monkeypatch, capsys):
    monkeypatch.setattr(pool.shutil, "which", lambda name: name)
    monkeypatch.setattr(pool, "_count_gpus", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    assert sweep("--gin_file", "td3", "--seeds", "0-2") == 0
    assert "up to 3 at a time" in capsys.readouterr().out
    assert sweep("--gin_file", "td3", "--seeds", "3", "--device", "cpu") == 0
    cards = [x.get("CUDA_VISIBLE_DEVICES") for x in pretend[0]["variables"]]
    assert cards == ["4", "5", "7", None]


def test_a_sweep_ends_with_one_report_on_its_runs(pretend, tmp_path):
    with pool.claimed(tmp_path / "s"):
        for seed in (0, 1):
            write_run(tmp_path / f"s/td3/seed{seed}", seed=seed, periods=0)
    assert command("sweep", "--gin_file", "td3", "--seeds", "0-1", "--root_dir", "s") == 0
    assert "<td>seed1</td>" in (tmp_path / "s/report/index.html").read_text()


def test_quick_runs_the_quick_presets_on_one_seed(pretend, monkeypatch, tmp_path):
    files = {name: tmp_path / f"{name}.gin" for name in ("short", "long")}
    for path, minutes in zip(files.values(), (1, 9), strict=True):
        path.write_text(f"# A.\n# Time: {minutes} min\nPresetValidationParameters.threshold = 1\n")
    monkeypatch.setattr(preset_headers, "presets", lambda: files)
    assert sweep("--quick") == 0
    assert [trial.label for trial in pretend[1]] == ["short, seed 0"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gin_file", "td4"], "Did you mean td3?"),
        (["--gin_file", "td3", "--gin_param", "train.workers = 2"], "one process"),
        (["--gin_file", "td3", "--jobs", "0"], "--jobs"),
        (["--gin_file", "td3", "--search", "TD3Agent.tau = (0, 1.0)"], "Add --ray local"),
        (["--gin_file", "td3", "--ray", "local", "--points", "3"], "Add a --search"),
        (["--gin_file", "td3", "--ray", "local", "--stop_poor_after", "0"], "at least 1"),
        (["--quick", "--ray", "local", "--stop_poor_after", "9"], "cannot compare"),
        (["--gin_file", "td3", "--max_steps", "9", "--grid", "train.max_steps = [1]"], "same run"),
        (["--gin_file", "td3", "--ray", "local", "--device", "gpu:1"], "Ray picks"),
        (["--gin_file", "td3", "--ray", "ray://host:1"], "HOST:PORT"),
        (["--gin_file", "td3", "--stop_at_mark"], "needs a mark"),
        ([], "Say what to train"),
        (["--quick", "--preset", "td3"], "Say what to train"),
        (["--quick", "--dataset", "a.npz"], "its own task"),
        (["--preset", "td3", "gin/td3.gin"], "td3 comes twice"),
        (["--preset", "td3", "dqn"], "Give them one value, with --env."),
        (["--preset", "hiro", "hiro_point_maze"], "metric is 'return_mean' in hiro and"),
        (["--preset", "td3", "sac", "--ray", "local", "--search", "A.b = (0, 1)"], "one preset"),
        (["--gin_file", "gcbc", "--dataset", "a.npz"], "Add --env"),
        (["--gin_file", "td3", "--dataset", "a.npz", "--dataset", "b.npz"], "one --dataset"),
        (["--gin_file", "td3", "--root_dir", "."], "holds no sweep"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(pretend, capsys, tmp_path, arguments, message):
    (tmp_path / "notes.txt").touch()
    assert sweep(*arguments) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_without_ray_the_error_says_what_to_install(pretend, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert sweep("--gin_file", "td3", "--ray", "local") == 2
    assert 'pip install ".[ray]"' in capsys.readouterr().err


def test_a_run_that_was_stopped_early_is_resumed_by_a_plain_sweep(pretend, tmp_path):
    assert sweep("--gin_file", "hiro_point_maze", "--seeds", "0-1") == 0
    first, second = pretend[1]
    first.store({"wall_seconds": 3.0})
    first.store_ending(stopped_at=4000)
    summary = Summary.of([first, second])
    assert "0 - stopped early - - 3" in " ".join(str(summary).split())
    assert (summary.mean, summary.has_miss) == (None, False)
    assert sweep("--gin_file", "hiro_point_maze", "--seeds", "0-1") == 0
    assert pretend[1] == [first, second, first]


def test_a_folder_takes_one_sweep_at_a_time(pretend, capsys, tmp_path):
    with pool.claimed(tmp_path / "s"):
        assert sweep("--gin_file", "td3", "--root_dir", "s") == 2
    assert "Another sweep" in capsys.readouterr().err


def launch_here(trial, attempt, variables):
    """Runs a trial in this process, where TensorFlow has loaded already."""
    trial.root.parent.mkdir(exist_ok=True)
    run_trial(trial, attempt, time.time())
    return 0


def test_a_refused_config_stops_the_sweep_with_its_message(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(pool, "Slot", slot_that(launch_here))
    wrong = ["--gin_param", "TD3Agent.batch_size = 'big'"]
    assert sweep("--gin_file", "td3", *wrong, "--jobs", 1, "--root_dir", tmp_path) == 2
    assert "error: td3, seed 0: TD3Agent.batch_size must be" in capsys.readouterr().err
    assert [path.name for path in tmp_path.glob("td3/seed*")] == ["seed0.json"]


@pytest.mark.slow
def test_a_real_comparison_goes_on_without_a_misfit(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(pool, "Slot", slot_that(launch_here))
    monkeypatch.chdir(tmp_path)
    more = "TaskParameters.eager = True\ntrain.report = True\n"
    (tmp_path / "tiny.gin").write_text(f"{TINY}{more}PresetValidationParameters.episodes = 3")
    flags = ["--env", "Pendulum-v1", "--seeds", 0, "--jobs", 1, "--root_dir", "s"]
    flags += ["--gin_param", "EnvironmentParameters.max_frames = 2"]
    assert command("sweep", "--preset", "dqn", "tiny.gin", *flags) == 2
    assert "dqn on Pendulum-v1: level_0: DQNAgent needs discrete" in capsys.readouterr().err
    value = json.loads((tmp_path / "s/tiny-Pendulum-v1/seed0.json").read_text())["value"]
    for report in ("s/report", "s/tiny-Pendulum-v1/seed0/report"):
        page = (tmp_path / report / "index.html").read_text()
        assert f"<td>{number(value)}</td>\n<td>3</td>" in page


@pytest.mark.slow
def test_a_finished_run_is_never_reported_under_another_config(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(pool, "Slot", slot_that(launch_here))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny.gin").write_text(f"import swept\n{TINY}TaskParameters.eager = True\n")
    (tmp_path / "swept.py").write_text("PAY = 1\n")
    plain = ["--gin_file", "tiny.gin", "--seeds", "0", "--root_dir", "s"]
    own = [*plain, "--gin_param", "TD3Agent.discount = 0.5"]
    assert sweep(*own, "--max_steps", 8) == 0
    result = (tmp_path / "s/tiny/seed0.json").read_text()
    for other, message in [
        ([*own, "--max_steps", 4], "another length"),
        (own, "another length"),
        ([*plain, "--max_steps", 8], "TD3Agent.discount"),
    ]:
        assert sweep(*other) == 2
        assert message in capsys.readouterr().err
        assert (tmp_path / "s/tiny/seed0.json").read_text() == result
    (tmp_path / "swept.py").write_text("PAY = 7\n")
    assert sweep(*own, "--max_steps", 8) == 2
    assert "the module swept changed" in capsys.readouterr().err
    assert sweep(*own, "--max_steps", 10, "--accept_changes") == 0


@pytest.mark.slow
def test_a_real_sweep_is_stopped_resumed_and_judged(tmp_path, capsys, monkeypatch):
    (tmp_path / "tiny.gin").write_text(TINY_HIERARCHY)
    root = tmp_path / "sweep[1] *? 100%s é"
    arguments = ["--gin_file", tmp_path / "tiny.gin", "--seeds", "3", "--root_dir", root]
    metrics = root / "tiny/seed3/metrics.jsonl"
    line = [sys.executable, SCRIPTS / "sweep.py", "--no_reports", *arguments]
    with subprocess.Popen(line) as first:
        while first.poll() is None and not (metrics.exists() and metrics.stat().st_size):
            time.sleep(0.05)
        first.send_signal(signal.SIGTERM)
    assert first.returncode == 143
    stopped = json.loads((root / "tiny/seed3.json").read_text())

    monkeypatch.setattr(pool, "Slot", slot_that(launch_here))
    assert sweep(*arguments, "--stop_at_mark") == 0
    assert "Resuming from the checkpoint" in capsys.readouterr().out
    assert "Stopped, with a checkpoint" in (root / "tiny/seed3.log").read_text()
    result = json.loads((root / "results.json").read_text())["variants"][0]["runs"][0]
    assert (result["seed"], result["passed"], result["steps_to_mark"]) == (3, True, 4)
    assert result["figures"]["episodes"] == 50
    assert result["value"] == result["figures"]["levels"][1]["goal_distance"]
    assert result["cpu_seconds"] > stopped["cpu_seconds"] > 0
    assert not (root / "tiny/seed3/report").exists()


@pytest.mark.slow
def test_seeds_share_a_process_but_no_state_and_outlive_one_that_is_killed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny.gin").write_text(
        f"import counted\n{TINY}TaskParameters.eager = True\n"
        "EnvironmentParameters.env = @counted.make\nPresetValidationParameters.episodes = 1"
    )
    (tmp_path / "counted.py").write_text(COUNTED)
    assert sweep("--gin_file", "tiny.gin", "--seeds", "0-2", "--jobs", 1, "--root_dir", "s") == 1
    assert "killed by signal 9" in json.loads(Path("s/tiny/seed1.json").read_text())["error"]
    first, _, last = Path("parents").read_text().split()
    assert first == last != str(os.getpid())
    assert (
        script("train", "--gin_file=tiny.gin", "--seed=2", "--root_dir=r", cwd=".").returncode == 0
    )
    assert weights(Path("s/tiny/seed2")) == weights(Path("r"))


@pytest.mark.slow
def test_a_run_never_passes_for_one_that_began_from_newer_weights(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(pool, "Slot", slot_that(launch_here))
    monkeypatch.chdir(tmp_path)
    Path("tiny.gin").write_text(f"{TINY}TaskParameters.eager = True\ntrain.export = 'last'\n")
    flags = [
        "--gin_file=tiny.gin",
        "--gin_param=train.init_from = 'a'",
        "--seeds=0",
        "--root_dir=s",
    ]
    for steps, status in [(4, 0), (4, 0), (8, 2)]:
        assert command("train", "--gin_file=tiny.gin", "--root_dir=a", "--max_steps", steps) == 0
        assert sweep(*flags) == status
    assert "took weights from a run that has changed" in capsys.readouterr().err
