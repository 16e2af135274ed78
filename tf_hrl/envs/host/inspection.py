"""What can be told about a wrapped environment by looking at it."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, TimeLimit

from tf_hrl.envs import wrappers
from tf_hrl.envs.wrappers import GymWrapper, wrappers_around

BOOKKEEPING_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics)

_KNOWN_PACKAGES = {"gymnasium", "tf_hrl", "numpy", "builtins"}
_STEPS_THAT_PASS_OBSERVATIONS_ON = {
    kind.step for kind in (*BOOKKEEPING_WRAPPERS, gymnasium.RewardWrapper, gymnasium.ActionWrapper)
}


def layers_of(wrapper: GymWrapper) -> list[Any]:
    """The wrapper, the gymnasium wrappers inside it, and last the environment itself."""
    env = wrapper.internal_env
    return [wrapper, env, *(outer.env for outer in wrappers_around(env))]


def declared_by(wrapper: GymWrapper, name: str, default: Any = None) -> Any:
    """An attribute of the outermost layer that has it."""
    if hasattr(wrapper, name):
        return getattr(wrapper, name)
    env = wrapper.internal_env
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else default


def overridden_methods(wrapper: GymWrapper) -> list[str]:
    """The wrapper's methods that a user's subclass has replaced."""
    return [
        name
        for name, method in vars(GymWrapper).items()
        if callable(method) and not name.startswith("_")
        if getattr(getattr(wrapper, name), "__module__", None) != wrappers.__name__
    ]


def python_hooks(wrapper: GymWrapper) -> list[str]:
    """The overridden methods that may change observations or actions."""
    hooks = (x for x in overridden_methods(wrapper) if x in ("preprocess_obs", "reset", "step"))
    return [f"{type(wrapper).__name__}.{name}" for name in hooks]


def is_free_of_threads(wrapper: GymWrapper) -> bool:
    """Whether only gymnasium's and our own code runs in a step, and it draws nothing."""
    layers = layers_of(wrapper)
    functions = [x for layer in layers for x in vars(layer).values() if callable(x)]
    packages = {_package_of(code) for code in (*map(type, layers), *functions)}
    return packages <= _KNOWN_PACKAGES and layers[-1].render_mode is None


def wrappers_with_statistics(wrapper: GymWrapper) -> tuple[list[str], list[str]]:
    """The wrappers that normalise by all that they have seen: observations, and rewards."""
    observations: list[str] = []
    rewards: list[str] = []
    for layer in layers_of(wrapper)[:-1]:
        parts = (x for x in vars(layer).values() if not isinstance(x, gymnasium.Env))
        if any(map(_is_running_mean, (layer, *parts))):
            name = type(layer).__name__
            on_rewards = isinstance(layer, gymnasium.RewardWrapper) or "reward" in name.lower()
            (rewards if on_rewards else observations).append(name)
    return observations, rewards


def stacked_frames(wrapper: GymWrapper) -> int:
    """The size of a frame stack that each step is sure to shift by one frame, or else 1."""
    for layer in [] if python_hooks(wrapper) else wrappers_around(wrapper.internal_env):
        if type(layer) is gymnasium.wrappers.FrameStackObservation:
            return layer.stack_size
        if type(layer).step not in _STEPS_THAT_PASS_OBSERVATIONS_ON:
            break
    return 1


def clipped_actions(wrapper: GymWrapper) -> gymnasium.Space | None:
    """If the actions are unbounded only because a `ClipAction` takes them, the space it keeps."""
    for layer in wrappers_around(wrapper.internal_env):
        is_clip = isinstance(layer, gymnasium.wrappers.ClipAction)
        if is_clip and layer.action_space is wrapper.action_space:
            return layer.env.action_space
    return None


def shared_simulators(copies: Sequence[GymWrapper]) -> list[str]:
    """The attributes in which the first two copies hold one and the same object with a `step`."""
    if len(copies) < 2:
        return []
    first, second = (vars(copy.internal_env.unwrapped) for copy in copies[:2])
    return [
        name
        for name, value in first.items()
        if second.get(name) is value and callable(getattr(type(value), "step", None))
    ]


def _package_of(code: Any) -> str:
    while isinstance(code, functools.partial):
        code = code.func
    return (getattr(code, "__module__", None) or type(code).__module__).partition(".")[0]


def _is_running_mean(holder: Any) -> bool:
    words = set(re.findall("[a-z]+", " ".join(getattr(holder, "__dict__", ()))))
    return "mean" in words and bool(words & {"count", "n", "running"} or hasattr(holder, "update"))
