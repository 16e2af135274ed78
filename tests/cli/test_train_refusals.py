"""Bad input to `train`: exit status 2, one message, and no folder left behind."""

import json

import pytest

from tests.commands import command, files
from tf_hrl.runs.folder import RunFolder

BASE = """train.graph_manager = @HRLGraphManager()
HRLGraphManager.agents_params = [@level_0/AgentParameters(), @level_1/AgentParameters()]
EnvironmentParameters.env = 'Pendulum-v1'
AgentParameters.agent = @TD3Agent
level_0/TD3Agent.tau = 0.1
level_1/TD3Agent.tau = 0.1
level_1/AgentParameters.in_action_space = @GoalSpace()
"""


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    """Trains `BASE` with one more line, its eighth, and returns the error."""
    monkeypatch.chdir(tmp_path)

    def refusal(line, *flags):
        (tmp_path / "mine.gin").write_text(BASE + line)
        before = files(tmp_path), sorted(tmp_path.rglob("*"))
        assert command("train", "--gin_file", "mine.gin", "--max_steps", 1, *flags) == 2
        assert (files(tmp_path), sorted(tmp_path.rglob("*"))) == before
        error = capsys.readouterr().err
        assert error.startswith("error: ")
        return error

    return refusal


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("TD3Agnet.tau = 0.1", "Did you mean TD3Agent?"),
        ("AgentParameters.relabellers = [@OffPolicyCorection()]", "mean OffPolicyCorrection?"),
        ("TD3Agent.discont = 0.9", "Did you mean discount?"),
        ("levle_0/TD3Agent.discount = 0.9", "Did you mean level_0?"),
        ("level_2/TD3Agent.discount = 0.9", "scope level_0 and level_1, not level_2"),
        ("level_0/GoalSpace.relative = True", "scope level_1, not level_0"),
        ("level_0/EnvironmentParameters.num_envs = 2", "remove level_0/"),
        ("SACAgent.discount = 0.9", "Did you mean TD3Agent.discount?"),
        ("TD3Agent.tau = 0.2", "bind level_0/TD3Agent.tau and level_1/TD3Agent.tau"),
        ("discount = 0.9", "no value says %discount"),
        ("TD3Agent.discount = %GAMMA", "Add a line GAMMA ="),
        ("AgentParameters.agent = TD3Agent", "write @TD3Agent"),
        ("AgentParameters.agent = 'TD3Agent'", "Write @TD3Agent, without quotes"),
        ("AgentParameters.agent = @TD3Agent()", "TD3Agent without ()"),
        ("level_1/AgentParameters.in_action_space = @GoalSpace", "write @level_1/GoalSpace()"),
        ("level_0/AgentParameters.relabellers = @OffPolicyCorrection()", "Write [@level_0/Off"),
        ("level_1/AgentParameters.relabellers = [@AgentParameters()]", "in terms of itself"),
        ("TD3Agent.batch_size = 'big'", "must be a whole number, not 'big'"),
        ("TD3Agent.batch_size = 1.5", "must be a whole number, not 1.5"),
        ("TD3Agent.hidden_sizes = 64", "Write [64]"),
        ("train.export = 'first'", "'best' or 'last'"),
        ("train.threads = 0", "at least 1"),
        ("TaskParameters.seed = 3", "bind train.seed"),
        ("AgentParameters.memory_size = 0", "at least 1"),
        ("TD3Agent.discount = 1.5", "from 0 to 1"),
        ("GoalSpace.indices = [0, 9]", "level_1"),
        ("HRLGraphManager.consecutive_steps_to_run_each_level = [5, 5, 5]", "3 limits for 2"),
        ("HRLGraphManager.consecutive_steps_to_run_each_level = 0", "at least 1"),
        ("include 'mime.gin'", "Did you mean mine.gin?"),
        ("include 'mine.gin'", "circular: mine.gin -> mine.gin"),
        ("import no_such_module", "beside the gin file"),
    ],
)
def test_a_mistake_in_a_file_is_located_and_a_fix_is_offered(refusal, line, advice):
    error = refusal(line)
    assert f"mine.gin, line 8: {line}" in error
    assert advice in error


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--gin_param", "TD3Agent.tua = 1"], "mean tau?\n  in --gin_param TD3Agent.tua = 1"),
        (["--gin_param", "EnvironmentParameters.env=Pendulum-v1"], "Text needs quotes"),
        (["--gin_file", "hiro_point_mase"], "Did you mean hiro_point_maze?"),
        (["--num_envs", 0], "in --num_envs 0"),
        (["--max_steps", 0], "in --max_steps 0"),
        (["--seed", -1], "in --seed -1"),
        (["--env", "Pendulu-v1"], "Pendulum"),
        (["--device", "tpu"], "auto, cpu, gpu or gpu:N"),
        (["--device", "gpu:64"], "(--device sets TaskParameters.device.)"),
        (["--ray", "nowhere"], "Ray"),
        (["--root_dir", "mine.gin"], "is a file"),
        (["--root_dir", "mine.gin/run"], "Cannot write to"),
        (["--root_dir", "."], "it has mine.gin, and no run.json"),
    ],
)
def test_a_mistake_in_a_flag_is_named(refusal, flags, advice):
    assert advice in refusal("", *flags)


@pytest.mark.parametrize(
    ("record", "advice"),
    [({"status": "COMPLETED"}, "tf_hrl did not write it"), ({"format_version": 99}, "Upgrade")],
)
def test_a_foreign_or_newer_record_is_left_alone(refusal, tmp_path, record, advice):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/run.json").write_text(json.dumps(record))
    assert advice in refusal("", "--root_dir", "run")


def test_a_folder_in_use_is_refused(refusal):
    with RunFolder("run").claimed():
        assert "Another process is already training" in refusal("", "--root_dir", "run")


def test_nothing_to_train_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.gin").touch()
    assert command("train") == command("train", "--gin_file", "empty.gin") == 2
    first, second = capsys.readouterr().err.splitlines()
    assert "hiro_point_maze" in first
    assert "train.graph_manager = " in second
