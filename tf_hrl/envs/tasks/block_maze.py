"""A round block that has to be pushed through a maze."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_range
from tf_hrl.core.random import Rng
from tf_hrl.core.spaces import box
from tf_hrl.core.tensors import select
from tf_hrl.envs.tasks.drawing import draw_maze
from tf_hrl.envs.tasks.layouts import LAYOUTS
from tf_hrl.envs.tasks.maps import Map
from tf_hrl.envs.tasks.point_maze import SparsePointMaze

RADIUS = 0.6
_STRIDE = 0.3
_START_GAP = 1.5  # from the block's centre to the pusher
_RESET_NOISE = 0.3
_SMALLEST_CELL = 4.0  # Both begin within one cell.
_CORNERS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]], np.float32)


class BlockState(NamedTuple):
    """Where the block is, where the pusher, and where the block should go."""

    position: tf.Tensor
    pusher: tf.Tensor
    target: tf.Tensor


class BlockMaze(SparsePointMaze):
    """A point pushes a round block. The reward is 0 with the block near the target, or else -1.

    `observation` is the pusher's position, the block's, and the block's less the pusher's. An
    action moves the pusher by up to 0.3 along each axis. Nothing pulls, so at each bend the pusher
    has to go round the block. The arguments are those of `SparsePointMaze`.
    """

    def __init__(
        self,
        layout: Map = LAYOUTS["u"],
        cell_size: float = 4.0,
        target: Sequence[float] | str = "uniform",
        success_radius: float | None = None,
    ) -> None:
        cell_size = check_range("cell_size", cell_size, _SMALLEST_CELL)
        super().__init__(layout, cell_size, target, success_radius)
        low, high, plane = self._low, self._high, box(self._low, self._high)
        both = box([*low, *low, *(low - high)], [*high, *high, *(high - low)])
        self.observation_space = spaces.Dict(
            observation=both, achieved_goal=plane, desired_goal=plane
        )
        self.action_space = box([-1, -1], [1, 1])

    def reset(self, rows: int, rng: Rng) -> Any:
        block = rng.uniform([rows, 2], -_RESET_NOISE, _RESET_NOISE)
        side = rng.uniform([rows], 0.0, 2 * math.pi)
        pusher = block + _START_GAP * tf.stack([tf.cos(side), tf.sin(side)], axis=1)
        return BlockState(block, pusher, self._draw_targets(rows, rng))

    def observe(self, state: Any) -> dict[str, tf.Tensor]:
        block, pusher, target = state
        both = tf.concat([pusher, block, block - pusher], axis=1)
        return {"observation": both, "achieved_goal": block, "desired_goal": target}

    def step(self, state: Any, action: tf.Tensor, rng: Rng) -> tuple[Any, tf.Tensor, tf.Tensor]:
        pusher = self._slide(state.pusher, _STRIDE * tf.clip_by_value(action, -1.0, 1.0), 0.0)
        block = self._slide(state.position, _overlap(pusher, state.position), RADIUS)
        pusher = self._slide(pusher, _overlap(block, pusher), 0.0)  # where a wall holds the block
        reward = self.compute_reward(block, state.target)
        return BlockState(block, pusher, state.target), reward, tf.zeros_like(reward, tf.bool)

    def draw(self, state: Any, subgoals: Sequence[np.ndarray]) -> np.ndarray:
        return draw_maze(
            self.layout,
            state.pusher,
            state.target,
            subgoals,
            target_radius=self.success_radius,
            disc=(state.position, RADIUS),
        )

    def _slide(self, point: tf.Tensor, move: tf.Tensor, margin: float) -> tf.Tensor:
        """Moves along each axis in turn, unless that comes within `margin` of a wall."""
        for axis in np.eye(2, dtype=np.float32):
            moved = point + axis * move
            corners = tf.reshape(moved[:, None] + margin * _CORNERS, [-1, 2])
            is_blocked = tf.reduce_any(tf.reshape(self.is_blocked(corners), [-1, 4]), axis=1)
            point = select(is_blocked, point, moved)
        return point


def _overlap(fixed: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """The shortest move that takes `other` at least the block's radius from `fixed`."""
    gap = other - fixed
    depth = tf.nn.relu(RADIUS - tf.norm(gap, axis=1, keepdims=True))
    return depth * tf.math.l2_normalize(gap, axis=1)
