"""An environment that the user has already made, in the place of a function that makes one."""

import copy
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from tf_hrl.core.errors import UsageError
from tf_hrl.envs.tensor import TensorEnvironment
from tf_hrl.envs.wrappers import GymWrapper, get_env

Instance = gymnasium.Env | VectorEnv | GymWrapper | TensorEnvironment


class EnvironmentInstance:
    """Gives that very environment on each call, and never closes it.

    A copy would not do: many simulators are copied by making them anew, which loses any change.

    Attributes:
        parameters: The values of `EnvironmentParameters` that this implies.
    """

    def __init__(self, env: Instance):
        self._env = env
        self.parameters: dict[str, Any] = {}
        if not isinstance(env, TensorEnvironment):  # which has no state, and so serves every row
            self.parameters |= {"num_envs": 1, "processes": 1, "single_copy": True}

    def __call__(self, **kwargs: Any) -> Instance:
        if kwargs:
            raise UsageError(
                f"The environment {self!r} is already made, so it cannot take {', '.join(kwargs)}. "
                "Give its id, or a function that makes it."
            )
        if isinstance(self._env, TensorEnvironment):
            return self._env
        if isinstance(self._env, VectorEnv):
            return _LentVector(self._env)
        lent = copy.copy(self._env) if isinstance(self._env, GymWrapper) else get_env(self._env)
        lent.close = lambda: None  # type: ignore[method-assign]
        return lent

    def __repr__(self) -> str:
        return repr(self._env)


class _LentVector(VectorWrapper):
    def close(self, **kwargs: Any) -> None:
        pass


def as_env(env: Any) -> Any:
    """An id, a factory or an instance, as `EnvironmentParameters.env` takes it."""
    if isinstance(env, Instance):
        return EnvironmentInstance(env)
    if not (isinstance(env, str) or callable(env)):
        raise UsageError(
            "env must be a gymnasium id, a function or class that makes an environment, or a "
            f"gymnasium.Env, not {env!r:.100}."
        )
    return env
