"""Trains `metra` on an ant in an open field, and counts the unit squares that its skills enter."""

import argparse
import math
import sys
from contextlib import closing

import experiments
import harness
import numpy as np
import records

from tf_hrl.core.process import import_tensorflow, quiet_tensorflow

EPISODES, STEPS = 48, 200
FIELD = {"layout": ["#####", "#...#", "#.R.#", "#...#", "#####"], "cell_size": 40.0}


def measure(seed: int) -> None:
    from tf_hrl.report.learned import DirectedActor, RandomActor, play_path
    from tf_hrl.report.playback import Playback
    from tf_hrl.runs.loading import load_to_act

    root = records.REPOSITORY / "runs" / "benchmarks" / records.commit() / f"ant-skills-{seed}"
    experiments.run(
        *("--gin_file=metra", "--env=tf_hrl/SparseAntMaze-v0", "--max_steps=800000"),
        *(f"--seed={seed}", f"--root_dir={root}"),
        f"--gin_param=EnvironmentParameters.kwargs = {FIELD}",
        f"--gin_param=EnvironmentParameters.max_frames = {STEPS}",
    )
    with closing(load_to_act(root)) as graph, closing(Playback(graph.env_params)) as playback:
        skilled = DirectedActor(graph.collector.stack, 1, playback)
        actors = {"the skills": skilled, "random actions": RandomActor(playback.env.action_space)}
        for name, actor in actors.items():
            points = []
            for episode in range(EPISODES):
                angle = 2 * math.pi * episode / EPISODES
                skilled.directive = np.float32([math.cos(angle), math.sin(angle)]).copy
                points += play_path(playback, actor, episode, STEPS, math.inf)
            cells = len(np.unique(np.floor(points), axis=0))
            records.measured("coverage", f"Cells entered by {name}", f"{cells:,}", seed)


def run(args: argparse.Namespace) -> int:
    quiet_tensorflow()
    import_tensorflow()
    for seed in args.seeds:
        measure(seed)
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=records.SEEDS)
    sys.exit(harness.exit_status(run, parser.parse_args()))
