"""Each run of the release goes on as it would have under the release."""

import pytest

from tests.commands import command, script
from tests.release.kept import DATA, NAMES, assert_went_on_as_the_release, copy_of, expected
from tf_hrl.runs.folder import FORMAT_VERSION, RunFolder


@pytest.mark.parametrize("name", NAMES)
def test_a_kept_run_resumes_to_the_weights_and_metrics_that_the_release_reaches(name, tmp_path):
    root = copy_of(name, tmp_path)
    flags = ["--root_dir", root, "--max_steps", expected(name)["further"], "--eager"]
    if (DATA / name / "after_preset.gin").exists():  # by the command that began it
        preset = name.partition("_format_")[0]
        flags += ["--gin_file", preset, "--gin_file", DATA / name / "after_preset.gin"]
    if name == "two_workers":
        done = script("train", *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    else:
        assert command("train", *flags) == 0
    assert_went_on_as_the_release(name, root)
    assert RunFolder(root).read_record()["format_version"] == FORMAT_VERSION


def test_a_run_of_every_format_is_kept():
    versions = {RunFolder(DATA / name / "run").read_record()["format_version"] for name in NAMES}
    assert versions == set(range(1, FORMAT_VERSION + 1))
