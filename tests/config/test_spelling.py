import subprocess
import sys

import gin
import pytest

from tests.commands import SCRIPTS
from tf_hrl.config.reading import read_config
from tf_hrl.config.registry import built_ins
from tf_hrl.config.spelling import parameters_of, refuse_misspellings


def test_the_source_gives_the_parameters_that_the_objects_have():
    read = {each: parameters_of(each.name) for each in built_ins()}
    told = {each.name: set(names) for each, names in read.items() if names is not None}
    assert told == {each.name: set(each.parameters) for each in read if each.name in told}
    assert {"train", "TD3Agent", "GoalSpace", "EnvironmentParameters"} <= told.keys()


def test_no_built_in_name_is_refused(monkeypatch):
    monkeypatch.setattr(gin.config, "_REGISTRY", {})  # Other tests' names would end the check.
    lines = [f"A = [@{each.name}, @{each.selector}()]" for each in built_ins()]
    for line in lines:
        refuse_misspellings(read_config([], [line]))


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        (["train", "--help"], 0, "--gin_file"),
        (["presets"], 0, "hiro_point_maze"),
        (["train", "--gin_file=td3", "--gin_param=TD3Agent.discont = 1"], 2, "mean discount?"),
        (["check", "--gin_file=td3", "--gin_param=TD3Agnet.tau = 1"], 2, "mean TD3Agent?"),
        (["sweep", "--gin_file=td3", "--grid=AgentParameters.agent = [@SAC]"], 2, "named SAC."),
    ],
)
def test_help_presets_and_misspellings_load_nothing_heavy(line, status, words, tmp_path):
    command = [sys.executable, "-X", "importtime", SCRIPTS / f"{line[0]}.py", *line[1:]]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert done.returncode == status
    assert words in (done.stderr if status else done.stdout)
    assert "argparse" in imported
    assert not imported & {"tensorflow", "keras", "matplotlib"}
    assert list(tmp_path.iterdir()) == []
