"""A grid whose target lies behind a locked door."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_range
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import as_count, as_float, select
from tf_hrl.envs.tasks.drawing import draw_maze
from tf_hrl.envs.tasks.grid import MOVES, draw_moves
from tf_hrl.envs.tasks.layouts import DOOR, FREE, KEY, START, TARGET, WALL, Layout
from tf_hrl.envs.tasks.maps import MAZE_KINDS, Map, read_maze
from tf_hrl.envs.tensor import TensorEnvironment

_ROOMS = (
    "###################",
    "#R.......#........#",
    "#........#........#",
    "#........#.....K..#",
    "#.................#",
    "#........#........#",
    "#........#........#",
    "#........#........#",
    "#........#........#",
    "####.##############",
    "#........#........#",
    "#........#........#",
    "#........#........#",
    "#........#........#",
    "#........D........#",
    "#........#.....G..#",
    "#........#........#",
    "#........#........#",
    "###################",
)


class KeyDoor(TensorEnvironment):
    """A walk to a key, and then through a door to a target, which pays 1 and ends the episode.

    The observation is the cell's x and y, counted from the start, and whether the key is held.
    Stepping on the key picks it up, and a door is a wall until then. Actions 0 to 3 go to +y, +x,
    -y and -x. An episode has as many steps as the map has cells inside its outer wall.

    Args:
        layout: The grid as rows, a text or a text file's path: '#' is a wall, '.' free, 'R' the
            start, 'K' the key, 'D' a door and 'G' the target.
        slip: The chance that a step goes in one of the three other directions.
    """

    def __init__(self, layout: Map = _ROOMS, slip: float = 0.1) -> None:
        self.layout = read_maze(layout, 1.0, MAZE_KINDS + KEY + DOOR, single=KEY + TARGET)
        self.slip = check_range("slip", slip, 0.0, 1.0)
        self.target = self.layout.cells(TARGET)[0].astype(np.int64)
        self._start = np.argwhere(self.layout.mask(START))[0, ::-1]
        width, height = len(self.layout.rows[0]) - 2, len(self.layout.rows) - 2
        self.max_frames = width * height
        self.observation_space = spaces.MultiDiscrete(
            [width, height, 2], start=[*(1 - self._start), 0]
        )
        self.action_space = spaces.Discrete(len(MOVES))

    def reset(self, rows: int, rng: Rng) -> tf.Tensor:
        return tf.zeros([rows, 3], tf.int64)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return state

    def step(
        self, state: tf.Tensor, action: tf.Tensor, rng: Rng
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        cell, has_key = state[:, :2], state[:, 2] > 0
        moved = cell + draw_moves(action, self.slip, rng)
        cell = select(self._is(WALL, moved) | (self._is(DOOR, moved) & ~has_key), cell, moved)
        state = tf.concat([cell, as_count(has_key | self._is(KEY, cell))[:, None]], axis=1)
        arrived = self._is(TARGET, cell)
        return state, as_float(arrived), arrived

    def info(self, state: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"is_success": self._is(TARGET, state[:, :2]), "has_key": state[:, 2] > 0}

    def draw(self, state: np.ndarray, subgoals: Sequence[np.ndarray]) -> np.ndarray:
        rows = self.layout.rows
        if state[2]:
            rows = [row.replace(KEY, FREE).replace(DOOR, FREE) for row in rows]
        return draw_maze(Layout(rows, 1.0), state, self.target, subgoals)

    def _is(self, kind: str, cell: tf.Tensor) -> tf.Tensor:
        return tf.gather_nd(self.layout.mask(kind).T, cell + self._start)
