"""Opening finished runs, starting from the one kept in tests/data."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.commands import command, weights
from tf_hrl.core.errors import UsageError
from tf_hrl.runs import load_level, load_run
from tf_hrl.runs.loading import load_task

KEPT_RUN = Path(__file__).parents[1] / "data/run_format_1"

REUSE = """
train.graph_manager = @HRLGraphManager()
train.report = False
HRLGraphManager.agents_params = [@level_0/AgentParameters(), @level_1/load_level()]
HRLGraphManager.consecutive_steps_to_run_each_level = 2
EnvironmentParameters.env = 'Pendulum-v1'
EnvironmentParameters.max_frames = 2
AgentParameters.agent = @TD3Agent
TD3Agent.hidden_sizes = [3]
TD3Agent.batch_size = 2
ScheduleParameters.evaluation_steps = 0
load_level.root_dir = 'source'
load_level.level = 'level_1'
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(KEPT_RUN, tmp_path / "source")


def of_level(name, arrays):
    return {key: value for key, value in arrays.items() if key.startswith(f"{name}/")}


def test_load_run_gives_the_weights_and_the_behaviour_of_the_run():
    graph = load_run(KEPT_RUN, "last")
    graph.close()
    assert {name: w.tobytes() for name, w in graph.get_weights().items()} == weights(KEPT_RUN)
    assert graph.env_params.reading_version == 1


def test_load_task_gives_the_environment_and_the_mark():
    env, mark = load_task(KEPT_RUN)
    assert (env.env, env.max_frames, mark.threshold) == ("Pendulum-v1", 4, None)


def test_load_level_gives_the_levels_own_config_and_exported_weights():
    level = load_level(KEPT_RUN, "level_1", frozen=False)
    assert (level.frozen, level.in_action_space.indices) == (False, [0, 1])
    loaded = {f"level_1/{k}": np.asarray(w).tobytes() for k, w in level.initial_weights.items()}
    assert loaded == of_level("level_1", weights(KEPT_RUN, "best"))
    with pytest.raises(UsageError, match="It has level_0, level_1"):
        load_level(KEPT_RUN, "level_2")


def test_a_run_with_a_frozen_level_outlives_its_source(source, tmp_path):
    (tmp_path / "reuse.gin").write_text(REUSE)
    train = ["train", "--gin_file", "reuse.gin", "--root_dir", "run", "--eager", "--max_steps"]
    assert command(*train, 4) == 0
    shutil.rmtree(source)
    assert command(*train, 6) == 0

    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert of_level("level_1", weights(moved)) == of_level("level_1", weights(KEPT_RUN, "best"))
    worker = load_level(moved, "level_1")
    assert dict(worker.agent.keywords) == {"hidden_sizes": [4], "batch_size": 2}
    assert [x.reading_version for x in (load_level(moved, "level_0"), worker)] == [3, 1]
