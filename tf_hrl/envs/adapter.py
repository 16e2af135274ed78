"""Any tensor environment as a gymnasium one."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.envs.registration import load_env_creator

from tf_hrl.core.actions import flat_space, layout_of
from tf_hrl.core.random import Rng
from tf_hrl.core.spaces import join, leaf_of, leaves, split
from tf_hrl.core.tensors import Nest, action_parts, compiled
from tf_hrl.envs.tensor import TensorEnvironment


def make_task(task: str | Callable[..., TensorEnvironment], **kwargs: Any) -> TensorEnvironment:
    """Makes a task from its class or its 'module:Class'."""
    factory: Any = load_env_creator(task) if isinstance(task, str) else task
    return factory(**kwargs)


class GymnasiumAdapter(gymnasium.Env):
    """One row of a tensor environment. `render` draws the points in `subgoals` too."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    steps_on_any_thread = False  # Its step is a plain tf.function.
    sharing_is_safe = True  # A task keeps no state.

    def __init__(
        self,
        task: str | Callable[..., TensorEnvironment],
        render_mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.task = make_task(task, **kwargs)
        self.observation_space = self.task.observation_space
        self.action_space = self.task.action_space
        self.render_mode = render_mode
        self.subgoals: list[np.ndarray] = []
        self._leaves, self._actions = leaves(self.observation_space), flat_space(self.action_space)
        self._state: Nest = None
        self._clock = 0
        self._step_task = compiled(self._advance, xla=False)

    def __getattr__(self, name: str) -> Any:
        # What the task declares, such as its layout or its default_eval_kwargs.
        if name.startswith("_") or name == "task":
            raise AttributeError(name)
        return getattr(self.task, name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Starts an episode."""
        super().reset(seed=seed)
        self._state, self._clock = self.task.reset(1, Rng(self._next_seed())), 0
        return self._as_numpy(self.task.observe(self._state)), self._position()

    def new_episode(self) -> Any:
        """Starts an episode without resetting the simulator, and returns its observation."""
        self._state = self.task.new_episode(self._state, Rng(self._next_seed()))
        return self._as_numpy(self.task.observe(self._state))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Takes one step."""
        leaf, layout = leaf_of(self._actions), layout_of(self._actions)
        action = np.asarray(layout.flat(action) if layout else action, leaf.dtype)
        action = action.reshape(1, *leaf.shape)
        self._state, observation, reward, terminated, info = self._step_task(
            self._state, action, self._next_seed()
        )
        self._clock += 1
        truncated = self.task.max_frames is not None and self._clock >= self.task.max_frames
        flags = {name: flag.numpy()[0].item() for name, flag in info.items()}
        reward, terminated = (np.asarray(x).item() for x in (reward, terminated))
        return (
            self._as_numpy(observation),
            float(reward),
            terminated,
            truncated,
            flags | self._position(),
        )

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> Any:
        """A goal task's reward, for one pair of goals or a batch."""
        goals = (tf.constant(np.asarray(x, np.float32)) for x in (achieved_goal, desired_goal))
        return self.task.compute_reward(*goals).numpy()  # type: ignore[attr-defined]

    def render(self) -> Any:
        """The task's picture."""
        row = tf.nest.map_structure(lambda x: x.numpy()[0], self._state)
        return self.task.draw(row, self.subgoals) if self.render_mode else None

    def _advance(self, state: Nest, action: tf.Tensor, seed: tf.Tensor) -> tuple[Any, ...]:
        if layout := layout_of(self._actions):
            action = layout.nest(action_parts(layout, action))
        state, reward, terminated = self.task.step(state, action, Rng(seed))
        return state, self.task.observe(state), reward, terminated, self.task.info(state)

    def _position(self) -> dict[str, Any]:
        position = self.task.true_position(self._state)
        return {} if position is None else {"xy": position.numpy()[0]}

    def _next_seed(self) -> np.ndarray:
        return np.asarray(self.np_random.integers(2**63))

    def _as_numpy(self, observation: Nest) -> Any:
        flat = split(self.observation_space, observation)
        row = {n: x.numpy().astype(self._leaves[n].space.dtype)[0] for n, x in flat.items()}
        return join(self.observation_space, row)
