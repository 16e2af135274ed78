"""Whose binding wins where scopes differ."""

import pytest

from tf_hrl.api.values import apply_arguments, base_config
from tf_hrl.config import presets
from tf_hrl.config.building import Builder
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import plan_config

PRESET = """
train.graph_manager = @HRLGraphManager()
HRLGraphManager.agents_params = [@level_0/AgentParameters(), @level_1/AgentParameters()]
EnvironmentParameters.env = 'Pendulum-v1'
AgentParameters.agent = @TD3Agent
level_0/AgentParameters.relabellers = [@HindsightGoals()]
level_1/AgentParameters.in_action_space = @GoalSpace()
HindsightGoals.share = 0.5
TD3Agent.tau = 0.2
level_0/TD3Agent.tau = 0.3
"""


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    (tmp_path / "presets/general").mkdir(parents=True)
    (tmp_path / "presets/general/two.gin").write_text(PRESET)
    (tmp_path / "copy.gin").write_text(PRESET)
    monkeypatch.setattr(presets, "presets_dir", lambda: tmp_path / "presets")
    monkeypatch.chdir(tmp_path)


def levels(config):
    plan = plan_config(config)
    return Builder(plan).build(plan.root).graph_manager.agents_params


def taus(config):
    return [level.agent.keywords["tau"] for level in levels(config)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("include 'two'\nTD3Agent.tau = 0.1", [0.1, 0.1]),
        ("TD3Agent.tau = 0.1\ninclude 'two'", [0.1, 0.1]),
        ("include 'two'\ntf_hrl.agents.TD3Agent.tau = 0.1", [0.1, 0.1]),
        ("include 'two'\nlevel_1/TD3Agent.tau = 0.1", [0.3, 0.1]),
        ("include 'two'\nlevel_1/TD3Agent.tau = 0.4\nTD3Agent.tau = 0.1", [0.1, 0.4]),
        ("include 'copy.gin'\nTD3Agent.tau = 0.1", [0.3, 0.1]),
    ],
)
def test_the_users_file_beats_a_preset_and_gins_rules_hold_among_their_own(
    tmp_path, text, expected
):
    (tmp_path / "mine.gin").write_text(text)
    assert taus(read_config(["mine.gin"])) == expected


@pytest.mark.parametrize("file", ["two", "copy.gin"])
def test_params_and_python_settings_beat_every_file(file):
    assert taus(read_config([file], ["TD3Agent.tau = 0.1"])) == [0.1, 0.1]
    both = ["level_1/TD3Agent.tau = 0.4", "TD3Agent.tau = 0.1"]
    assert taus(read_config([file], both)) == [0.1, 0.4]
    apply_arguments(config := base_config(file), None, None, {"TD3Agent.tau": 0.1})
    assert taus(config) == [0.1, 0.1]


def test_what_only_the_overridden_binding_used_is_dropped(tmp_path):
    (tmp_path / "mine.gin").write_text("AgentParameters.relabellers = []\ninclude 'two'")
    assert [len(level.relabellers) for level in levels(read_config(["mine.gin"]))] == [0, 0]


@pytest.mark.parametrize("name", ["two", "two.gin", "gin/two.gin", "gin/general/two.gin"])
def test_a_preset_in_a_subfolder_is_found_by_each_of_its_names(name):
    assert taus(read_config([name])) == [0.3, 0.2]
