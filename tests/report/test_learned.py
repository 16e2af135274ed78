"""Skills from pretraining to a new manager, and what the report makes of them."""

import json
from pathlib import Path

import numpy as np
import pytest

import tf_hrl
from tests.api.tiny import SETTINGS, weights_of
from tests.commands import command

EXAMPLE = Path(__file__).parents[2] / "examples/manager_over_skills.gin"
BRIEF = SETTINGS | {"EnvironmentParameters.num_envs": 1, "EnvironmentParameters.max_frames": 4}


@pytest.fixture(scope="module")
def skills(tmp_path_factory):
    own = {"discrete": True, "method": "diayn", "size": 3, "updates_per_step": 1, "batch_size": 4}
    settings = {key: x for key, x in BRIEF.items() if not key.startswith("EnvironmentEpisodes")}
    model = tf_hrl.Model(
        "metra",
        settings=settings
        | {f"LearnedSkills.{k}": x for k, x in own.items()}
        | {"level_1/AgentParameters.memory_size": 100},
    )
    model.train(4, progress_bar=False)
    model.save(root := tmp_path_factory.mktemp("skills"))
    return root


def test_the_report_has_each_skills_path_and_sees_that_they_stay_put(skills, capsys):
    assert command("report", "--root_dir", skills, "--trust") == 0
    assert "level_1's skills stay put" in capsys.readouterr().out
    assert {"skills.png", "embedding.png"} <= {x.name for x in (skills / "report").iterdir()}
    learned = json.loads((skills / "report/paths.json").read_bytes())["learned"]
    assert np.shape(learned["skills"]) == np.shape(learned["random"]) == (3, 4, 2)
    assert np.shape(learned["positions"]) == np.shape(learned["embedded"]) == (12, 2)


@pytest.mark.parametrize("frozen", [True, False])
def test_a_new_manager_takes_the_skills_frozen_or_not(skills, frozen):
    settings = {
        key: x for key, x in BRIEF.items() if not key.startswith(("TD3Agent", "AgentParameters.up"))
    }
    settings |= {"load_level.root_dir": skills, "load_level.frozen": frozen}
    settings |= {"level_0/AgentParameters.agent": "@DQNAgent"}
    text = "\n".join(x for x in EXAMPLE.read_text().splitlines() if "TD3Agent." not in x)
    (config := skills.parent / f"manager_{frozen}.gin").write_text(text)
    model, name = tf_hrl.Model(config, settings=settings), "level_1/goals/network/weights"
    trained = weights_of(tf_hrl.load(skills))[name]
    assert weights_of(model)[name] == trained
    model.train(8, progress_bar=False)
    assert (weights_of(model)[name] == trained) == frozen
