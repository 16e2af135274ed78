"""A server on a free loopback port, in a thread of the test's process, and a client for it."""

import asyncio
import json
import time
import urllib.error
import urllib.request
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager

from tf_hrl.serving.server import serving
from tf_hrl.serving.settings import ServerSettings


@contextmanager
def running_server(policy_dir, **settings):
    """Gives the model's URL, or raises what kept the server from starting."""
    settings = ServerSettings(**{"port": 0, "poll_seconds": 0.02} | settings)
    url, stop = Future(), Future()

    async def serve():
        async with serving(policy_dir, settings) as address:
            url.set_result(address)
            await asyncio.wrap_future(stop)

    with ThreadPoolExecutor(1) as pool:
        server = pool.submit(asyncio.run, serve())
        try:
            yield next(as_completed([url, server])).result()
        finally:
            stop.set_result(None)


def call(url, body=None, headers=None):
    """The status and JSON answer of a GET, or of a POST if there is a body."""
    data = json.dumps(body).encode() if isinstance(body, dict | list) else body
    request = urllib.request.Request(url, data, headers or {})
    try:
        response = urllib.request.urlopen(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        assert response.headers.get_content_type() == "application/json"
        return response.status, json.load(response)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
