"""The memory that a process may still take."""

import pytest

from tf_hrl.core import resources
from tf_hrl.core.errors import UsageError


@pytest.mark.parametrize(
    ("own", "folder", "limit", "used"),
    [
        ("0::/", ".", "memory.max", "anon"),
        ("0::/slurm/job/step", "slurm/job", "memory.max", "anon"),
        ("5:cpu:/other\n4:memory:/docker/abc", "memory", "memory.limit_in_bytes", "total_rss"),
        ("4:memory:/job\n0::/", "memory/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_limit_of_a_container_or_a_job_counts(own, folder, limit, used, tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_CGROUP", tmp_path)
    monkeypatch.setattr(resources, "_OWN_GROUPS", tmp_path / "own")
    (tmp_path / "own").write_text(own)
    (group := tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (group / "memory.stat").write_text(f"file 900000\n{used} 1000000\n")
    (group / limit).write_text("max\n")
    assert resources.available_bytes() > 3_000_000
    (group / limit).write_text("3000000\n")
    with pytest.raises(UsageError, match="This would take 2.5 MB, but 2.0 MB .* Lower it."):
        resources.check_fits(2_500_000, "This", "Lower it.")
