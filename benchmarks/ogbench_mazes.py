"""OGBench's point mazes: their datasets, made by its recipe.

The datasets have the distribution of the published files, and not their rows.
"""

import functools
from pathlib import Path

import gymnasium
import numpy as np

from tf_hrl.runs.files import replacing

TRANSITIONS = 1_000_000
NOISE = 0.5
STITCH_MOVES = 4


def rows_per_episode(maze: str, kind: str) -> int:
    return 1 + (200 if kind == "stitch" else 2000 if maze == "giant" else 1000)


def goal_cells(walls: np.ndarray) -> list[tuple[int, int]]:
    """Every free cell but those of a straight corridor."""

    def is_corridor(i: int, j: int) -> bool:
        sides = walls[[i - 1, i + 1, i, i], [j, j, j - 1, j + 1]].tolist()
        return sides in ([0, 0, 1, 1], [1, 1, 0, 0])

    return [(i, j) for i, j in np.argwhere(walls == 0).tolist() if not is_corridor(i, j)]


def make_dataset(maze: str, kind: str, path: Path, seed: int = 0) -> None:
    rows = rows_per_episode(maze, kind)
    env = gymnasium.make(
        f"ogbench:pointmaze-{maze}-v0", terminate_at_goal=False, max_episode_steps=rows
    ).unwrapped
    rng, free = np.random.default_rng(seed), np.argwhere(env.maze_map == 0)
    np.random.seed(seed)  # noqa: NPY002 (the environment draws from it)
    junctions = goal_cells(env.maze_map)

    @functools.cache
    def oracle(cell: tuple[int, int], goal: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        return env.get_oracle_subgoal(env.ij_to_xy(cell), env.ij_to_xy(goal))

    def draw_goal(start: tuple[int, int]) -> tuple[int, int]:
        cells = junctions
        if kind == "stitch":
            cells = np.argwhere(oracle(start, start)[1] == STITCH_MOVES).tolist() or [start]
        return tuple(cells[rng.integers(len(cells))])

    episodes = TRANSITIONS // (rows - 1)
    observations, actions = np.zeros((2, episodes, rows, 2), np.float32)
    for episode in range(episodes):
        start = tuple(rng.choice(free).tolist())
        goal = draw_goal(start)
        position, _ = env.reset(options={"task_info": {"init_ij": start, "goal_ij": goal}})
        for row, noise in enumerate(rng.normal(0, NOISE, (rows, 2))):
            way = oracle(env.xy_to_ij(position), goal)[0] - position
            action = np.clip(way / (np.hypot(*way) + 1e-6) + noise, -1, 1)
            observations[episode, row], actions[episode, row] = position, action
            position, _, _, _, info = env.step(action)
            if info["success"] and kind == "navigate":
                env.set_goal(goal := draw_goal(start))
    with replacing(path) as file:
        np.savez(
            file,
            observations=observations.reshape(-1, 2),
            actions=actions.reshape(-1, 2),
            terminals=np.tile(np.arange(rows) == rows - 1, episodes),
        )
