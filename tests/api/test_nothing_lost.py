"""No call or command deletes or overwrites weights or the user's files, or advises it."""

import errno
import os
import shutil
import weakref
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import tf_hrl
from tests.api.tiny import tiny
from tests.commands import command, files, weights
from tf_hrl.core.errors import NonFiniteError, UsageError
from tf_hrl.runs.checkpoints import Checkpoints, read_checkpoint
from tf_hrl.runs.files import write_text
from tf_hrl.serving import load_policy

WALKER = Path(__file__).parents[2] / "models/ant_worker"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, root = tiny(), tmp_path_factory.mktemp("saved") / "run"
    for _ in range(2):
        model.train(4, root_dir=root)
    return root


@pytest.fixture
def root(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "run")


def contents(root):
    return {path: data for path, data in files(root).items() if path.name != ".lock"}


def test_training_in_a_folder_of_weights_alone_is_refused(tmp_path, capsys):
    root = shutil.copytree(WALKER, tmp_path / "walker")
    before = contents(root)
    assert command("train", "--root_dir", root, "--max_steps", 64) == 2
    error = capsys.readouterr().err
    assert "load_level and frozen = False" in error
    assert "delete" not in error.lower()
    with pytest.raises(UsageError, match="holds another run"):
        tiny().train(1, root_dir=root)
    assert contents(root) == before


def test_weights_that_were_saved_before_the_first_step_are_not_replaced(tmp_path, capsys):
    tiny().save(tmp_path)
    before = contents(tmp_path)
    assert command("train", "--gin_file", "sac", "--root_dir", tmp_path, "--max_steps", 1) == 2
    assert contents(tmp_path) == before


def test_a_save_that_fails_leaves_the_other_run_where_it_was(root, monkeypatch):
    def disk_is_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before, other = contents(root), tiny(seed=1)
    monkeypatch.setattr("numpy.lib.format.write_array", disk_is_full)
    with pytest.raises(OSError, match="No space"):
        other.save(root)
    assert contents(root) == before
    with pytest.raises(UsageError, match="holds another run"):
        other.train(1, root_dir=root)


def test_after_a_kill_during_such_a_save_the_message_says_where_the_run_is(root):
    (root / "replaced/1").mkdir(parents=True)
    (root / "checkpoints").rename(root / "replaced/1/checkpoints")
    with pytest.raises(UsageError, match="earlier is in .*replaced/1"):
        tf_hrl.load(root)


def test_an_export_into_a_run_folder_is_what_loading_that_folder_gives(root):
    model, before = tf_hrl.load(root), contents(root)
    with pytest.raises(UsageError, match="holds another run"):
        tiny(seed=1).export(root)
    with pytest.raises(UsageError, match="is one version"):
        model.export(root / "policy/1")
    assert contents(root) == before
    assert model.export(root, checkpoint="last") == load_policy(root).path == root / "policy/3"


def test_the_users_files_in_a_run_stay_and_do_not_make_it_another_run(root):
    model = tf_hrl.load(root)
    names = ["note.txt", "step_4.npz", "step_000000000004.npz.bak", "weights.npz.partial"]
    own = {root / "checkpoints" / name: name.encode() for name in names}
    for path, data in own.items():
        path.write_bytes(data)
    for _ in range(2):
        model.train(1, root_dir=root)
    model.save(root)
    assert own.items() <= files(root).items()
    assert not (root / "replaced").exists()


def test_going_back_to_an_earlier_checkpoint_keeps_what_was_later(root):
    last, newest = weights(root), Checkpoints(root / "checkpoints").paths()[8]
    newest.write_text("damaged")
    newest.with_suffix(".damaged").write_text("from an earlier time")
    tf_hrl.load(root).train(1, root_dir=root)
    kept = read_checkpoint(root / "checkpoints/weights_000000000008.npz").weights
    assert {name: array.tobytes() for name, array in kept.items()} == last
    damaged = sorted(path.read_text() for path in root.glob("checkpoints/*.damaged*"))
    assert damaged == ["damaged", "from an earlier time"]


def test_a_model_that_met_nan_neither_goes_on_nor_saves_over_its_checkpoints(tmp_path):
    reward = [0.0]

    def failing():
        return gymnasium.wrappers.TransformReward(
            gymnasium.make("Pendulum-v1"), lambda _: reward[0]
        )

    model = tiny(failing)
    model.train(6, root_dir=tmp_path)
    reward[0] = np.nan
    with pytest.raises(NonFiniteError):
        model.train(4)
    reward[0], before = 0.0, contents(tmp_path)
    for call in (
        model.train,
        lambda: model.save(tmp_path),
        lambda: model.evaluate(checkpoint="last"),
    ):
        with pytest.raises(UsageError, match="may hold NaN"):
            call()
    assert contents(tmp_path) == before
    assert model.evaluate(1).weights == "the best weights (step 6)"


def test_a_file_that_a_reader_holds_open_is_replaced_once_it_lets_go(tmp_path, monkeypatch):
    def replace_as_windows_does(source, target, replace=os.replace):
        if readers:
            raise PermissionError(errno.EACCES, readers.pop())
        replace(source, target)

    readers = ["in use"] * 2
    monkeypatch.setattr(os, "replace", replace_as_windows_does)
    write_text(tmp_path / "run.json", "new")
    assert files(tmp_path) == {tmp_path / "run.json": b"new"}


def test_a_closed_model_lets_go_of_its_graph_and_keeps_its_metrics():
    model = tiny()
    model.train(4)
    collector, metrics = weakref.ref(model.graph.collector), model.metrics
    model.close()
    assert (collector(), model.metrics, model.env_steps) == (None, metrics, 4)
