"""How much memory this process can still take, and the refusal of what needs more."""

from contextlib import suppress
from pathlib import Path

import psutil

from tf_hrl.core.errors import UsageError

_CGROUP = Path("/sys/fs/cgroup")
# A container's limit, its statistics and the one for memory that it cannot free: cgroup 2, then 1.
_CONTAINER_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def available_bytes() -> int:
    """What the machine has free, or what is left of the container's limit if that is less."""
    available = [psutil.virtual_memory().available]
    for limit, statistics, used in _CONTAINER_FILES:
        with suppress(OSError, ValueError, KeyError):  # no container, or a limit of "max"
            counts = dict(map(str.split, (_CGROUP / statistics).read_text().splitlines()))
            available.append(int((_CGROUP / limit).read_text()) - int(counts[used]))
    return max(min(available), 0)


def check_fits(size: int, what: str, fix: str) -> None:
    """Refuses to allocate `size` more bytes for `what`, if they are not there."""
    if size > (available := available_bytes()):
        raise UsageError(
            f"{what} would take {describe_bytes(size)}, but {describe_bytes(available)} of memory "
            f"is available. {fix}"
        )


def describe_bytes(size: float) -> str:
    """A size in MB or GB."""
    return (
        f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.{0 if size >= 1e7 else 1}f} MB"
    )
