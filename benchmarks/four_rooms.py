"""Does the hierarchy matter in four rooms? Tampers with the directives of trained h-DQN runs.

    python benchmarks/four_rooms.py RUN_FOLDER...

Each folder holds a run of `hdqn_four_rooms`.
"""

import argparse
from pathlib import Path

import records

from tf_hrl.core.process import import_tensorflow, quiet_tensorflow, use_threads

RANDOM_EPISODES = 1000


def measure(root: Path) -> None:
    import numpy as np
    import tensorflow as tf

    from tf_hrl.core.random import Rng
    from tf_hrl.core.tensors import compiled, zeros
    from tf_hrl.runs import load_run

    graph = load_run(root)
    stack, (manager, worker) = graph.collector.stack, graph.levels
    task, goals = stack.env.model, np.array(worker.in_action_space.goals)
    count = len(goals)

    def play(starts, tamper):
        """The cells visited, [steps, rows, 2], when `tamper` edits the manager's choices."""

        def step(cell, states, time):
            observation, rng = {"observation": cell}, Rng(0, time)
            states, _ = stack.advance(states, observation, tf.zeros([len(starts)], tf.bool))

            def choose(features, _):
                return tamper(manager.agent.act(features, None), rng), ()

            states, decisions = stack.decide(states, observation, [choose, None])
            moved, _, _ = task.step(cell, decisions[-1].choice.output, rng)
            return tf.where(task.info(cell)["is_success"][:, None], cell, moved), states

        step, path = compiled(step, xla=False), [tf.constant(starts, tf.int64)]
        states = zeros(stack.state_spec, len(starts))
        for time in range(task.max_frames):
            cell, states = step(path[-1], states, tf.constant(time, tf.int64))
            path.append(cell)
        return np.array(path)

    def visits(path, points):
        return (path == points).all(axis=2).any(axis=0)

    cells = np.array([c for c in task.layout.cells("R.").astype(int) if (c != task.target).any()])
    orders = np.tile(np.arange(count), len(cells))
    reached = visits(play(np.repeat(cells, count, axis=0), lambda *_: orders), goals[orders])
    # Row k has every directive moved k places along the list, so row 0 is the run as trained.
    shifted = play(np.zeros((count, 2), int), lambda chosen, _: (chosen + np.arange(count)) % count)
    solved = visits(shifted, task.target)
    starts = np.zeros((RANDOM_EPISODES, 2), int)
    at_random = visits(play(starts, lambda x, rng: rng.integers(x.shape, count)), task.target)
    graph.close()
    for what, figure in {
        "Goals reached from the start": f"{reached[:count].sum()} of {count}",
        "Goals reached from any cell": f"{reached.mean():.2f}",
        "Success": f"{solved[:1].mean():.2f}",
        "Success with directives permuted": f"{solved[1:].mean():.2f}",
        "Success with random directives": f"{at_random.mean():.2f}",
    }.items():
        records.measured("four_rooms", what, figure, graph.task_parameters.seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+", type=Path)
    runs = parser.parse_args().runs
    quiet_tensorflow()
    import_tensorflow()
    use_threads(1)
    for root in runs:
        measure(root)


if __name__ == "__main__":
    main()
