"""A gymnasium environment as a tf-agents PyEnvironment."""

from typing import Any

import gymnasium
import numpy as np
from tf_agents.environments import PyEnvironment
from tf_agents.trajectories import StepType, TimeStep

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import leaves
from tf_hrl.envs import GymWrapper, get_env
from tf_hrl.envs.factory import make_batch
from tf_hrl.envs.host.simulators import read_mask
from tf_hrl.envs.masks import FROM_ENTRY, MaskLayout
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.tfagents.specs import action_spec_of, conform, in_space, mask_spec, spec_of, with_mask


class GymnasiumPyEnvironment(PyEnvironment):
    """Steps a `GymWrapper`. A time limit ends an episode with discount 1, a terminal with 0."""

    def __init__(
        self, wrapper: GymWrapper, seed: int | None, observe_mask: bool, keep_float64: bool
    ) -> None:
        super().__init__(handle_auto_reset=True)
        self.wrapper = wrapper
        self._next_seed = seed
        entries = leaves(wrapper.observation_space) if keep_float64 else {}
        exact = [name for name, leaf in entries.items() if leaf.space.dtype == np.float64]
        self._observation_spec = spec_of(wrapper.observation_space, exact)
        self._action_spec = action_spec_of(wrapper.action_space)
        self._mask = _mask_beside_observation(wrapper) if observe_mask else None
        if self._mask:
            mask = mask_spec(wrapper.action_space)
            self._observation_spec = with_mask(self._observation_spec, mask)

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    def seed(self, seed: int) -> None:
        """Seeds the next reset, and with it those that follow."""
        self._next_seed = seed

    def get_info(self) -> dict[str, Any]:
        return self.wrapper.info

    def render(self, mode: str = "rgb_array") -> Any:
        """Gymnasium fixes the mode when an environment is made, so `mode` must be that one."""
        if self.wrapper.internal_env.render_mode != mode:
            raise UsageError(f"To render, make the environment with render_mode={mode!r}.")
        return self.wrapper.internal_env.render()

    def close(self) -> None:
        self.wrapper.close()

    def new_episode(self) -> TimeStep:
        """Starts an episode from the simulator as it is."""
        observation = self.current_time_step().observation
        if self._mask:
            observation = observation["observation"]
        if self.wrapper.internal_env.has_wrapper_attr("new_episode"):
            renewed = self.wrapper.internal_env.get_wrapper_attr("new_episode")()
            observation = self.wrapper.preprocess_obs(renewed)
        self._current_time_step = self._time_step(StepType.FIRST, observation)
        return self._current_time_step

    def _reset(self) -> TimeStep:
        seed, self._next_seed = self._next_seed, None
        observation = self.wrapper.reset() if seed is None else self.wrapper.reset(seed=seed)
        return self._time_step(StepType.FIRST, observation)

    def _step(self, action: Any) -> TimeStep:
        action = in_space(self.wrapper.action_space, action)
        observation, reward, terminated, is_last = self.wrapper.step(action)
        step_type = StepType.LAST if is_last else StepType.MID
        return self._time_step(step_type, observation, reward, 1.0 - terminated)

    def _time_step(
        self, step_type: np.ndarray, observation: Any, reward: float = 0.0, discount: float = 1.0
    ) -> TimeStep:
        if self._mask:
            mask = read_mask(self._mask, self.wrapper, observation, step_type == StepType.LAST)
            observation = with_mask(observation, np.broadcast_to(mask, self._mask.size))
        return TimeStep(
            step_type,
            np.asarray(reward, np.float32).reshape(()),
            np.asarray(discount, np.float32),
            conform(self._observation_spec, observation),
        )


def to_py_environment(
    env: str | gymnasium.Env | GymWrapper,
    max_frames: int | None = None,
    seed: int | None = None,
    *,
    observe_mask: bool = False,
    keep_float64: bool = False,
    **make_kwargs: Any,
) -> GymnasiumPyEnvironment:
    """Makes a PyEnvironment of a gymnasium id, a gymnasium environment or one of our wrappers.

    `max_frames` and `make_kwargs` are as in `get_env`. `seed` seeds the first reset. With
    `observe_mask`, a mask from `action_masks()` or the info is handed over beside the observation:
    `{"observation": ..., "action_mask": ...}`. Observations are float32 unless you
    `keep_float64`.
    """
    if not isinstance(env, GymWrapper):
        env = get_env(env, max_frames, **make_kwargs)
    elif max_frames is not None or make_kwargs:
        raise UsageError("The wrapper is already made. Give max_frames and other arguments to it.")
    return GymnasiumPyEnvironment(env, seed, observe_mask, keep_float64)


def _mask_beside_observation(wrapper: GymWrapper) -> MaskLayout | None:
    # Read as format 2 did, which leaves the environment's wrappers and its text alone.
    source = make_batch(EnvironmentParameters(lambda: wrapper, reading_version=2), 1).mask_source
    if source is None:
        raise UsageError(
            "observe_mask needs discrete actions and a mask from action_masks() or "
            'info["action_mask"], and the environment gives none. Leave observe_mask out.'
        )
    layout = MaskLayout(wrapper.observation_space, wrapper.action_space, source)
    return None if source == FROM_ENTRY else layout
