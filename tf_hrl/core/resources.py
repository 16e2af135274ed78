"""How much memory this process can still take, and the refusal of what needs more."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from tf_hrl.core.errors import UsageError

_CGROUP, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller, which cgroup 2 leaves empty: the file of a group's limit, and the statistic of the
# memory that it cannot free.
_LIMITS = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def available_bytes() -> int:
    """What the machine has free, or less if a container, a job or `ulimit` leaves less."""
    available, process = [psutil.virtual_memory().available], psutil.Process()
    if psutil.LINUX:
        held = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, held.vms), (psutil.RLIMIT_DATA, held.data)):
            if (most := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                available.append(most - taken)
    for controller, (limit, used) in _LIMITS.items():
        for group in _groups(controller):
            with suppress(OSError, ValueError, KeyError):  # no such group, or a limit of "max"
                counts = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                available.append(int((group / limit).read_text()) - int(counts[used]))
    return max(min(available), 0)


def _groups(controller: str) -> Iterator[Path]:
    """A container limits the root; Slurm and systemd, this process's group or one above it."""
    own = Path()
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
    return (_CGROUP / controller / group for group in (own, *own.parents))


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
