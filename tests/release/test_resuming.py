"""Each kept run opens whole, and trains on under today's rules."""

import numpy as np
import pytest

from tests.commands import command, metrics, script, weights
from tests.release.kept import DATA, NAMES, RUNS, copy_of, expected, format_of
from tf_hrl.core.manifest import SavedArrays
from tf_hrl.runs import load_run
from tf_hrl.runs.checkpoints import Checkpoints
from tf_hrl.runs.folder import FORMAT_VERSION, RunFolder
from tf_hrl.runs.loading import load_settings, restore_checkpoint
from tf_hrl.runs.migrations import MIGRATIONS, _matches


def reading_versions(root):
    graph = load_settings(root).graph_manager
    return {each.reading_version for each in (graph.env_params, *graph.agents_params)}


def fields(arrays, name):
    """A packed array's columns by name, or else the array alone."""
    columns = arrays.columns.get(name)
    return {x.name: arrays[name][..., x.span] for x in columns} if columns else {"": arrays[name]}


@pytest.mark.parametrize("name", [x for x in NAMES if not x.startswith("two_workers")])
def test_a_kept_run_opens_with_all_its_weights_replay_and_counters(name):
    root, migration = DATA / name / "run", MIGRATIONS[2]
    checkpoint, _ = Checkpoints(root / "checkpoints").last_whole()
    graph = load_run(root, "last", "cpu")
    restore_checkpoint(graph, checkpoint)
    stored, opened = SavedArrays.of(checkpoint.state), SavedArrays.of(graph.get_state())
    graph.close()
    assert graph.env_steps == expected(name)["steps"]
    kept = [x for x in stored if x.startswith(("level_", "training/"))]
    assert len(kept) > 5
    for old in (x for x in kept if "/skills/" in x):  # They were numbered, and now have names.
        assert any(np.array_equal(stored[old], y) for x, y in opened.items() if "/skills/" in x), (
            old
        )
    kept = [x for x in kept if "/skills/" not in x]
    for old in (x for x in kept if not _matches(migration.dropped, x)):
        new = migration.new_name(old)
        if old in stored.columns:
            now = fields(opened, new)
            for column, values in fields(stored, old).items():
                if not _matches(migration.dropped, f"{new}:{column}"):
                    np.testing.assert_array_equal(now[migration.new_name(column)], values, old)
        elif new in opened.columns and stored[old].ndim > 1:  # Format 1 did not name its columns.
            frames = [x.ravel() for key, x in opened.items() if "/frames/items" in key]
            assert np.isin(stored[old], np.concatenate([opened[new].ravel(), *frames])).all(), old
            assert len(opened[new]) == len(stored[old]), old
        else:
            np.testing.assert_array_equal(opened[new], stored[old], old)


@pytest.mark.parametrize("name", RUNS)
def test_a_kept_run_trains_on_and_reads_its_spaces_as_before(name, tmp_path):
    root, further = copy_of(name, tmp_path), expected(name)["further"]
    weights_before, metrics_before = weights(root), metrics(root)
    flags = ["--root_dir", root, "--max_steps", further, "--eager"]
    if name.startswith("two_workers"):
        done = script("train", *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    else:
        assert command("train", *flags) == 0
    record = RunFolder(root).read_record()
    assert (record["format_version"], record["env_steps"]) == (FORMAT_VERSION, further)
    assert max(reading_versions(root)) == format_of(name)
    now = weights(root)
    assert any(now.get(key, x) != x for key, x in weights_before.items() if "/weights" in key)
    arrays, _ = Checkpoints(root / "checkpoints").weights("last")
    assert all(np.isfinite(x).all() for key, x in arrays.items() if key.endswith("weights"))
    earlier = [x for x in metrics_before if x["env_steps"] < expected(name)["steps"]]
    assert metrics(root)[: len(earlier)] == earlier
    assert metrics(root)[-1]["env_steps"] == further


def test_a_run_of_every_released_format_is_kept():
    assert set(map(format_of, NAMES)) >= set(range(1, FORMAT_VERSION + 1))
