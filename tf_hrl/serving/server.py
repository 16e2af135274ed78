"""An HTTP server for a policy folder, with the routes of TensorFlow Serving."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tf_hrl.core.errors import UsageError
from tf_hrl.serving import rest
from tf_hrl.serving.catalog import Catalog
from tf_hrl.serving.settings import ServerSettings

logger = logging.getLogger(__name__)

SHUTDOWN_SECONDS = 5.0
HEALTH_PATH = "/healthz"
METRICS_PATH = "/monitoring/prometheus/metrics"
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Monitor(Collector):
    """One server's metrics. No label holds a client's text, so their number is bounded."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self.registry = catalog, CollectorRegistry()
        self.registry.register(self)
        self._requests = Counter(
            "tf_hrl_requests", "Requests answered.", ["route", "status"], registry=self.registry
        )
        self._seconds = Histogram(
            "tf_hrl_request_seconds",
            "The time from a request's headers to its answer.",
            ["route"],
            registry=self.registry,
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


class Routes:
    """The request handlers. They raise UsageError or an HTTP error, with the text to send."""

    def __init__(self, catalog: Catalog, settings: ServerSettings) -> None:
        self._catalog = catalog
        self._settings = settings
        self._monitor, self._router = Monitor(catalog), rest.Router()

    def table(self) -> list[web.RouteDef]:
        """A model's routes, for the latest version and for a numbered one, and the server's own."""
        model = "/v1/models/{name:[^/:]+}"
        return [
            route
            for prefix in (model, model + "/versions/{version:[0-9]{1,19}}")
            for route in (
                web.get(prefix, self._status),
                web.get(prefix + "/metadata", self._metadata),
                web.post(prefix + ":predict", self._predict),
            )
        ] + [web.get(HEALTH_PATH, self._health), web.get(METRICS_PATH, self._metrics)]

    @web.middleware
    async def monitored(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        started, match = time.monotonic(), request.match_info
        response = await handler(request)
        route = "unknown" if match.http_exception else match.handler.__name__.lstrip("_")
        self._monitor.count(route, response.status, time.monotonic() - started)
        return response

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok", "version": str(max(self._catalog.models()))})

    async def _metrics(self, request: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(self._monitor.registry), headers=headers)

    async def _status(self, request: web.Request) -> web.Response:
        return web.json_response(rest.status(_select(request, self._catalog.versions)))

    async def _metadata(self, request: web.Request) -> web.Response:
        newest = next(iter(_select(request, self._catalog.models()).items()))
        return web.json_response(rest.metadata(*newest))

    async def _predict(self, request: web.Request) -> web.Response:
        models = _select(request, self._catalog.models())
        router = None if "version" in request.match_info else self._router
        body, limit = await self._read_body(request), self._settings.max_batch_size
        return web.json_response(await asyncio.to_thread(rest.predict, models, router, body, limit))

    async def _read_body(self, request: web.Request) -> bytes:
        limit = self._settings.max_request_bytes
        try:
            # A declared length is refused at once; a chunked body when it passes the limit.
            if (request.content_length or 0) <= limit:
                return await request.read()
        except web.HTTPRequestEntityTooLarge:
            pass
        except (web.RequestPayloadError, ConnectionError):
            raise UsageError("The body is cut short or wrongly encoded.") from None
        text = f"The body is above the limit of {limit} bytes."
        raise web.HTTPRequestEntityTooLarge(limit, request.content_length or limit, text=text)


@asynccontextmanager
async def serving(policy_dir: Path, settings: ServerSettings) -> AsyncIterator[str]:
    """Serves for the length of the block, and gives the model's URL.

    On the way out, requests that are under way are answered first.
    """
    catalog = Catalog(policy_dir, settings.keep_versions)
    routes = Routes(catalog, settings)
    app = web.Application(
        client_max_size=settings.max_request_bytes, middlewares=[routes.monitored, _json_errors]
    )
    app.add_routes(routes.table())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS)
    await runner.setup()
    watcher = asyncio.create_task(_watch(catalog, settings.poll_seconds))
    try:
        yield f"{await _listen(runner, settings)}/v1/models/{rest.MODEL_NAME}"
    finally:
        watcher.cancel()
        await runner.cleanup()


async def _listen(runner: web.AppRunner, settings: ServerSettings) -> str:
    try:
        await web.TCPSite(runner, settings.host, settings.port).start()
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error}. "
            "Choose another --port or --host."
        ) from None
    host, port = runner.addresses[0][:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def _watch(catalog: Catalog, poll_seconds: float) -> None:
    while True:
        await asyncio.sleep(poll_seconds)
        try:
            await asyncio.to_thread(catalog.refresh)
        except OSError as error:
            logger.warning("Cannot read the policy folder, so nothing changes: %s", error)


def _select(request: web.Request, by_version: dict) -> dict:
    """The entry of the version in the URL, or all entries if it names none."""
    name, version = request.match_info["name"], request.match_info.get("version")
    if name == rest.MODEL_NAME and version is None:
        return by_version
    if name == rest.MODEL_NAME and version and int(version) in by_version:
        return {int(version): by_version[int(version)]}
    wanted = f"Specific({name}, {version})" if version else f"Latest({name})"
    raise web.HTTPNotFound(text=f"Servable not found for request: {wanted}")


@web.middleware
async def _json_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        if request.match_info.http_exception:
            raise UsageError(f"Malformed request: {request.method} {request.path}")
        return await handler(request)
    except UsageError as error:
        status, message = 400, str(error)
    except web.HTTPException as error:
        status, message = error.status, error.text or error.reason
    except Exception:
        logger.exception("Failed to answer %s %r.", request.method, request.path)
        status, message = 500, "The server failed; its log says why."
    if status < 500:
        asked = f"{request.method} {request.path}"
        line = f"Refused {asked:.200} from {request.remote} with {status}: {message:.400}"
        # One line, whatever characters the client sent.
        logger.warning("%s", "".join(x if x.isprintable() else ascii(x)[1:-1] for x in line))
    return web.json_response({"error": message}, status=status)
