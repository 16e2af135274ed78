"""Who takes part in a data-parallel run, as `TF_CONFIG` tells it."""

import json
import os
import re
import sys
from typing import NamedTuple, NoReturn, Self

from tf_hrl.core.errors import UsageError


class Cluster(NamedTuple):
    """Every worker's `host:port`, the chief's first, and this process's place among them."""

    addresses: list[str]
    place: int

    @classmethod
    def from_tf_config(cls, text: str) -> Self | None:
        """The cluster that the variable describes, or None if that is one process alone."""
        try:
            config = json.loads(text or "{}")
            if not config.get("cluster"):
                return None
            jobs, task = config["cluster"], config["task"]
            addresses = [*jobs.get("chief", []), *jobs.get("worker", [])]
            is_valid = (
                set(jobs) <= {"chief", "worker"}
                and task["index"] >= 0
                and len(set(addresses)) == len(addresses)
                and all(0 < int(re.split(".:", x)[-1]) < 2**16 and ":" in x for x in addresses)
            )
            place = addresses.index(jobs[task["type"]][task["index"]])
        except (ValueError, LookupError, TypeError, AttributeError):
            is_valid = False
        if not is_valid:
            raise UsageError(
                f"TF_CONFIG is {text!r}. Unset it, or list a different host:port for each worker "
                f"and say which one this is: {cls(['a:2222', 'b:2222'], 0).as_tf_config()}"
            )
        return cls(addresses, place) if len(addresses) > 1 else None

    def as_tf_config(self) -> str:
        """The inverse of `from_tf_config`."""
        task = {"type": "worker", "index": self.place}
        return json.dumps({"cluster": {"worker": self.addresses}, "task": task})


def host_and_port(address: str) -> tuple[str, int]:
    """The parts of a worker's address, without the brackets of an IPv6 host."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def abandon_run(reason: str) -> NoReturn:
    """Exits at once, from any thread: the main one may be waiting inside TensorFlow."""
    print(
        f"\nerror: {reason} The run cannot go on without it. The same command resumes from the "
        "last checkpoint.",
        file=sys.stderr,
        flush=True,
    )
    os._exit(1)
