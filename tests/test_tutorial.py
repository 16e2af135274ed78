"""Follows docs/tutorial.md from top to bottom, with its training cut short."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tests.serving.examples import code_blocks, commands
from tests.serving.test_docs import DOCUMENTED_URL, serve_process
from tf_hrl.cli.main import main

BRIEFLY = ["--eager", "--max_steps", "32", "--gin_param", "EnvironmentParameters.max_frames = 7"]


def test_the_tutorial_leads_to_a_served_policy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (_, environment), (_, config), *steps = code_blocks("tutorial.md")
    Path("harbour.py").write_text(environment)
    Path("harbour.gin").write_text(config)
    url, endings = "no server yet", []
    with ExitStack() as stack:
        for language, block in steps:
            if language == "python":
                exec(block.replace(DOCUMENTED_URL, url), names := {})
                endings.append(names["observation"])
                continue
            ((_, name, *flags),) = commands(block)
            if name == "serve":
                url = stack.enter_context(serve_process(flags))
            else:
                assert main([name, *flags, *(BRIEFLY if name == "train" else [])]) == 0

    in_python, over_http = endings
    np.testing.assert_allclose(over_http, in_python, atol=1e-4)
    assert "The report is runs/harbour/report/index.html" in capsys.readouterr().out
    paths = json.loads(Path("runs/harbour/report/paths.json").read_text())
    assert [step for step, _, _ in paths["episodes"][0]["subgoals"]["level_1"]] == [0, 5]
