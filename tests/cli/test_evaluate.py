import json
import sys
from pathlib import Path

import pytest

from tf_hrl.cli.main import main

REPOSITORY = Path(__file__).parents[2]
RUN = REPOSITORY / "tests" / "data" / "run_format_1"  # on Pendulum, four steps an episode
PAYS_TWO = """
import gymnasium
from gymnasium.envs.classic_control import PendulumEnv


class PaysTwo(PendulumEnv):
    def step(self, action):
        return super().step(action)[0], 2.0, False, False, {"is_success": True}


gymnasium.register("PaysTwo-v0", PaysTwo, max_episode_steps=3)
"""


def evaluate(capsys, *flags):
    assert main(["evaluate", *map(str, flags)]) == 0
    return json.loads(capsys.readouterr().out.splitlines()[-1])


def test_a_run_is_played_on_its_own_task_and_the_seed_picks_the_episodes(capsys):
    first, other = (
        evaluate(capsys, "--root_dir", RUN, "--episodes", 3, "--seed", seed) for seed in (0, 1)
    )
    assert (first["episodes"], first["episode_length"], first["success_rate"]) == (3, 4, None)
    assert first["return_mean"] != other["return_mean"]


def test_a_model_is_played_on_an_environment_from_the_working_folder(capsys, tmp_path, monkeypatch):
    (tmp_path / "pays_two.py").write_text(PAYS_TWO)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    flags = ["--model_dir", RUN / "policy", "--env", "pays_two:PaysTwo-v0", "--episodes", 27]
    figures = evaluate(capsys, *flags)
    assert (figures["episodes"], figures["return_mean"], figures["success_rate"]) == (27, 6, 1)


@pytest.mark.parametrize(("flag", "name"), [("--save_episodes", "a.npz"), ("--video", "a.gif")])
def test_a_file_is_replaced_only_on_request(capsys, tmp_path, flag, name):
    (file := tmp_path / name).write_bytes(b"mine")
    flags = ["--root_dir", RUN, "--episodes", 1, flag, file]
    assert main(["evaluate", *map(str, flags)]) == 2
    assert "pass --overwrite" in capsys.readouterr().err
    assert file.read_bytes() == b"mine"
    evaluate(capsys, *flags, "--overwrite")
    assert file.read_bytes().startswith((b"PK", b"GIF"))


def test_the_shipped_ant_walks_to_a_near_target():
    from tf_hrl.graph import EnvironmentParameters
    from tf_hrl.serving.evaluation import evaluate_export

    task = EnvironmentParameters("tf_hrl/AntMaze-v0", {"target": (16, 0)}, max_frames=200)
    assert evaluate_export(REPOSITORY / "models" / "ant_maze", task, 6).success_rate >= 0.5


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--model_dir", RUN], "needs --env"),
        (["--model_dir", RUN, "--env", "Pendulum-v1", "--checkpoint", 1], "needs --root_dir"),
        (["--root_dir", RUN, "--checkpoint", 1], "Choose from best, last, 13"),
        (["--root_dir", RUN, "--episodes", 0], "at least 1"),
        (["--root_dir", RUN, "--episodes", 2, "--video_episode", 2], "from 0 to 1"),
        (["--root_dir", RUN / "nowhere"], "is not a folder"),
        (["--model_dir", RUN, "--env", "CartPole-v1"], "that it was trained on"),
    ],
)
def test_bad_input_is_refused(capsys, flags, advice):
    assert main(["evaluate", *map(str, flags)]) == 2
    assert advice in capsys.readouterr().err
