"""The threads that `train` chooses for a new run."""

import pytest

from tests.commands import TINY, command
from tf_hrl.api.training import useful_threads
from tf_hrl.cli import train
from tf_hrl.config.reading import read_config


@pytest.mark.parametrize(
    ("preset", "bindings", "cores", "threads"),
    [
        ("bench_td3_pendulum", [], 8, 1),
        ("bench_ppo_cartpole", [], 8, 1),
        ("bench_td3_cheetah", [], 2, 2),
        ("bench_td3_cheetah", [], 64, 4),
        ("hiro_point_maze", [], 8, 1),
        ("hiro_point_maze", ["level_1/TD3Agent.hidden_sizes = [256, 256]"], 8, 2),
        ("hiro_point_maze", ["level_1/AgentParameters.agent = @SACAgent"], 8, 4),
        ("hiro_point_maze", ["WIDTHS = [256, 256]", "TD3Agent.hidden_sizes = %WIDTHS"], 8, 2),
        ("hiro_point_maze", ["TD3Agent.hidden_sizes = 'wide'"], 8, 1),
        ("hiro_point_maze", ["AgentParameters.agent = @SomeonesAgent"], 8, 1),
    ],
)
def test_threads_follow_the_largest_product(preset, bindings, cores, threads):
    assert useful_threads(read_config([preset], bindings), cores) == threads


@pytest.mark.parametrize(("own", "threads"), [("", 2), ("train.threads = 1", 1)])
def test_a_run_stores_the_choice_and_keeps_it_on_a_larger_machine(
    own, threads, tmp_path, monkeypatch
):
    (config := tmp_path / "tiny.gin").write_text(TINY + own)
    flags = ["train", "--gin_file", config, "--root_dir", tmp_path / "run", "--eager"]
    monkeypatch.setattr("tf_hrl.api.training._WORK_PER_THREAD", 1)
    for cores, steps in ((2, 4), (3, 6)):
        monkeypatch.setattr(train, "available_cores", lambda cores=cores: cores)
        wider = ["--gin_param", "TD3Agent.hidden_sizes = [4, 4]"]
        assert command(*flags, *wider, "--max_steps", steps) == 0
        assert read_config([tmp_path / "run/config.gin"]).value("train.threads") == threads
