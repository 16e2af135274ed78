"""A tf-agents environment as a gymnasium one, on which a hierarchy can train."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from tf_agents.environments import (
    BatchedPyEnvironment,
    PyEnvironment,
    TFEnvironment,
    TFPyEnvironment,
)
from tf_agents.specs import tensor_spec

from tf_hrl.core.errors import UsageError
from tf_hrl.tfagents.rows import UnbatchedEnvironment
from tf_hrl.tfagents.specs import action_space_of, conform, in_space, observation_space_of

_in_use: weakref.WeakSet = weakref.WeakSet()


class TFAgentsEnv(gymnasium.Env):
    """A discount of 0 is a termination on any step, and any other LAST step a truncation."""

    def __init__(self, env: PyEnvironment | TFEnvironment, render_mode: str | None) -> None:
        self.metadata = {"render_modes": ["rgb_array"]}
        self.render_mode = render_mode
        self._source = env
        self._env = _unbatched(env)
        self._action_spec = tensor_spec.to_nest_array_spec(self._env.action_spec())
        self.observation_space = observation_space_of(self._env.observation_spec(), keep_text=True)
        self.action_space = action_space_of(self._action_spec)
        self._discounts: set[float] = set()
        _in_use.add(self)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        if seed is not None:
            with contextlib.suppress(NotImplementedError):
                self._env.seed(seed)
        return in_space(self.observation_space, self._env.reset().observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        time_step = self._env.step(conform(self._action_spec, action))
        is_last = bool(time_step.is_last())
        terminated = bool(time_step.discount == 0)
        if not (is_last or terminated):
            self._discounts.add(np.asarray(time_step.discount).item())
        if len(self._discounts) > 1:
            raise UsageError(
                f"{type(self._source).__name__} gives the discounts {sorted(self._discounts)} "
                "within episodes, but an agent has one discount of its own. Have it give one "
                "value, and 0 where nothing more is to count."
            )
        observation = in_space(self.observation_space, time_step.observation)
        truncated = is_last and not terminated
        return observation, float(time_step.reward), terminated, truncated, self._info()

    def render(self) -> Any:
        return self._env.render(self.render_mode) if self.render_mode else None

    def close(self) -> None:
        _in_use.discard(self)
        self._env.close()

    def _info(self) -> dict:
        try:
            info = self._env.get_info()
        except NotImplementedError:
            return {}
        return info if isinstance(info, dict) else {}


def to_gymnasium(
    env: PyEnvironment | TFEnvironment | Callable[..., Any],
    render_mode: str | None = None,
    **kwargs: Any,
) -> gymnasium.Env:
    """Makes a gymnasium environment of a tf-agents one that is unbatched or has a batch of one.

    `env` may also be a function that makes it from `kwargs`. Training needs many copies, so in
    gin it must be: `to_gymnasium.env = @MyEnvironment`, without parentheses.
    """
    made = env(**kwargs) if callable(env) else env
    if not isinstance(made, PyEnvironment | TFEnvironment):
        raise UsageError(f"to_gymnasium needs a PyEnvironment or a TFEnvironment, not {made!r}.")
    if kwargs and made is env:
        raise UsageError(f"The environment is already made, so it cannot take {sorted(kwargs)}.")
    if any(other._source is made for other in _in_use):
        raise UsageError(
            f"This {type(made).__name__} is already in use, and each copy of an environment needs "
            "its own. Give to_gymnasium a function that makes one (in gin, leave out the ())."
        )
    return TFAgentsEnv(made, render_mode)


def _unbatched(env: PyEnvironment | TFEnvironment) -> PyEnvironment:
    if isinstance(env, TFPyEnvironment):
        env = env.pyenv
    if not env.batched:
        return env
    if env.batch_size != 1:
        raise UsageError(
            f"to_gymnasium takes one environment, and this one is a batch of {env.batch_size}. "
            "Make a single one, and set EnvironmentParameters.num_envs for copies."
        )
    return env.envs[0] if isinstance(env, BatchedPyEnvironment) else UnbatchedEnvironment(env, env)
