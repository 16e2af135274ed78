"""The sparse-reward ant mazes of DHRL (Lee et al., 2022), and the same task on any map."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from tf_hrl.core.checks import check_range
from tf_hrl.envs.tasks.ant import SUCCESS_DISTANCE, AntEnv
from tf_hrl.envs.tasks.ant_registry import CELL_SIZE, AntTask
from tf_hrl.envs.tasks.layouts import LAYOUTS
from tf_hrl.envs.tasks.maps import Map, read_maze, target_squares

REWARD_DISTANCE = 0.5

_SMALLEST_CELL = 3.0  # The ant has to fit between two walls.


class SparseAntMaze(AntEnv):
    """HIRO's ant, without its clock, in any maze. A step pays 0 within 0.5 of the target, or -1.

    An episode succeeds if its last step ends within 5/8 of a cell of the target.

    Args:
        layout: The maze as rows, a text or a text file's path: '#' is a wall, '.' free, 'R' the
            start and 'G' a target for evaluation.
        cell_size: The width of a cell.
        target: A fixed (x, y); 'uniform' for any point of a cell that can be reached; or 'marked'
            for one of the 'G' cells, or the farthest cell if there is none.
        render_mode: As for `AntEnv`.
        num_threads: As for `AntEnv`.
    """

    default_eval_kwargs: ClassVar[dict[str, Any]] = {"target": "marked"}
    _observes_clock = False
    _barriers: tuple[tuple[float, float, float, float], ...] = ()

    def __init__(
        self,
        layout: Map = LAYOUTS["u"],
        cell_size: float = CELL_SIZE,
        target: Sequence[float] | str = "uniform",
        render_mode: str | None = None,
        num_threads: int | None = None,
    ) -> None:
        maze = read_maze(layout, check_range("cell_size", cell_size, _SMALLEST_CELL))
        maze = replace(maze, barriers=self._barriers)
        self._targets = target_squares(maze, target)
        self.success_radius = SUCCESS_DISTANCE * cell_size / CELL_SIZE
        low, high = map(tuple, maze.bounds)
        self.task = AntTask(maze, tuple(maze.targets[0]), low, high)
        super().__init__(None, render_mode, num_threads)

    @staticmethod
    def compute_reward(achieved_goal: Any, desired_goal: Any, info: Any = None) -> np.ndarray:
        """0 where the goals are within 0.5, else -1: [..., 2] -> [...]."""
        return (-AntEnv.compute_reward(achieved_goal, desired_goal) <= REWARD_DISTANCE) - 1.0

    def _draw_target(self) -> np.ndarray:
        centres, half = self._targets
        return self.np_random.choice(centres) + self.np_random.uniform(-half, half, 2)


class SparseAntBottleneck(SparseAntMaze):
    """The U, with a wall across its bend that leaves a gap of 1.6."""

    _barriers = ((12.0, 7.0, 15.4, 9.0), (17.0, 7.0, 20.0, 9.0))

    def __init__(
        self,
        target: Sequence[float] | str = "uniform",
        render_mode: str | None = None,
        num_threads: int | None = None,
    ) -> None:
        super().__init__(target=target, render_mode=render_mode, num_threads=num_threads)
