import socket
import sys

import pytest

from tf_hrl.parallel.cluster import Cluster
from tf_hrl.parallel.launcher import free_addresses
from tf_hrl.parallel.loopback import kept_on_loopback

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties sockets")


def interface(listener):
    return listener.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16).rstrip(b"\0")


@pytest.mark.parametrize(
    ("other", "wanted"),
    [("127.0.0.1:1", b"lo"), ("[::1]:1", b"lo"), ("localhost:1", b"lo"), ("node-b:1", b"")],
)
def test_the_workers_own_port_is_confined_unless_another_machine_needs_it(other, wanted):
    (own,) = free_addresses(1)
    with kept_on_loopback(Cluster([other, own], 1)):
        listener = socket.create_server(("127.0.0.1", int(own.split(":")[1])))
        bystander = socket.create_server(("127.0.0.1", 0))
    with listener, bystander:
        assert (interface(listener), interface(bystander)) == (wanted, b"")
        socket.create_connection(listener.getsockname(), 5).close()
