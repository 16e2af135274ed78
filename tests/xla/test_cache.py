import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.commands import SCRIPTS, TINY, script, weights
from tf_hrl.xla import cache

MODEL = """
import os, tf_hrl
tf_hrl.Model("tiny.gin", seed=5, settings={"train.threads": 1}).train(4)
assert "TF_XLA_FLAGS" not in os.environ
"""


def stored(folder):
    """Leaves out the tiny program that only makes XLA read its flags."""
    files = {path.name: path.stat() for path in folder.glob("*.pb")}
    return {name: x.st_mtime_ns for name, x in files.items() if x.st_size > 20_000}


@pytest.mark.slow
def test_another_seed_a_model_and_a_resumed_run_compile_nothing_and_end_alike(
    tmp_path, monkeypatch
):
    folder = tmp_path / 'a "cache"'
    monkeypatch.setenv("TF_HRL_CACHE", str(folder))
    for name in ("XLA_FLAGS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
        monkeypatch.delenv(name)  # This test has the compiler's real settings, as users do.
    (tmp_path / "tiny.gin").write_text(TINY)

    def train(root, steps):
        flags = ["--gin_file", "tiny.gin", "--root_dir", root, "--max_steps", steps]
        done = script("train", *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return stored(folder / "programs")

    subprocess.run(
        [sys.executable, "-c", MODEL],
        cwd=tmp_path,
        check=True,
        env=os.environ | {"PYTHONPATH": str(SCRIPTS.parent)},
    )
    first = stored(folder / "programs")
    assert len(first) >= 2  # training and evaluation
    assert train("first", 4) == first
    assert train("first", 8) == first

    largest = max((folder / "programs").glob("*.pb"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-100] + bytes(100))
    rebuilt = train("second", 8)
    assert [name for name in rebuilt if rebuilt[name] != first.get(name)] == [largest.name]
    assert weights(tmp_path / "second") == weights(tmp_path / "first")


def test_only_the_newest_whole_programs_stay_and_so_do_the_users_files(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_PROGRAMS", 4)
    ours, theirs = "a" * 16, "b" * 16
    names = [f"{ours}_new", f"{ours}_cut", f"{theirs}_x", f"{ours}_whole", f"{ours}_old", "model"]
    for age, name in enumerate(names):
        (tmp_path / f"{name}.pb").write_text(name)
        os.utime(tmp_path / f"{name}.pb", (1000 - age, 1000 - age))
    cache.seal(tmp_path, ours)
    (tmp_path / f"{ours}_cut.pb").write_text("ours")
    (tmp_path / f"{ours}_new.sha1").unlink()
    cache.tidy(tmp_path, ours)
    kept = [f"{ours}_whole.pb", f"{ours}_whole.sha1", f"{theirs}_x.pb", "model.pb"]
    assert sorted(os.listdir(tmp_path)) == kept


@pytest.fixture
def flags(monkeypatch, tmp_path):
    """Turns the cache on, and gives what TensorFlow is told as it starts."""
    monkeypatch.setenv("TF_HRL_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_in_use", None)
    seen = []
    starting = SimpleNamespace(
        has_started=lambda: False, read_flags=lambda: seen.append(os.environ["TF_XLA_FLAGS"])
    )
    monkeypatch.setattr(cache, "private", starting)

    def told(threads=1, given=""):
        monkeypatch.setenv("TF_XLA_FLAGS", given)
        cache.keep_programs(threads)
        assert os.environ["TF_XLA_FLAGS"] == given  # or a child process would inherit our key
        return seen.pop()

    return told


def test_programs_are_kept_apart_by_threads_options_and_processor(flags, monkeypatch):
    seen = [flags(), flags(threads=2)]
    assert flags() == seen[0]
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX")
    seen.append(flags())
    monkeypatch.setattr(cache, "processor_features", lambda: "sse")
    assert len({*seen, flags()}) == 4


def test_the_users_own_cache_and_a_folder_that_cannot_be_used_turn_it_off(
    flags, monkeypatch, tmp_path
):
    own = "--tf_xla_persistent_cache_directory=elsewhere"
    assert flags(given=own) == own
    (tmp_path / "programs").write_text("a file")
    assert flags() == ""
    monkeypatch.setenv("TF_HRL_CACHE", "")
    assert flags() == ""
