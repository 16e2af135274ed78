"""The four rooms of Sutton, Precup and Singh (1999)."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_range, check_vector
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import as_float, select
from tf_hrl.envs.tasks.drawing import draw_maze
from tf_hrl.envs.tasks.grid import MOVES, draw_moves
from tf_hrl.envs.tasks.layouts import WALL, Layout
from tf_hrl.envs.tensor import TensorEnvironment

_ROOMS = (
    "#############",
    "#R....#.....#",
    "#.....#.....#",
    "#...........#",
    "#.....#.....#",
    "#.....#.....#",
    "##.####.....#",
    "#.....###.###",
    "#.....#.....#",
    "#.....#.....#",
    "#...........#",
    "#.....#.....#",
    "#############",
)
_SIDE = len(_ROOMS) - 2


class FourRooms(TensorEnvironment):
    """A walk from (0, 0) through doorways to a target, which pays 1 and ends the episode.

    The observation is the cell (x, y), each from 0 to 10. The doorways are (5, 2), (1, 5), (8, 6)
    and (5, 9). Actions 0 to 3 go to +y, +x, -y and -x.

    Args:
        target: The cell to reach.
        slip: The chance that a step goes in one of the three other directions.
    """

    max_frames = 100

    def __init__(self, target: Sequence[int] = (10, 10), slip: float = 0.0) -> None:
        self.layout = Layout(_ROOMS, cell_size=1.0)
        self.slip = check_range("slip", slip, 0.0, 1.0)
        self.target = check_vector("target", target, 2).astype(np.int64)
        if self.target.tolist() not in self.layout.cells(".").tolist():
            raise UsageError(f"The target {target!r} is not a free cell of the four rooms.")
        self.observation_space = spaces.MultiDiscrete([_SIDE, _SIDE])
        self.action_space = spaces.Discrete(len(MOVES))

    def reset(self, rows: int, rng: Rng) -> tf.Tensor:
        return tf.zeros([rows, 2], tf.int64)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return state

    def step(
        self, state: tf.Tensor, action: tf.Tensor, rng: Rng
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        moved = state + draw_moves(action, self.slip, rng)
        is_wall = tf.gather_nd(self.layout.mask(WALL).T, moved + 1)
        state = select(is_wall, state, moved)
        arrived = self.info(state)["is_success"]
        return state, as_float(arrived), arrived

    def info(self, state: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"is_success": tf.reduce_all(state == self.target, axis=1)}

    def draw(self, state: np.ndarray, subgoals: Sequence[np.ndarray]) -> np.ndarray:
        return draw_maze(self.layout, state, self.target, subgoals)
