"""Steps several gymnasium environments, in NumPy."""

from collections.abc import Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import Leaf, bounds, leaves, pick
from tf_hrl.envs import wrappers
from tf_hrl.envs.batch import SUCCESS_UNKNOWN
from tf_hrl.envs.wrappers import GymWrapper, wrappers_around

Arrays = dict[str, np.ndarray]
Result = tuple[float, bool, bool, float]  # reward, terminated, truncated, success


class Simulators(Protocol):
    """A faster way to step, which an environment class may offer through `batch_stepper`."""

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[Arrays, Any, Any, Any]:
        """The observations by input name, rewards, terminations and successes of `rows`."""


class WrapperGroup:
    """Copies of one environment, each in its wrapper."""

    def __init__(self, members: Sequence[GymWrapper]) -> None:
        self.members, first = members, members[0]
        self._leaves = leaves(first.observation_space)
        self._is_index = isinstance(first.action_space, spaces.Discrete)
        self._action_dtype = first.action_space.dtype
        self._ranges = {n: bounds(x.space) for n, x in self._leaves.items() if x.dtype == "int64"}
        self._fast: Simulators | None = None
        make_stepper = getattr(first.internal_env.unwrapped, "batch_stepper", None)
        if make_stepper and not overridden_methods(first) and _is_bare(first.internal_env):
            self._fast = make_stepper([member.internal_env.unwrapped for member in members])

    def reset(self, row: int, seed: int) -> Arrays:
        """Resets one copy, and gives its observation as a batch of one."""
        return self._stack([self.members[row].reset(seed=seed)])

    def new_episode(self, row: int) -> Arrays | None:
        """Tells one copy that an episode begins, and gives the new observation if there is one."""
        member = self.members[row]
        if hasattr(member, "new_episode"):
            observation = member.new_episode()
        elif member.internal_env.has_wrapper_attr("new_episode"):
            observation = member.internal_env.get_wrapper_attr("new_episode")()
            observation = None if observation is None else member.preprocess_obs(observation)
        else:
            return None
        return None if observation is None else self._stack([observation])

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[Arrays, list[Result]]:
        """The observations of `rows`, and each one's result."""
        if self._fast is not None:
            batch, reward, terminated, success = self._fast.step(rows, actions)
            batch = {name: np.array(batch[name], leaf.dtype) for name, leaf in self._leaves.items()}
            columns = reward, terminated, np.zeros(len(rows), bool), success
            return batch, list(zip(*(np.asarray(x).tolist() for x in columns), strict=True))
        each = actions.tolist() if self._is_index else actions.astype(self._action_dtype)
        observations, results = [], []
        for row, action in zip(rows.tolist(), each, strict=True):
            member = self.members[row]
            observation, reward, done, reset = member.step(action)
            success = member.info.get("is_success", member.info.get("success", SUCCESS_UNKNOWN))
            observations.append(observation)
            results.append((_number(reward), bool(done), reset and not done, _number(success)))
        return self._stack(observations), results

    def _stack(self, observations: list[Any]) -> Arrays:
        batch = {}
        for name, leaf in self._leaves.items():
            try:
                array = np.array([pick(x, leaf.path) for x in observations], leaf.dtype)
            except (LookupError, TypeError, ValueError):
                raise _mismatch(name, leaf, f"is missing from {observations[0]!r:.200}") from None
            if array.shape[1:] != leaf.shape:
                raise _mismatch(name, leaf, f"has the shape {array.shape[1:]}")
            if name in self._ranges:
                low, high = self._ranges[name]
                if (outside := (array < low) | (array > high)).any():
                    raise _mismatch(name, leaf, f"has the value {array[outside][0]}")
            batch[name] = array
        return batch


def overridden_methods(wrapper: GymWrapper) -> list[str]:
    """The wrapper's methods that a user's subclass has replaced."""
    return [
        name
        for name, method in vars(GymWrapper).items()
        if callable(method) and not name.startswith("_")
        if getattr(getattr(wrapper, name), "__module__", None) != wrappers.__name__
    ]


def is_free_of_threads(wrapper: GymWrapper) -> bool:
    """Whether only gymnasium's and our own code runs in a step, and it draws nothing."""
    env = wrapper.internal_env
    layers: list[Any] = [wrapper, env, *(outer.env for outer in wrappers_around(env))]
    packages = {type(layer).__module__.partition(".")[0] for layer in layers}
    return packages <= {"gymnasium", "tf_hrl"} and layers[-1].render_mode is None


def _is_bare(env: gymnasium.Env) -> bool:
    while isinstance(env, OrderEnforcing | PassiveEnvChecker):
        env = env.env
    return env is env.unwrapped


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray) else value


def _mismatch(name: str, leaf: Leaf, problem: str) -> UsageError:
    return UsageError(
        f"The environment's observation does not match its space: {name} {problem}, but "
        f"observation_space says {leaf.space}. Correct one of the two."
    )
