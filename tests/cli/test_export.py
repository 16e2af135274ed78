import shutil

import numpy as np
import pytest

from tests.commands import command
from tests.runs.test_loading import KEPT_RUN
from tf_hrl.serving import load_policy


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(KEPT_RUN, tmp_path / "run")


def test_the_next_version_acts_like_the_one_that_training_exported(root):
    assert command("export", "--root_dir", root, "--tflite") == 0
    observation = np.float32([0.6, 0.8, -1.0])
    first, second = (load_policy(root / f"policy/{n}").act(observation, True) for n in (1, 2))
    np.testing.assert_allclose(second, first, atol=1e-5)
    assert (root / "policy/2/policy.tflite").exists()


def test_a_run_is_exported_whatever_its_replay_and_environments_would_take(root):
    with (root / "config.gin").open("a") as config:
        config.write("level_0/AgentParameters.memory_size = 1e12\n")
        config.write("EnvironmentParameters.num_envs = 1e9\n")
    assert command("export", "--root_dir", root) == 0


def test_an_unknown_checkpoint_or_folder_is_refused(root, capsys):
    assert command("export", "--root_dir", root, "--checkpoint", 5) == 2
    assert "Choose from best, last, 13" in capsys.readouterr().err
    assert command("export", "--root_dir", root / "policy") == 2
    assert "is not a run" in capsys.readouterr().err
