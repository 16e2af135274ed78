"""Point mazes whose observation has the position in no slot of its own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.checks import check_count
from tf_hrl.core.random import Rng
from tf_hrl.envs.tasks.point_maze import PointMaze, PointState
from tf_hrl.envs.tensor import TensorEnvironment

_BLOB_RADIUS = 0.9  # of the body and of the nose, whose centre is as far ahead


class NoisyState(NamedTuple):
    """The point, and the noise that it is observed with."""

    point: PointState
    noise: tf.Tensor


class HiddenPointMaze(TensorEnvironment):
    """`PointMaze`, observed through `_disguise`. The target stays a point, in `desired_goal`."""

    max_frames, default_eval_kwargs = PointMaze.max_frames, PointMaze.default_eval_kwargs

    def __init__(
        self, maze: PointMaze, disguised: spaces.Box, noise_inputs: int, show_position: bool
    ) -> None:
        self._maze, self._noise_inputs = maze, noise_inputs
        self.layout, self.action_space = maze.layout, maze.action_space
        shown = ["desired_goal", *["achieved_goal"] * show_position]
        entries: Any = maze.observation_space
        self.observation_space = spaces.Dict(
            observation=disguised, **{key: entries[key] for key in shown}
        )

    def reset(self, rows: int, rng: Rng) -> NoisyState:
        return self._with_noise(self._maze.reset(rows, rng), rng)

    def new_episode(self, state: NoisyState, rng: Rng) -> NoisyState:
        return state._replace(point=self._maze.new_episode(state.point, rng))

    def observe(self, state: NoisyState) -> dict[str, tf.Tensor]:
        plain = self._maze.observe(state.point)
        plain["observation"] = self._disguise(plain["observation"], state.noise)
        return {key: plain[key] for key in self.observation_space}  # type: ignore[attr-defined]

    def step(
        self, state: NoisyState, action: tf.Tensor, rng: Rng
    ) -> tuple[NoisyState, tf.Tensor, tf.Tensor]:
        point, reward, terminated = self._maze.step(state.point, action, rng)
        return self._with_noise(point, rng), reward, terminated

    def info(self, state: NoisyState) -> dict[str, tf.Tensor]:
        return self._maze.info(state.point)

    def true_position(self, state: NoisyState) -> tf.Tensor:
        return state.point.position

    def draw(self, state: NoisyState, subgoals: Sequence[np.ndarray]) -> np.ndarray:
        return self._maze.draw(state.point, subgoals)

    def _with_noise(self, point: PointState, rng: Rng) -> NoisyState:
        return NoisyState(point, rng.uniform([point.heading.shape[0], self._noise_inputs], -1, 1))

    def _disguise(self, pose: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError


class MixedPointMaze(HiddenPointMaze):
    """The pose and some noise, each within [-1, 1], mixed by a fixed random rotation.

    Args:
        noise_inputs: How many numbers are drawn anew on every step.
        rotation_seed: Decides the rotation.
        show_position: Whether there is also an `achieved_goal`, to compare with hand-picked goals.
        **maze: Arguments for `PointMaze`.
    """

    def __init__(
        self,
        noise_inputs: int = 20,
        rotation_seed: int = 0,
        show_position: bool = False,
        **maze: Any,
    ) -> None:
        plain: Any = PointMaze(**maze)
        size = 4 + check_count("noise_inputs", noise_inputs, minimum=0)
        normal = np.random.RandomState(rotation_seed).standard_normal((size, size))
        self._rotation = np.linalg.qr(normal)[0].astype(np.float32)
        pose = plain.observation_space["observation"]
        self._centre, self._half_width = (pose.high + pose.low) / 2, (pose.high - pose.low) / 2
        bound = np.abs(self._rotation).sum(axis=0)
        super().__init__(plain, spaces.Box(-bound, bound), noise_inputs, show_position)

    def _disguise(self, pose: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        scaled = (pose - self._centre) / self._half_width
        return tf.matmul(tf.concat([scaled, noise], axis=1), self._rotation)


class PixelPointMaze(HiddenPointMaze):
    """A picture from above: the point's body in red, its nose in green and the walls in blue.

    Args:
        pixels: The picture's side.
        show_position: As for `MixedPointMaze`.
        **maze: Arguments for `PointMaze`.
    """

    def __init__(self, pixels: int = 32, show_position: bool = False, **maze: Any) -> None:
        plain, side = PointMaze(**maze), check_count("pixels", pixels, minimum=8)
        low, high = plain.layout.bounds
        # A margin keeps the nose in the picture when the point faces an outer wall.
        xs, ys = np.linspace(low - _BLOB_RADIUS, high + _BLOB_RADIUS, side, dtype=np.float32).T
        self._xs, self._ys = xs, ys[::-1, None]
        centres = np.stack(np.broadcast_arrays(self._xs, self._ys), axis=2).reshape(-1, 2)
        with tf.init_scope():
            self._walls = plain.is_blocked(tf.constant(centres)).numpy().reshape(side, side)
        super().__init__(plain, spaces.Box(0, 255, (side, side, 3), np.uint8), 0, show_position)

    def _disguise(self, pose: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        def blob(centre: tf.Tensor) -> tf.Tensor:
            x, y = centre[:, 0, None, None], centre[:, 1, None, None]
            squares = tf.square(self._xs - x) + tf.square(self._ys - y)
            return tf.nn.relu(1 - squares / _BLOB_RADIUS**2)

        body, nose = blob(pose[:, :2]), blob(pose[:, :2] + _BLOB_RADIUS * pose[:, 2:])
        walls = tf.broadcast_to(self._walls.astype(np.float32), body.shape)
        return tf.cast(255 * tf.stack([body, nose, walls], axis=3), tf.uint8)
