"""Each run of the release goes on as it would have under the release."""

import pytest

from tests.commands import command, script
from tests.release.kept import DATA, NAMES, assert_went_on_as_the_release, copy_of, expected


@pytest.mark.parametrize("name", NAMES)
def test_a_kept_run_resumes_to_the_weights_and_metrics_that_the_release_reaches(name, tmp_path):
    root = copy_of(name, tmp_path)
    flags = ["--root_dir", root, "--max_steps", expected(name)["further"], "--eager"]
    if (DATA / name / "after_preset.gin").exists():  # by the command that began it
        flags += ["--gin_file", name, "--gin_file", DATA / name / "after_preset.gin"]
    if name == "two_workers":
        done = script("train", *flags, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    else:
        assert command("train", *flags) == 0
    assert_went_on_as_the_release(name, root)
