import dataclasses
import errno
import os

import numpy as np
import pytest

from tf_hrl.core.errors import UsageError
from tf_hrl.runs import checkpoints
from tf_hrl.runs.checkpoints import Checkpoint, Checkpoints, DamagedCheckpointError, read_checkpoint


def at_step(step):
    return Checkpoint(
        env_steps=step,
        state={
            "memory/images": np.arange(6, dtype=np.uint8).reshape(2, 3),
            "count": np.int64(step),
        },
        weights={"level_0/w": np.float32([step])},
        best_weights={"level_0/w": np.float32([-1])},
        best_line={"env_steps": 5},
        metrics=['{"phase": "eval"}'],
        wall_seconds=1.5,
        seconds={"train": 1.0},
        finished=False,
    )


def contents(checkpoint):
    arrays = {
        field: {name: np.asarray(x) for name, x in getattr(checkpoint, field).items()}
        for field in ("state", "weights", "best_weights")
    }
    return repr(vars(checkpoint) | arrays)


@pytest.fixture
def store(tmp_path):
    store = Checkpoints(tmp_path)
    for step in (10, 20, 30, 100):
        store.save(at_step(step))
    return store


def test_the_last_three_are_kept_and_read_back_exactly(store):
    assert list(store.paths()) == [100, 30, 20]
    checkpoint, damaged = store.last_whole()
    assert (contents(checkpoint), damaged) == (contents(at_step(100)), [])


def test_no_changed_byte_and_no_cut_gives_other_contents(store):
    path = store.paths()[100]
    whole = path.read_bytes()
    refused = 0
    for at in range(len(whole)):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x0C]) + whole[at + 1 :]):
            path.write_bytes(data)
            try:  # Some bytes of a zip file, such as dates, mean nothing here.
                assert contents(read_checkpoint(path)) == contents(at_step(100))
            except DamagedCheckpointError:
                refused += 1
    assert refused > 1.5 * len(whole)


def test_a_full_disk_leaves_the_earlier_checkpoints_and_no_litter(store, monkeypatch):
    before = sorted(store.folder.iterdir())

    def disk_is_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(OSError, match="step_000000000200.npz"):
        store.save(at_step(200))
    assert sorted(store.folder.iterdir()) == before


def test_objects_are_never_pickled(store):
    with pytest.raises(ValueError, match="allow_pickle"):
        store.save(dataclasses.replace(at_step(200), state={"x": np.array([{}])}))


def test_a_newer_format_is_refused_rather_than_passed_over(store, monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 99)
    store.save(at_step(200))
    with pytest.raises(UsageError, match="format version 99"):
        store.last_whole()


@pytest.mark.parametrize(
    ("which", "value", "step"), [("best", -1, 5), ("last", 100, 100), (20, 20, 20)]
)
def test_weights_are_chosen_by_name_or_step(store, which, value, step):
    weights, env_steps = store.weights(which)
    assert (weights["level_0/w"].item(), env_steps) == (value, step)


def test_best_is_last_until_there_is_an_evaluation(store):
    store.save(dataclasses.replace(at_step(200), best_line=None, best_weights={}))
    assert store.weights("best")[1] == 200
