"""Trains `hiro_ant_maze_fast` and draws its success at all three targets.

    python benchmarks/ant_maze.py [--seed N]

A run evaluates only the far target, so this plays the two nearer ones at the same moments. It can
be stopped and started again, and the picture shows every seed that has been run.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from curves import draw_success
from harness import REPOSITORY

from tf_hrl.core.process import import_tensorflow, quiet_tensorflow

NEAR_TARGETS, FAR_TARGET = ((16, 0), (16, 16)), (0, 16)
NEAR_EPISODES = 20

Curves = dict[str, dict[str, float]]  # success by step count and target


def train_and_follow(root: Path, seed: int, curves_file: Path) -> int | None:
    """Returns the signal that stopped the run, if any."""
    from tf_hrl.api.training import train
    from tf_hrl.config.reading import read_config
    from tf_hrl.core.steps import EnvironmentEpisodes
    from tf_hrl.graph import Callback
    from tf_hrl.runs.files import write_text
    from tf_hrl.runs.folder import RunFolder
    from tf_hrl.training.evaluation import Evaluator
    from tf_hrl.training.players import StackPlayer

    curves: Curves = json.loads(curves_file.read_text()) if curves_file.exists() else {}
    evaluators = {}

    def success(graph, target) -> float:
        if target not in evaluators:
            task = dataclasses.replace(graph.env_params, eval_kwargs={"target": target})
            episodes = EnvironmentEpisodes(NEAR_EPISODES)
            evaluators[target] = Evaluator(StackPlayer(graph.collector.stack), task, episodes)
        return evaluators[target].run(graph.env_steps)["success_rate"]

    class NearTargets(Callback):
        def on_metrics(self, graph, line) -> None:
            if line["phase"] == "eval":
                rates = {str(target): success(graph, target) for target in NEAR_TARGETS}
                curves[str(line["env_steps"])] = rates | {str(FAR_TARGET): line["success_rate"]}
                write_text(curves_file, json.dumps(curves, indent=1))

    config = read_config(["hiro_ant_maze_fast"], [f"train.seed = {seed}"])
    return train(config, RunFolder(root), callbacks=[NearTargets()]).signal


def draw(root: Path, picture: Path) -> None:
    """One panel for each target, with a line for each seed in `root`."""
    by_seed: dict[int, Curves] = {
        int(file.stem.removeprefix("seed")): json.loads(file.read_text())
        for file in sorted(root.glob("seed*.json"))
    }
    panels = {
        f"Target {target}": {
            seed: [(int(steps), rates[target]) for steps, rates in curves.items()]
            for seed, curves in by_seed.items()
        }
        for target in map(str, (*NEAR_TARGETS, FAR_TARGET))
    }
    draw_success(picture, panels)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--root_dir", type=Path, default=REPOSITORY / "runs" / "ant_maze")
    parser.add_argument("--picture", type=Path, default=REPOSITORY / "docs/images/ant_maze.png")
    args = parser.parse_args()
    quiet_tensorflow()
    import_tensorflow()
    curves_file = args.root_dir / f"seed{args.seed}.json"
    if signal := train_and_follow(args.root_dir / f"seed{args.seed}", args.seed, curves_file):
        return 128 + signal
    draw(args.root_dir, args.picture)
    print(f"Drew {args.picture}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
