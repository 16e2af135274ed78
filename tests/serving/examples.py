"""Runs the examples of a page of the docs, in order, in the working folder."""

import functools
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from tf_hrl.cli.main import main

REPOSITORY = Path(__file__).parents[2]
# Training is not the subject of these pages, so it is cut to a few steps that need no compiling.
BRIEFLY = ["--eager", "--max_steps", "16", "--gin_param", "EnvironmentParameters.max_frames = 3"]
BRIEFLY += ["--gin_param", "train.report = False"]
MAZE = ["train", "--gin_file", "hiro_point_maze", "--root_dir", "runs/maze"]


def code_blocks(page):
    """Each fenced block's language and text."""
    text = (REPOSITORY / "docs" / page).read_text()
    return re.findall(r"^```(\w+)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def commands(block):
    return [shlex.split(line) for line in block.replace("\\\n", "").splitlines()]


def run_tf_hrl(command):
    program, *arguments = command
    assert program == "tf-hrl"
    if arguments == MAZE:
        shutil.copytree(Path(_maze_run().name), MAZE[-1])
    else:
        assert main(arguments + BRIEFLY if arguments[0] == "train" else arguments) == 0


@functools.cache
def _maze_run():
    """Several pages begin with this run."""
    folder = tempfile.TemporaryDirectory()
    assert main([*MAZE[:-1], folder.name, *BRIEFLY]) == 0
    return folder
