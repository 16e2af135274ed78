"""What the server tells its operator: Prometheus metrics, and a line for each refused request."""

import logging
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tf_hrl.serving.catalog import Catalog

logger = logging.getLogger(__name__)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class Monitor(Collector):
    """One server's metrics. No label holds a client's text, so their number is bounded."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._registry = catalog, CollectorRegistry()
        self._registry.register(self)
        self._requests = Counter(
            "tf_hrl_requests", "Requests answered.", ["route", "status"], registry=self._registry
        )
        self._seconds = Histogram(
            "tf_hrl_request_seconds",
            "The time from a request's headers to its answer.",
            ["route"],
            registry=self._registry,
            buckets=_BUCKETS,
        )

    def count(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        text = "1 for a version in service, 0 for one that failed to load."
        family = GaugeMetricFamily("tf_hrl_version_available", text, labels=["version"])
        for number, version in self._catalog.versions.items():
            family.add_metric([str(number)], version.model is not None)
        yield family

    def text(self) -> bytes:
        """Every metric, in Prometheus's text format."""
        return generate_latest(self._registry)


def log_refusal(client: str | None, request: str, status: int, reason: str) -> None:
    """One line, whatever characters the client sent."""
    line = f"Refused {request:.200} from {client} with {status}: {reason:.400}"
    logger.warning("%s", "".join(x if x.isprintable() else ascii(x)[1:-1] for x in line))
