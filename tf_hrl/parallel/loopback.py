"""Closes a local run's worker ports to other machines.

TensorFlow listens on every interface, whatever host it is given, and asks for no credentials.
Linux lets a listening socket be tied to one interface afterwards.
"""

import contextlib
import ipaddress
import os
import socket
import sys
import threading
from collections.abc import Iterator

from tf_hrl.parallel.cluster import Cluster, host_and_port

_SECONDS_BETWEEN_LOOKS = 0.005


@contextlib.contextmanager
def kept_on_loopback(cluster: Cluster) -> Iterator[None]:
    """If every worker is on loopback, confines the port that this one opens during the block."""
    if sys.platform != "linux" or not all(map(_is_loopback, cluster.addresses)):
        yield
        return
    port, over = host_and_port(cluster.addresses[cluster.place])[1], threading.Event()

    def look() -> None:  # The block may wait long for the others, with the port already open.
        while not _confine(port) and not over.wait(_SECONDS_BETWEEN_LOOKS):
            pass

    thread = threading.Thread(target=look, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        _confine(port)


def _is_loopback(address: str) -> bool:
    host, _ = host_and_port(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _confine(port: int) -> bool:
    """Ties this process's listeners on `port` to loopback. Returns whether there were any."""
    found = False
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # closed since, or a kernel before 5.7
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            with socket.socket(fileno=os.dup(int(name))) as copy:
                if _listens_on(copy, port):
                    found = True
                    copy.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    return found


def _listens_on(candidate: socket.socket, port: int) -> bool:
    return (
        candidate.family in (socket.AF_INET, socket.AF_INET6)
        and candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) == 1
        and candidate.getsockname()[1] == port
    )
