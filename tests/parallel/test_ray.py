"""One real Ray on loopback, whose actor holds a process that loads no TensorFlow."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tf_hrl.core.errors import UsageError
from tf_hrl.parallel.ray_cluster import confined


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def seen(home):
    done = subprocess.run(
        [sys.executable, "-m", "tests.parallel.on_ray"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"HOME": str(home), "MUJOCO_GL": "egl", "RAY_worker_niceness": "0"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(next(x for x in done.stdout.splitlines() if x.startswith("{")))


@pytest.mark.slow
def test_a_process_on_an_actor_takes_part_and_its_loss_is_named(seen):
    assert [each[:2] for each in seen["processes"]] == [[3, "egl"], [3, "egl"]]
    assert seen["actor"].startswith("ray::")
    assert "Process 1 was lost" in seen["lost"]


@pytest.mark.slow
def test_a_local_ray_stays_on_loopback_without_the_process_that_asks_clouds(seen):
    assert {x.removeprefix("::ffff:") for x in seen["hosts"] + seen["peers"]} == {"127.0.0.1"}
    assert any("gcs_server" in x for x in seen["commands"])
    assert not any("dashboard.py" in x for x in seen["commands"])


@pytest.mark.slow
def test_a_local_ray_admits_only_its_token_which_no_file_holds(seen, home):
    assert seen["with_token"] == "joined\n"
    assert "RAY_AUTH_MODE=token" in seen["without_token"]
    assert "RAY_AUTH_MODE=token" in seen["other_token"]
    assert not list(home.rglob("auth_token"))


def test_no_ray_starts_if_it_was_imported_without_its_guards(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", sys)
    monkeypatch.delenv("RAY_AUTH_MODE", raising=False)
    with pytest.raises(UsageError, match="imported without RAY_AUTH_MODE=token"):
        confined()
