"""Measures the latency of `load_policy`, and counts requests lost while `serve` swaps versions.

    python benchmarks/serving.py [--only latency|swap] [--root_dir RUN]

Without a run folder it uses the hierarchy of the preset hiro_point_maze, untrained: the time of a
call does not depend on the weights. The exit status is 1 if a call takes over
1 ms or a request is lost.
"""

import argparse
import http.client
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import records
from records import REPOSITORY

from tf_hrl.core.process import quiet_tensorflow
from tf_hrl.core.spaces import split
from tf_hrl.serving import load_policy

LATENCY_MARK_MS = 1.0
LATENCY_CALLS = 5_000
CLIENTS = 16
REQUESTS = 20_000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=["latency", "swap"])
    parser.add_argument("--root_dir", help="a run whose hierarchy to measure; it is not changed")
    args = parser.parse_args()
    quiet_tensorflow()
    with tempfile.TemporaryDirectory() as scratch:
        policy_dir, next_version = export_two_versions(args.root_dir, Path(scratch))
        passed = []
        if args.only != "swap":
            passed.append(measure_latency(policy_dir))
        if args.only != "latency":
            passed.append(measure_swap(policy_dir, next_version))
    return 0 if all(passed) else 1


def export_two_versions(root_dir: str | None, scratch: Path) -> tuple[Path, Path]:
    """A policy folder, and a version to move into it later whose weights are a little larger."""
    from tf_hrl.config import building, reading, resolving
    from tf_hrl.graph import TaskParameters
    from tf_hrl.runs.loading import load_run
    from tf_hrl.serving.export import export_policy

    if root_dir:
        graph = load_run(root_dir, device="cpu")
    else:
        plan = resolving.plan_config(reading.read_config(["hiro_point_maze"]))
        graph = building.Builder(plan).build(plan.root).graph_manager
        graph.create_graph(TaskParameters(seed=0, device="cpu"))
    with closing(graph):
        first = export_policy(graph.policy, scratch / "policy")
        for variable in graph.policy.variables:
            if variable.dtype.is_floating:
                variable.assign(variable * 1.1)
        return first.parent, export_policy(graph.policy, scratch / "waiting")


def measure_latency(policy_dir: Path) -> bool:
    policy = load_policy(policy_dir)
    policy.observation_space.seed(0)
    policy.reset()
    milliseconds = []
    for observation in [policy.observation_space.sample() for _ in range(LATENCY_CALLS)]:
        start = time.perf_counter()
        policy.act(observation)
        milliseconds.append(1000 * (time.perf_counter() - start))
    median = np.median(milliseconds)
    what = f"`load_policy` on a batch of one, median of {LATENCY_CALLS:,} calls"
    records.measured("serving", what, f"{median:.2f} ms")
    return median < LATENCY_MARK_MS


def measure_swap(policy_dir: Path, next_version: Path) -> bool:
    """Each answer must be the action that one of the two versions gives in `load_policy`."""
    old, new = load_policy(policy_dir), load_policy(next_version)
    old.observation_space.seed(0)
    observation = old.observation_space.sample()
    expected = {
        "old version": old.act(observation, True),
        "new version": new.act(observation, True),
    }
    instance = split(old.observation_space, observation)
    instance |= {
        "is_first": True,
        "state": np.zeros(old.description["inputs"]["state"]["shape"][1]),
    }
    body = json.dumps({"instances": [instance]}, default=lambda array: array.tolist()).encode()
    halfway = threading.Barrier(CLIENTS, lambda: next_version.rename(policy_dir / "2"))

    def client(url: str) -> list[str]:
        address = urlsplit(url)
        outcomes = []
        with closing(http.client.HTTPConnection(address.netloc, timeout=30)) as connection:
            for index in range(REQUESTS // CLIENTS):
                if index == REQUESTS // CLIENTS // 2:
                    halfway.wait()
                outcomes.append(ask(connection, address.path + ":predict", body, expected))
        return outcomes

    with server(policy_dir) as url, ThreadPoolExecutor(CLIENTS) as pool:
        start = time.perf_counter()
        counts = Counter(
            each for outcomes in pool.map(client, [url] * CLIENTS) for each in outcomes
        )
        seconds = time.perf_counter() - start
    lost = REQUESTS - sum(counts[name] for name in expected)
    print(f"{REQUESTS / seconds:,.0f} requests a second: {dict(counts)}")
    what = f"Requests lost of {REQUESTS:,}, from {CLIENTS} clients, during a change of version"
    records.measured("serving", what, str(lost))
    return lost == 0 and all(counts[name] for name in expected)


def ask(
    connection: http.client.HTTPConnection, path: str, body: bytes, expected: dict[str, Any]
) -> str:
    """The version that answered, or what went wrong. Nothing is tried twice."""
    try:
        connection.request("POST", path, body)
        response = connection.getresponse()
        answer = response.read()
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        return type(error).__name__
    if response.status != 200:
        return f"status {response.status}"
    action = json.loads(answer)["predictions"][0]["action"]
    return next((name for name, each in expected.items() if np.all(each == action)), "wrong action")


@contextmanager
def server(policy_dir: Path) -> Iterator[str]:
    """`serve` in its own process. It keeps one version, so the old one is unloaded under load."""
    flags = ["--model_dir", str(policy_dir), "--port", "0", "--keep_versions", "1"]
    command = [sys.executable, str(REPOSITORY / "scripts" / "serve.py"), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


if __name__ == "__main__":
    sys.exit(main())
