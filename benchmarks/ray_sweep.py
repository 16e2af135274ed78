"""Checks `sweep --ray` on a real Ray, whose nodes are on this machine's loopback.

    python -m benchmarks.ray_sweep [node] [search]

`node` kills one of two nodes in the middle of a run, which must end on the other node with the
weights of an unbroken run. `search` interrupts and resumes a search that stops poor runs early.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from tf_hrl.runs.checkpoints import Checkpoints
from tf_hrl.sweep.ray_cluster import confined

SWEEP = [sys.executable, str(Path(__file__).parents[1] / "scripts" / "sweep.py")]
PATIENCE = 900
TASK = '''
import os, time
import gin, gymnasium
import numpy as np


@gin.configurable
class Pays(gymnasium.Env):
    """It pays `pay`. After `free` steps it is slow, if that is a loss or the file `slow` exists."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, pay=1.0, free=40):
        self.pay, self.free = pay, free

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        self.free -= 1
        if self.free < 0 and (self.pay < 0 or os.path.exists("slow")):
            time.sleep(1)
        return self.reset()[0], self.pay, False, False, {}
'''
CONFIG = """
import paying
train.graph_manager = @BasicRLGraphManager()
train.report = False
train.export = 'last'
TaskParameters.eager = True
EnvironmentParameters.env = @Pays
EnvironmentParameters.num_envs = 1
EnvironmentParameters.max_frames = 1
AgentParameters.agent = @TD3Agent
AgentParameters.updates_per_step = 0.05
TD3Agent.hidden_sizes = [4]
TD3Agent.batch_size = 2
ScheduleParameters.heatup_steps = 0
ScheduleParameters.improve_steps = 200
ScheduleParameters.steps_between_evaluation_periods = 20
ScheduleParameters.evaluation_steps = @EnvironmentEpisodes()
EnvironmentEpisodes.num_steps = 1
VisualizationParameters.tensorboard = False
PresetValidationParameters.episodes = 1
"""


def sweep(*flags: str) -> subprocess.Popen:
    return subprocess.Popen([*SWEEP, "--gin_file", "paying.gin", *flags])


def wait_until(condition: Callable[[], object], process: subprocess.Popen) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            process.terminate()
            raise SystemExit("The sweep ended, or hung, before it got that far.")
        time.sleep(0.5)


def require(holds: object, claim: str) -> None:
    print(f"{'ok' if holds else 'FAILED'}: {claim}", flush=True)
    if not holds:
        raise SystemExit(1)


def runs_of(root: str) -> list[dict]:
    variants = json.loads(Path(root, "results.json").read_text())["variants"]
    return [run for variant in variants for run in variant["runs"]]


def node() -> None:
    with confined():
        from ray.cluster_utils import Cluster

        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1})
        second = cluster.add_node(num_cpus=1)
    try:
        raylet = psutil.Process(second.all_processes["raylet"][0].process.pid)
        # The two runs differ in a setting that changes no weight, so one is the other's control.
        flags = ["--grid", "Pays.free = [40, 41]", "--seeds", "0", "--root_dir", "node"]
        Path("slow").touch()
        command = sweep(*flags, "--ray", cluster.address)
        wait_until(lambda: len({x.parent for x in Path("node").rglob("step_*.npz")}) == 2, command)
        for process in [raylet, *raylet.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        Path("slow").unlink()
        require(command.wait(PATIENCE) == 0, "the sweep outlives a node")
    finally:
        cluster.shutdown()
    lost, kept = sorted(runs_of("node"), key=lambda run: not run["resumed"])
    resumed = "Resuming from the checkpoint" in Path(lost["log"]).read_text()
    require(resumed and not kept["resumed"], "the lost run, and only that, resumed")
    a, b = (Checkpoints(Path(x["root_dir"], "checkpoints")).weights("last") for x in (lost, kept))
    same = all(np.array_equal(a[0][name], b[0][name]) for name in a[0].keys() | b[0].keys())
    require(same and a[1] == b[1] == 200, "it ended with the weights of the unbroken run")
    require(Path("node/report/index.html").exists(), "the report compares the two")


def search() -> None:
    flags = ["--ray", "local", "--jobs", "1", "--root_dir", "search", "--stop_poor_after", "20"]
    flags += ["--search", "Pays.pay = (-1.0, 1.0)", "--points", "3", "--max_steps", "100"]
    flags += ["--grid", "level_0/TD3Agent.tau = [0.1]"]
    Path("slow").touch()
    command = sweep(*flags)
    wait_until(lambda: any(Path("search").rglob("step_*.npz")), command)
    ray_processes = psutil.Process(command.pid).children(recursive=True)
    sockets = [x for each in ray_processes for x in each.net_connections() if x.status == "LISTEN"]
    hosts = {x.laddr.ip.removeprefix("::ffff:") for x in sockets}
    require(hosts <= {"127.0.0.1", "::1"}, f"a local Ray listens on loopback alone: {hosts}")
    command.send_signal(signal.SIGINT)
    require(command.wait(PATIENCE) == 130, "Ctrl-C stops the search")

    Path("slow").unlink()
    status, runs = sweep(*flags).wait(PATIENCE), runs_of("search")
    require(status == 0 and runs[0]["resumed"], "the same command resumes it")
    pays = [x["Pays.pay"] for x in json.loads(Path("search/search.json").read_text())["points"]]
    poor = [index > 0 and pay < np.median(pays[:index]) for index, pay in enumerate(pays)]
    stopped = ["stopped_at" in run for run in runs]
    require(stopped == poor and any(poor), f"of {np.round(pays, 2)}, those below the median stop")


def main() -> None:
    checks = {"node": node, "search": search}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checks", nargs="*", metavar="CHECK", help="node, search (default: both)")
    names = parser.parse_args().checks or checks
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("paying.py").write_text(TASK)
        Path("paying.gin").write_text(CONFIG)
        for name in names:
            checks[name]()


if __name__ == "__main__":
    main()
