"""Available memory, inside a container and out."""

import pytest

from tf_hrl.core import resources
from tf_hrl.core.errors import UsageError


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "5000000\n", "memory.stat": "anon 2000000\nfile 900000\n"},
        {"memory/memory.limit_in_bytes": "5000000\n", "memory/memory.stat": "total_rss 2000000\n"},
    ],
)
def test_a_containers_limit_counts_less_what_it_cannot_free(tmp_path, monkeypatch, files):
    monkeypatch.setattr(resources, "_CGROUP", tmp_path)
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    resources.check_fits(3_000_000, "The replay", "Lower it.")
    with pytest.raises(UsageError, match=r"The replay would take 2\.5 GB, but 3\.0 MB .* Lower it"):
        resources.check_fits(2_500_000_000, "The replay", "Lower it.")


def test_a_container_without_a_limit_has_the_machines_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_CGROUP", tmp_path)
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "memory.stat").write_text("anon 2000000\n")
    assert resources.available_bytes() > 10**8
