"""The processes of a data-parallel run, and the sums and messages that pass between them."""

import io
import json
import socket
import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.variables import HOST, counter
from tf_hrl.parallel.cluster import Cluster, abandon_run, host_and_port
from tf_hrl.parallel.loopback import kept_on_loopback
from tf_hrl.training.device import prepare_devices

_GROUP_KEY = 1 << 20  # beyond the keys that tf.distribute hands out
_SMALL_WORDS, _LARGE_WORDS = 1 << 9, 1 << 17
_SECONDS_BETWEEN_CALLS = 0.5
_SECONDS_TO_JOIN = 300
_SECONDS_TO_ANSWER = 5


class Workers:
    """This process's end of the cluster. Make it before TensorFlow's first operation.

    Every worker must call the same methods in the same order, and each call waits for the others.
    """

    def __init__(self, cluster: Cluster, device: str = "auto") -> None:
        self.index, self.count = cluster.place, len(cluster.addresses)
        self.is_chief = self.index == 0
        self.in_step = True  # false while an order is under way, and for ever if one fails
        self.stop_wished = False
        self._watch = _Watch(cluster)
        prepare_devices(device)
        self._watch.start()
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec({"worker": cluster.addresses}),
            task_type="worker",
            task_id=self.index,
        )
        with self.noticing_loss(), kept_on_loopback(cluster):
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
        with tf.device(HOST):
            self._turn = counter()

    def total(self, x: tf.Tensor) -> tf.Tensor:
        """The sum of every worker's `x`, with the same bits on all. It works in a graph loop."""
        with tf.device(HOST):
            return tf.raw_ops.CollectiveReduceV2(
                input=x,
                group_size=self.count,
                group_key=_GROUP_KEY,
                instance_key=zlib.crc32(f"{x.dtype.name}{x.shape}".encode()) >> 1,
                ordering_token=[self._turn.handle],
                merge_op="Add",
                final_op="Id",
            )

    def mean(self, x: tf.Tensor) -> tf.Tensor:
        """The mean of every worker's `x`."""
        return self.total(x) / self.count

    def share(self, value: Any = None, source: int = 0) -> Any:
        """The JSON value that worker `source` passes."""
        return json.loads(self._share_bytes(json.dumps(value).encode(), source))

    def gather(self, value: Any) -> list[Any]:
        """Every worker's JSON value."""
        return [self.share(value, source) for source in range(self.count)]

    def share_arrays(self, arrays: Mapping[str, Any], source: int = 0) -> dict[str, np.ndarray]:
        """The arrays that worker `source` passes."""
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        return dict(np.load(io.BytesIO(self._share_bytes(buffer.getvalue(), source))))

    @contextmanager
    def ordering(self, name: str, *arguments: Any) -> Iterator[None]:
        """On the chief: has the others do `name`, while the block does the chief's own part."""
        self.in_step = False
        with self.noticing_loss():
            self.share([name, *arguments])
            yield
        self.in_step = True

    def orders(self) -> Iterator[list[Any]]:
        """On the others: each order's name and arguments, until the chief leaves."""
        while order := self.share():
            yield order
        self._part()

    def leave(self) -> None:
        """On the chief: lets the others go, unless an order failed. They then notice its exit."""
        if self.in_step:
            self.in_step = False
            self.share(None)
            self._part()
        self._watch.over.set()

    @contextmanager
    def noticing_loss(self) -> Iterator[None]:
        """Lets the watch say which worker has gone, if that is why the block fails."""
        try:
            yield
        except tf.errors.OpError:
            self._watch.over.wait(4 * _SECONDS_BETWEEN_CALLS)
            raise

    def _part(self) -> None:
        self._watch.over.set()
        self.share(None)  # Nobody exits while another still watches.

    def _share_bytes(self, data: bytes, source: int) -> bytes:
        """A sum to which all but `source` add zeros, in pieces of two fixed sizes."""
        own = len(data).to_bytes(8, "little") + data if self.index == source else b""
        got = bytearray()
        while not got or len(got) < 8 + int.from_bytes(got[:8], "little"):
            size = 8 * (_LARGE_WORDS if got else _SMALL_WORDS)
            piece = own[len(got) : len(got) + size].ljust(size, b"\0")
            with self.noticing_loss():
                got += self.total(tf.constant(np.frombuffer(piece, np.int64))).numpy().tobytes()
        return bytes(got[8 : 8 + int.from_bytes(got[:8], "little")])


class _Watch(threading.Thread):
    """Ends this process when another worker's port stops answering: a sum would wait for ever."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(daemon=True)
        self.over, self._cluster = threading.Event(), cluster

    def run(self) -> None:
        others = dict(enumerate(self._cluster.addresses))
        del others[self._cluster.place]
        began, seen = time.monotonic(), set()
        while not self.over.wait(_SECONDS_BETWEEN_CALLS):
            for index, address in others.items():
                if _answers(address):
                    seen.add(index)
                elif self.over.is_set():
                    return
                elif index in seen:
                    abandon_run(f"Worker {index} at {address} has gone.")
                elif time.monotonic() - began > _SECONDS_TO_JOIN:
                    abandon_run(f"Worker {index} at {address} did not start in time.")


def _answers(address: str) -> bool:
    for _ in range(3):
        try:
            socket.create_connection(host_and_port(address), _SECONDS_TO_ANSWER).close()
            return True
        except OSError:
            continue
    return False
