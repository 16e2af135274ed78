"""HIRO's point maze, with a dense reward or a sparse one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_positive, check_range, check_vector
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.spaces import box
from tf_hrl.core.tensors import as_float, select
from tf_hrl.envs.tasks.drawing import draw_maze
from tf_hrl.envs.tasks.layouts import BLOCK, CHASM, FLOOR, LAYOUTS, Layout
from tf_hrl.envs.tasks.maps import MAZE_KINDS, Map, read_maze, read_rows, target_squares
from tf_hrl.envs.tensor import TensorEnvironment

_STRIDE = 0.2
_MAX_ACTION = np.array([1.0, 0.25], np.float32)
_RESET_NOISE = 0.1
_SMALLEST_CELL = 0.5  # A stride must not cross a wall.
_SPARE_TIME = 4  # an episode, in drives to the farthest cell


class PointState(NamedTuple):
    """Where the point is, where it faces, and where it should go."""

    position: tf.Tensor
    heading: tf.Tensor
    target: tf.Tensor


class PointMaze(TensorEnvironment):
    """A point that turns and drives through a maze. The reward is minus its distance to a target.

    The observation is a goal dict whose `observation` is x, y and the heading's cosine and sine.
    An action is the speed, within 1, and the turn in radians, within 0.25.

    Args:
        layout: The maze as rows, a text or a text file's path: '#' is a wall, '.' free and 'R' the
            start, at the origin.
        cell_size: The width of a cell.
        target: A fixed (x, y); 'far' for the cell with the longest way from the start, which is
            (0, 8) in the default maze; or None for a uniform draw in each episode, walls included.
        success_radius: An episode succeeds if its last step ends this near the target.
    """

    max_frames = 500
    default_eval_kwargs = {"target": "far"}  # noqa: RUF012

    def __init__(
        self,
        layout: Map = LAYOUTS["maze"],
        cell_size: float = 4.0,
        target: Sequence[float] | str | None = None,
        success_radius: float = 2.5,
    ) -> None:
        self.layout = Layout(read_rows(layout, MAZE_KINDS + BLOCK + CHASM)[0], cell_size)
        self.success_radius = check_positive("success_radius", success_radius)
        if isinstance(target, str):
            if target != "far":
                raise UsageError(f"The target must be (x, y), 'far' or None, not {target!r}.")
            target = self.layout.reachable()[-1].tolist()
        self.target = None if target is None else check_vector("target", target, 2)
        self._low, self._high = (bound.astype(np.float32) for bound in self.layout.bounds)
        self._blocked = np.pad(~self.layout.mask(FLOOR), 1, constant_values=True)
        plane = box(self._low, self._high)
        self.observation_space = spaces.Dict(
            observation=box([*self._low, -1, -1], [*self._high, 1, 1]),
            achieved_goal=plane,
            desired_goal=plane,
        )
        self.action_space = box(-_MAX_ACTION, _MAX_ACTION)

    def reset(self, rows: int, rng: Rng) -> PointState:
        pose = rng.uniform([rows, 3], -_RESET_NOISE, _RESET_NOISE)
        return PointState(pose[:, :2], pose[:, 2], self._draw_targets(rows, rng))

    def new_episode(self, state: PointState, rng: Rng) -> PointState:
        return state._replace(target=self._draw_targets(state.target.shape[0], rng))

    def observe(self, state: PointState) -> dict[str, tf.Tensor]:
        return {
            "observation": tf.concat([state.position, _direction(state.heading)], axis=1),
            "achieved_goal": state.position,
            "desired_goal": state.target,
        }

    def step(
        self, state: PointState, action: tf.Tensor, rng: Rng
    ) -> tuple[PointState, tf.Tensor, tf.Tensor]:
        action = tf.clip_by_value(action, -_MAX_ACTION, _MAX_ACTION)
        heading = state.heading + action[:, 1]
        moved = state.position + _STRIDE * action[:, :1] * _direction(heading)
        position = select(self.is_blocked(moved), state.position, moved)
        reward = self.compute_reward(position, state.target)
        return PointState(position, heading, state.target), reward, tf.zeros_like(reward, tf.bool)

    def compute_reward(self, achieved_goal: tf.Tensor, desired_goal: tf.Tensor) -> tf.Tensor:
        """Minus the distance."""
        return -tf.norm(achieved_goal - desired_goal, axis=-1)

    def info(self, state: PointState) -> dict[str, tf.Tensor]:
        distance = -self.compute_reward(state.position, state.target)
        return {"is_success": distance < self.success_radius}

    def draw(self, state: PointState, subgoals: Sequence[np.ndarray]) -> np.ndarray:
        return draw_maze(
            self.layout,
            state.position,
            state.target,
            subgoals,
            heading=float(state.heading),
            target_radius=self.success_radius,
        )

    def _draw_targets(self, rows: int, rng: Rng) -> tf.Tensor:
        if self.target is None:
            return rng.uniform([rows, 2], self._low, self._high)
        return tf.constant(np.tile(self.target, (rows, 1)))

    def is_blocked(self, position: tf.Tensor) -> tf.Tensor:
        """Whether each point lies off the floor."""
        corner = self.layout.outline[0].astype(np.float32)
        cell = tf.cast(tf.floor((position - corner) / self.layout.cell_size), tf.int32) + 1
        rows, columns = self._blocked.shape
        cell = tf.clip_by_value(cell, 0, [columns - 1, rows - 1])
        return tf.gather(self._blocked.ravel(), cell[:, 1] * columns + cell[:, 0])


class PointRoom(PointMaze):
    """The point in the middle of an open room, 20 wide. Evaluation draws its targets too."""

    max_frames = 200
    default_eval_kwargs = {}  # noqa: RUF012

    def __init__(self, success_radius: float = 2.5) -> None:
        super().__init__(LAYOUTS["room"], success_radius=success_radius)


class SparsePointMaze(PointMaze):
    """The point in any maze. The reward is 0 near the target and -1 elsewhere.

    An episode has four times the steps that the way to the farthest cell takes, and at least 500.

    Args:
        layout: As for `PointMaze`; 'G' marks a target for evaluation.
        cell_size: The width of a cell.
        target: A fixed (x, y); 'uniform' for any point that can be reached; or 'marked' for one of
            the 'G' cells, or the farthest cell if there is none.
        success_radius: How near the target pays, and counts as a success on the last step. By
            default a quarter of a cell.
    """

    default_eval_kwargs = {"target": "marked"}  # noqa: RUF012

    def __init__(
        self,
        layout: Map = LAYOUTS["u"],
        cell_size: float = 4.0,
        target: Sequence[float] | str = "uniform",
        success_radius: float | None = None,
    ) -> None:
        maze = read_maze(layout, check_range("cell_size", cell_size, _SMALLEST_CELL))
        radius = cell_size / 4 if success_radius is None else success_radius
        super().__init__(maze.rows, cell_size, None, radius)
        self._targets = target_squares(maze, target)
        farthest = max(maze.distances().values()) * cell_size
        self.max_frames = max(PointMaze.max_frames, round(_SPARE_TIME * farthest / _STRIDE))

    def compute_reward(self, achieved_goal: tf.Tensor, desired_goal: tf.Tensor) -> tf.Tensor:
        """0 within `success_radius`, else -1."""
        return as_float(tf.norm(achieved_goal - desired_goal, axis=-1) < self.success_radius) - 1

    def info(self, state: PointState) -> dict[str, tf.Tensor]:
        return {"is_success": self.compute_reward(state.position, state.target) == 0}

    def _draw_targets(self, rows: int, rng: Rng) -> tf.Tensor:
        centres, half = self._targets
        return tf.gather(centres, rng.integers([rows], len(centres))) + rng.uniform(
            [rows, 2], -half, half
        )


def steer_point(observation: dict[str, tf.Tensor], bearing: float = 0.0) -> tf.Tensor:
    """A scripted skill for the point maze: drives along `bearing`, in degrees from +x to +y."""
    cos, sin = observation["observation"][:, 2], observation["observation"][:, 3]
    x, y = math.cos(math.radians(bearing)), math.sin(math.radians(bearing))
    ahead, left = cos * x + sin * y, cos * y - sin * x
    turn = tf.where(ahead < 0, -left, left)  # reversing is as quick, so it never turns right round
    return tf.clip_by_value(tf.stack([ahead, turn], axis=1), -_MAX_ACTION, _MAX_ACTION)


def _direction(heading: tf.Tensor) -> tf.Tensor:
    return tf.stack([tf.cos(heading), tf.sin(heading)], axis=1)
