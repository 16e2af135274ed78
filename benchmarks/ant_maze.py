"""Trains `hiro_ant_maze_fast` and draws its success at all three targets.

    python -m benchmarks.ant_maze [--seed N]

A run evaluates only the far target, so this plays the two nearer ones at the same moments. It can
be stopped and started again.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from tf_hrl.runs.process import import_tensorflow, quiet_tensorflow

REPOSITORY = Path(__file__).resolve().parents[1]
NEAR_TARGETS, FAR_TARGET = ((16, 0), (16, 16)), (0, 16)

Curves = dict[str, dict[str, float]]  # success by step count and target


def train_and_follow(root: Path, seed: int, curves_file: Path) -> int | None:
    """Returns the signal that stopped the run, if any."""
    from tf_hrl.graph import Callback
    from tf_hrl.graph.evaluation import Evaluator
    from tf_hrl.graph.players import StackPlayer
    from tf_hrl.runs.config.reading import read_config
    from tf_hrl.runs.files import write_text
    from tf_hrl.runs.folder import RunFolder
    from tf_hrl.runs.training import train

    curves: Curves = json.loads(curves_file.read_text()) if curves_file.exists() else {}
    evaluators = {}

    def success(graph, target) -> float:
        if target not in evaluators:
            task = dataclasses.replace(graph.env_params, eval_kwargs={"target": target})
            episodes = graph.schedule_params.evaluation_steps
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


def draw(curves: Curves, picture: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    millions = [int(steps) / 1e6 for steps in curves]
    for target in map(str, (*NEAR_TARGETS, FAR_TARGET)):
        axes.plot(millions, [rates[target] for rates in curves.values()], "o-", label=target)
    axes.set(xlabel="Million steps", ylabel="Success rate", xlim=0, ylim=(-0.03, 1.03))
    axes.legend(title="Target")
    figure.savefig(picture, dpi=110)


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
    draw(json.loads(curves_file.read_text()), args.picture)
    print(f"Drew {args.picture}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
