"""What the types of an environment's wrappers say about it."""

import functools
from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics, TimeLimit

from tf_hrl.envs import wrappers
from tf_hrl.envs.normalizers import SwitchedOff
from tf_hrl.envs.wrappers import GymWrapper, wrappers_around

BOOKKEEPING_WRAPPERS = (
    TimeLimit,
    OrderEnforcing,
    PassiveEnvChecker,
    RecordEpisodeStatistics,
    gymnasium.wrappers.RecordVideo,
    SwitchedOff,
)

_KNOWN_PACKAGES = {"gymnasium", "tf_hrl", "numpy", "builtins"}
_STEPS_THAT_PASS_OBSERVATIONS_ON = {
    kind.step for kind in (*BOOKKEEPING_WRAPPERS, gymnasium.RewardWrapper, gymnasium.ActionWrapper)
}


def layers_of(wrapper: GymWrapper) -> list[Any]:
    """Lists the wrapper, the gymnasium wrappers inside it, and last the environment itself."""
    env = wrapper.internal_env
    return [wrapper, env, *(outer.env for outer in wrappers_around(env))]


def layers_around(wrapper: GymWrapper, name: str) -> tuple[list[Any], Any]:
    """Finds the outermost layer with an attribute, and gives the layers around it and then it."""
    layers = layers_of(wrapper)
    depth = [hasattr(layer, name) for layer in layers].index(True)
    return layers[:depth], layers[depth]


def declared_by(wrapper: GymWrapper, name: str, default: Any = None) -> Any:
    """Gives an attribute of the outermost layer that has it."""
    if hasattr(wrapper, name):
        return getattr(wrapper, name)
    env = wrapper.internal_env
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else default


def overridden_methods(wrapper: GymWrapper) -> list[str]:
    """Lists the wrapper's methods that a user's subclass has replaced."""
    return [
        name
        for name, method in vars(GymWrapper).items()
        if callable(method) and not name.startswith("_")
        if getattr(getattr(wrapper, name), "__module__", None) != wrappers.__name__
    ]


def python_hooks(wrapper: GymWrapper) -> list[str]:
    """Lists the overridden methods that may change observations or actions."""
    hooks = (x for x in overridden_methods(wrapper) if x in ("preprocess_obs", "reset", "step"))
    return [f"{type(wrapper).__name__}.{name}" for name in hooks]


def is_known_code(wrapper: GymWrapper) -> bool:
    """Tells whether only gymnasium's and our own code runs in a step, and it draws nothing."""
    layers = layers_of(wrapper)
    functions = [x for layer in layers for x in vars(layer).values() if callable(x)]
    packages = {package_of(code) for code in (*map(type, layers), *functions)}
    return packages <= _KNOWN_PACKAGES and layers[-1].render_mode is None


def stacked_frames(wrapper: GymWrapper) -> int:
    """Gives the size of a frame stack that each step is sure to shift by one frame, or else 1."""
    for layer in [] if python_hooks(wrapper) else wrappers_around(wrapper.internal_env):
        if type(layer) is gymnasium.wrappers.FrameStackObservation:
            return layer.stack_size
        if type(layer).step not in _STEPS_THAT_PASS_OBSERVATIONS_ON:
            break
    return 1


def clipped_actions(wrapper: GymWrapper) -> gymnasium.Space | None:
    """Gives the space that a `ClipAction` keeps, if only that makes the actions unbounded."""
    for layer in wrappers_around(wrapper.internal_env):
        is_clip = isinstance(layer, gymnasium.wrappers.ClipAction)
        if is_clip and layer.action_space is wrapper.action_space:
            return layer.env.action_space
    return None


def package_of(code: Any) -> str:
    """Names the package that defines a class or a function."""
    while isinstance(code, functools.partial):
        code = code.func
    return (getattr(code, "__module__", None) or type(code).__module__).partition(".")[0]
