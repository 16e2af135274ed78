"""What test_ray.py runs in a new Python, since Ray reads its settings only once. It prints JSON."""

import json
import os
import subprocess
import sys
from contextlib import closing

import psutil

from tf_hrl.core.errors import UsageError
from tf_hrl.parallel.processes import Processes
from tf_hrl.parallel.ray_cluster import connected


def add(processes):
    total = processes.combine(processes.index + 1, sum)
    seen = processes.gather([total, os.environ.get("MUJOCO_GL"), os.getppid()])
    return seen if processes.is_chief else processes.scatter([])


def join(address):
    try:
        with connected(address, 1):
            print("joined")
    except UsageError as error:
        print(error)


def said_on_joining(address, **variables):
    own = {name: x for name, x in (os.environ | variables).items() if x}
    line = [sys.executable, "-m", "tests.parallel.on_ray", address]
    return subprocess.run(line, env=own, capture_output=True, text=True).stdout


def main():
    with closing(Processes.start(2, add, ray="local")) as processes:
        import ray

        address, children = ray.get_runtime_context().gcs_address, psutil.Process().children(True)
        seen = {
            "processes": add(processes),
            "hosts": [x.laddr.ip for each in children for x in each.net_connections()],
            "peers": [x.raddr.ip for each in children for x in each.net_connections() if x.raddr],
            "commands": [" ".join(each.cmdline()[:3]) for each in children],
            "with_token": said_on_joining(address),
            "without_token": said_on_joining(address, RAY_AUTH_TOKEN=""),
            "other_token": said_on_joining(address, RAY_AUTH_TOKEN="0" * 64),
        }
        actor = psutil.Process(seen["processes"][1][2])
        seen["actor"] = actor.cmdline()[0]
        actor.kill()
        try:
            processes.gather(None)
        except UsageError as error:
            seen["lost"] = str(error)
    print(json.dumps(seen))


if __name__ == "__main__":
    join(sys.argv[1]) if sys.argv[1:] else main()
