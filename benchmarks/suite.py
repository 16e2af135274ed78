"""Compares `auto` with other general presets on outside tasks, through the sweep command.

It can be stopped and started again. The packing tasks need `pip install or-gymnasium==0.1.0`.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import experiments
import harness
import peers
import records
from harness import REPOSITORY, Contender
from records import SEEDS
from suite_tasks import PEER, RANDOM, TASKS, Task

from tf_hrl.api.random_play import RandomPlayer
from tf_hrl.core.errors import UsageError
from tf_hrl.envs.factory import make_batch
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.runs.folder import RunFolder
from tf_hrl.serving.evaluation import evaluate_export

EPISODES = 50


def is_recorded(task: Task, method: str, seed: int) -> bool:
    key = f"{task.name}: {method}", seed, records.commit()
    return any((x["row"], x["seed"], x["commit"]) == key for x in records.read("suite"))


def record(task: Task, method: str, seed: int, **figures: object) -> None:
    if not is_recorded(task, method, seed):
        records.add("suite", f"{task.name}: {method}", seed, **figures)


def sweep(task: Task, presets: Sequence[str], seeds: Sequence[int], root: Path, jobs: int) -> None:
    """Trains the presets that lack a record, and records their runs."""
    if not (presets := [x for x in presets if not all(is_recorded(task, x, s) for s in seeds)]):
        return
    flags = ["--preset", *presets, "--env", task.env, "--seeds", *seeds, "--max_steps", task.steps]
    flags += ["--gin_param", f"PresetValidationParameters.metric = {task.metric!r}"]
    flags += ["--no_reports", "--jobs", jobs, "--root_dir", root]
    done = subprocess.run([sys.executable, REPOSITORY / "scripts" / "sweep.py", *map(str, flags)])
    if done.returncode > 1:  # A failed run gives 1, and is recorded.
        sys.exit(done.returncode)
    for variant in json.loads((root / "results.json").read_bytes())["variants"]:
        for result in variant["runs"]:
            figures = {"error": result.get("error") or result.get("misfit")}
            if "value" in result:
                own = RunFolder(result["root_dir"]).read_record()
                figures = {"score": result["value"], "steps": result["env_steps"]}
                figures |= {x: own[x] for x in ("preset", "race_steps") if x in own}
            record(task, variant["name"], result["seed"], **figures)


def compare(task: Task, rival_seeds: Sequence[int], root: Path, jobs: int) -> None:
    if task.metric == "return_mean":
        with closing(make_batch(EnvironmentParameters(task.env), 1)) as env:
            played = RandomPlayer(env, seed=0).play(EPISODES).episodes
        record(task, RANDOM, 0, score=statistics.mean(x.total_reward for x in played))
    sweep(task, ["auto"], SEEDS, root, jobs)
    own = [x for x in records.read("suite") if x["row"] == f"{task.name}: auto"][-len(SEEDS) :]
    # Without a race, a run of `auto` is that preset's run, bit for bit.
    same = [name for name in task.rivals if all(_is_run_of(name, x) for x in own)]
    sweep(task, [x for x in task.rivals if x not in same], rival_seeds, root, jobs)


def _is_run_of(preset: str, run: records.Record) -> bool:
    return run.get("preset") == preset and not run["race_steps"]


def run_peer(task: Task, root: Path) -> None:
    """SB3 is scored on the very episodes that our exports play."""
    if not (seeds := [x for x in SEEDS if not is_recorded(task, PEER, x)]):
        return
    peers.install(".venv-peers")
    brief = RunFolder(root / "brief")  # Any export shows which episodes those are.
    flags = ["--gin_file=sac", f"--env={task.env}", "--max_steps=200", f"--root_dir={brief.root}"]
    experiments.run(*flags)
    played = evaluate_export(brief.policy, EnvironmentParameters(task.env), EPISODES).episodes
    case = {"env": task.env, "steps": task.steps, "episode_seeds": [x["seed"] for x in played]}
    python = REPOSITORY / ".venv-peers" / "bin" / "python"
    for seed in seeds:
        with closing(Contender(python, "run_zoo_sac.py", case | {"seed": seed})) as peer:
            record(task, PEER, seed, score=peer.read(3600)["score"], steps=task.steps)


def run(args: argparse.Namespace) -> int:
    tasks = {task.name: task for task in TASKS}
    if unknown := set(args.tasks) - set(tasks):
        raise UsageError(f"{min(unknown)} is not in the suite, which has {', '.join(tasks)}.")
    for task in map(tasks.__getitem__, args.tasks or tasks):
        root = args.root_dir.resolve() / records.commit() / task.name
        compare(task, args.rival_seeds, root, args.jobs)
        if "sac" in task.rivals:
            run_peer(task, root)
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tasks", nargs="*", help="run only these")
    add("--rival_seeds", type=int, nargs="+", default=SEEDS, help="of the other presets")
    add("--jobs", type=int, default=len(harness.CORES), help="runs at a time")
    add("--root_dir", type=Path, default=REPOSITORY / "runs" / "suite")
    sys.exit(harness.exit_status(run, parser.parse_args()))
