from contextlib import closing
from pathlib import Path

import pytest

from tests.datasets.files import saved, walks
from tf_hrl.config.building import Builder
from tf_hrl.config.presets import presets
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import plan_config
from tf_hrl.graph import EnvironmentSteps

KEY_DOOR = {"EnvironmentParameters.env": "tf_hrl/KeyDoor-v0"}
NEEDED = {
    "options": KEY_DOOR | {"Skills.skills": [0, 1, 2, 3]},
    "subtasks": KEY_DOOR | {"Subtasks.events": ["has_key"]},
}


@pytest.mark.parametrize("name", presets())
def test_every_preset_builds_and_takes_a_step(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warnings in the working folder.
    (tmp_path / "models").symlink_to(Path(__file__).parents[1] / "models")
    config = read_config([name])
    config.override("AgentParameters.memory_size", 20_000, "this test")
    if config.value("DatasetParameters.offline"):
        config.override("DatasetParameters.path", str(saved(tmp_path, walks(2, 2))), "this test")
    for setting, value in NEEDED.get(name, {}).items():
        config.override(setting, value, "this test")
    config.override("TaskParameters.eager", True, "this test")
    plan = plan_config(config)
    settings = Builder(plan).build(plan.root)
    with closing(settings.graph_manager) as graph:
        graph.create_graph(settings.task("cpu"))
        graph.collector.start(heatup=True)
        graph.collector.run(EnvironmentSteps(10**6), heatup=True, max_batched_steps=1)
        assert graph.env_steps == graph.collector.total_rows
