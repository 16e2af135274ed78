"""A run that is stopped within a subgoal and resumed ends like an unbroken one."""

import os
import shutil
import signal

import pytest

import tf_hrl
from tests.api.tiny import lines, weights_of
from tests.commands import TINY, command, metrics, script, weights
from tf_hrl.api import run, training
from tf_hrl.config.reading import read_config
from tf_hrl.graph import Callback
from tf_hrl.runs.checkpoints import Checkpoints
from tf_hrl.runs.folder import RunFolder

TWO_LEVELS = """
train.graph_manager = @HRLGraphManager()
train.report = False
HRLGraphManager.agents_params = [@level_0/AgentParameters(), @level_1/AgentParameters()]
HRLGraphManager.consecutive_steps_to_run_each_level = 4
EnvironmentParameters.num_envs = 2
EnvironmentParameters.max_frames = 18
AgentParameters.memory_size = 100
level_1/AgentParameters.in_action_space = @GoalSpace()
GoalSpace.indices = [0, 1]
GoalSpace.relative = True
TD3Agent.hidden_sizes = [8]
TD3Agent.batch_size = 4
PPOAgent.hidden_sizes = [8]
PPOAgent.batch_size = 4
PPOAgent.rollout_steps = 6
PPOAgent.epochs = 2
ScheduleParameters.heatup_steps = 16
ScheduleParameters.improve_steps = 320
ScheduleParameters.steps_between_evaluation_periods = 80
VisualizationParameters.log_every_steps = 50
"""
PPO_OVER_TD3_ON_A_TENSOR_TASK = """
EnvironmentParameters.env = 'tf_hrl/PointMaze-v0'
level_0/AgentParameters.agent = @PPOAgent
level_1/AgentParameters.agent = @TD3Agent
"""
TD3_OVER_PPO_ON_GYMNASIUM = """
import my_pendulum
EnvironmentParameters.env = @pendulum
pendulum.g = 5
level_0/AgentParameters.agent = @TD3Agent
level_1/AgentParameters.agent = @PPOAgent
"""
MY_PENDULUM = """
import gin, gymnasium

@gin.configurable
def pendulum(g):
    print("my own output")
    return gymnasium.make("Pendulum-v1", g=g)
"""


@pytest.fixture
def signal_at(monkeypatch):
    """Has the next `train` command signal its own process at a given line of metrics."""

    def signal_at(env_steps, number):
        class Signaller(Callback):
            def on_metrics(self, graph, line):
                if line["env_steps"] == env_steps:
                    os.kill(os.getpid(), number)

        def train(*args, **kwargs):
            monkeypatch.undo()
            return training.train(*args, callbacks=[Signaller()], **kwargs)

        monkeypatch.setattr(training, "train", train)

    return signal_at


def assert_same_run(resumed, unbroken):
    assert metrics(resumed) == metrics(unbroken)
    levels = (level for line in metrics(unbroken) for level in line["levels"])
    assert {level["name"] for level in levels if level.get("updates")} == {"level_0", "level_1"}
    for which in ("last", "best"):
        assert weights(resumed, which) == weights(unbroken, which)


@pytest.mark.slow
def test_after_a_crash_on_a_tensor_task(tmp_path, monkeypatch, capsys):
    unbroken, resumed = tmp_path / "unbroken", tmp_path / "resumed"

    class Crash(Callback):
        """Keeps the folder as a crash would leave it, some steps after a checkpoint."""

        def on_metrics(self, graph, line):
            # The third step of an episode, so within its first subgoal.
            is_due = line["env_steps"] == 150
            monkeypatch.setattr(run, "checkpoint_is_due", lambda *_: is_due)
            if line["env_steps"] == 200:
                shutil.copytree(unbroken, resumed)

    (tmp_path / "a.gin").write_text(TWO_LEVELS + PPO_OVER_TD3_ON_A_TENSOR_TASK)
    config = read_config([tmp_path / "a.gin"])
    training.train(config, RunFolder(unbroken), callbacks=[Crash()])
    training.train(config, RunFolder(resumed))
    assert "checkpoint at step 150" in capsys.readouterr().out
    assert_same_run(resumed, unbroken)


@pytest.mark.slow
def test_after_saving_a_model_on_gymnasium_and_from_its_config_gin_in_another_folder(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/a.gin").write_text(TWO_LEVELS + TD3_OVER_PPO_ON_GYMNASIUM)
    (tmp_path / "project/my_pendulum.py").write_text(MY_PENDULUM)
    saved, unbroken = tmp_path / "saved", tmp_path / "unbroken"
    model = tf_hrl.Model(tmp_path / "project/a.gin")
    model.train(153)
    model.save(saved)
    assert "level_1/GoalSpace.low = " in (saved / "config.gin").read_text()

    flags = ["--gin_file", saved / "config.gin", "--max_steps", 330, "--root_dir", unbroken]
    done = script("train", *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "my own output" in done.stdout
    assert all(" steps/s" in line for line in filter(None, done.stderr.splitlines()))

    model.train(177)
    assert (weights_of(model), lines(model)) == (weights(unbroken), metrics(unbroken))
    tf_hrl.load(saved).train(177, root_dir=saved)
    assert_same_run(saved, unbroken)


def test_sigterm_saves_and_ctrl_c_during_the_closing_lines_doubles_none(tmp_path, signal_at):
    (tmp_path / "a.gin").write_text(TINY)
    root = tmp_path / "run"
    train = ["train", "--gin_file", tmp_path / "a.gin", "--root_dir", root, "--eager"]
    handler = signal.getsignal(signal.SIGINT)
    signal_at(2, signal.SIGTERM)
    assert command(*train, "--max_steps", 3) == 143
    assert max(Checkpoints(root / "checkpoints").paths()) == 2

    signal_at(3, signal.SIGINT)
    assert command(*train, "--max_steps", 3) == 130
    assert signal.getsignal(signal.SIGINT) is handler
    assert 3 in Checkpoints(root / "checkpoints").paths()

    assert command(*train, "--max_steps", 3) == 0
    assert [(line["phase"], line["env_steps"]) for line in metrics(root)] == [
        ("train", 2), ("train", 3), ("eval", 3)
    ]  # fmt: skip
