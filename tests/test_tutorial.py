"""Follows docs/tutorial.md from top to bottom, with its training cut short."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tests.commands import weights
from tests.serving.examples import code_blocks, commands
from tests.serving.loopback import running_server
from tf_hrl.cli.main import main
from tf_hrl.serving.versions import find_policy_dir

DOCUMENTED_URL = "http://127.0.0.1:8501/v1/models/policy"
SHORT_EPISODES = ["--gin_param", "EnvironmentParameters.max_frames = 7"]
NO_EVALUATION = ["--gin_param", "ScheduleParameters.evaluation_steps = 0"]
BRIEFLY = {
    "check": ["--episodes", "1"],
    "train": ["--eager", "--max_steps", "16", *SHORT_EPISODES, *NO_EVALUATION],
    "evaluate": ["--episodes", "2"],
}


def test_the_tutorial_leads_to_a_served_policy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (_, environment), check, (_, config), *steps = code_blocks("tutorial.md")
    Path("harbour.py").write_text(environment)
    Path("harbour.gin").write_text(config)
    url, endings = "no server yet", []
    with ExitStack() as stack:
        for language, block in [check, *steps]:
            if language == "python":
                exec(block.replace(DOCUMENTED_URL, url), names := {})
                endings.append(names["observation"])
                continue
            for _, name, *flags in commands(block):
                if name == "serve":
                    folder = dict([flags])["--model_dir"]
                    url = stack.enter_context(running_server(find_policy_dir(folder)))
                else:
                    assert main([name, *flags, *BRIEFLY[name]]) == 0

    in_python, over_http = endings
    np.testing.assert_allclose(over_http, in_python, atol=1e-4)
    assert "The report is runs/harbour/report/index.html" in capsys.readouterr().out
    paths = json.loads(Path("runs/harbour/report/paths.json").read_text())
    assert [step for step, _, _ in paths["episodes"][0]["subgoals"]["level_1"]] == [0, 5]


def test_the_second_tutorial_leads_from_controllers_to_a_served_manager(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (_, controllers), (_, config), *steps = code_blocks("controllers.md")
    assert controllers == (Path(__file__).parents[1] / "examples/tending_skills.py").read_text()
    Path("tending_skills.py").write_text(controllers)
    Path("tending.gin").write_text(config)
    briefly = ["--eager", "--max_steps", "8", "--gin_param=train.report = False", *NO_EVALUATION]
    url, endings = "no server yet", []
    with ExitStack() as stack:
        for language, block in steps:
            if language == "python":
                exec(block.replace(DOCUMENTED_URL, url), names := {})
                endings.append(names["observation"]["part"])
                continue
            for _, name, *flags in commands(block):
                if name == "serve":
                    url = stack.enter_context(running_server(find_policy_dir(flags[1])))
                else:
                    assert main([name, *flags, *briefly * (name == "train")]) == 0
    np.testing.assert_allclose(*endings, atol=1e-4)
    first, second = (weights(Path("runs", name)) for name in ("tending", "quicker"))
    assert first["level_0/agent/actor/weights"] == second["level_0/agent/actor/weights"]
