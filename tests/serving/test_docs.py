"""The examples of docs/serving.md, with `serve` as a real process."""

import dataclasses
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from subprocess import PIPE

import numpy as np
import pytest
from tensorflow.python.tools import saved_model_cli

from tests.serving.examples import REPOSITORY, code_blocks, commands, run_tf_hrl
from tf_hrl.cli.main import main
from tf_hrl.serving import load_policy
from tf_hrl.serving.settings import ServerSettings

DOCUMENTED_URL = "http://127.0.0.1:8501/v1/models/policy"
# TensorFlow still has the same interpreter, which spares the tests a package.
LITE = "from ai_edge_litert.interpreter import Interpreter", "Interpreter = tf.lite.Interpreter"


@contextmanager
def serve_process(arguments):
    command = [sys.executable, REPOSITORY / "scripts" / "serve.py", *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()
        log = [line.split(maxsplit=2)[-1] for line in process.stderr]
    assert log == ["Loaded version 2.\n", "Loaded version 1.\n"]  # and none of TensorFlow's
    assert process.returncode == 143


def saved_model_cli_run(flags):
    inputs = saved_model_cli.load_inputs_from_input_arg_string("", flags["--input_exprs"], "")
    model = [flags[name] for name in ("--dir", "--tag_set", "--signature_def")]
    saved_model_cli.run_saved_model_with_feed_dict(*model, inputs, flags["--outdir"], False)


@pytest.mark.slow
def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, url = {}, "no server yet"
    with ExitStack() as stack:
        for language, block in code_blocks("serving.md"):
            if language == "python":
                exec(block.replace(DOCUMENTED_URL, url).replace(*LITE), names)
                continue
            for command in commands(block):
                if command[:2] == ["tf-hrl", "serve"]:
                    url = stack.enter_context(serve_process(command[2:]))
                elif command[0] == "saved_model_cli":
                    saved_model_cli_run(dict(zip(command[2::2], command[3::2], strict=True)))
                elif command[0] != "docker":  # The page says that this one has not been run.
                    run_tf_hrl(command)

    assert names["MODEL"] == url
    assert names["predict"] == "/versions/2:predict"
    policy = load_policy("runs/maze")
    first = {name.removeprefix("observation_"): value for name, value in names["inputs"].items()}
    np.testing.assert_allclose(names["action"], policy.act(first, True), atol=1e-5)
    at_start = {"observation": [[0, 0, 1, 0]], "achieved_goal": [[0, 0]], "desired_goal": [[0, 8]]}
    np.testing.assert_allclose(np.load("outputs/action.npy"), policy.act(at_start, True), atol=1e-5)


def test_every_flag_is_documented():
    page = (REPOSITORY / "docs" / "serving.md").read_text()
    for setting in dataclasses.fields(ServerSettings):
        assert f"`--{setting.name}`" in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "holds no exported policy"),
        (["--port", "70000"], "--port must be"),
        (["--host", ""], "--host is empty"),
        (["--keep_versions", "0"], "--keep_versions must be"),
    ],
)
def test_serve_explains_bad_flags(tmp_path, capsys, flags, message):
    assert main(["serve", "--model_dir", str(tmp_path), *flags]) == 2
    assert message in capsys.readouterr().err
