"""STEVE's environment wrappers, on gymnasium. Training steps gymnasium environments with them."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.envs.isolation import Isolation

_OLD_API = (
    "{name} follows the old gym API: {problem}. In gymnasium, reset(seed=None, options=None) "
    "returns (observation, info), and step(action) returns five values: (observation, reward, "
    "terminated, truncated, info). Update the environment, or wrap it with shimmy."
)
# Well-known ids that exist only once their package is imported.
_REGISTERING_MODULES = {
    "minigrid": r"MiniGrid-|BabyAI-",
    "ale_py": r"ALE/|\w+NoFrameskip-",
    "gymnasium_robotics": r"Fetch|FrankaKitchen|Hand[A-Z]|AdroitHand|(Point|Ant)Maze_",
    "shimmy": r"dm_control/|bsuite/",
    "popgym": r"popgym-",
    "ogbench": r"(visual-)?((point|ant|humanoid)maze|antsoccer|cube|scene|puzzle|powderworld)-",
}
_EXTRAS = {"gymnasium_robotics": "robotics", "mujoco": "mujoco", "ogbench": "ogbench"}
_READING_VERSION = ContextVar("reading_version", default=3)


class GymWrapper:
    """An environment that tells a true terminal state from the end of its time.

    Args:
        env_name: A gymnasium id (`module:Id` imports the module first), or a `gymnasium.Env`.
        max_frames: The time limit; by default, the environment's own. This class only shortens
            that. A `TimeLimit` is changed where it sits, so beneath a frame skip this counts
            frames, and the wrappers around it see the episode end.
        **make_kwargs: Arguments for `gymnasium.make`.

    Attributes:
        internal_env: The gymnasium environment.
        max_frames: The limit in effect, or None if there is none.
        clock: The steps since the last reset.
        info: The info of the latest reset or step.
    """

    _keeps_time_limit = True
    _isolation: Isolation | None = None  # Training gives one to each copy of unknown code.
    _inner_limit: int | None = None  # a limit that other wrappers enclose, and so may overrule

    def __init__(
        self, env_name: str | gymnasium.Env, max_frames: int | None = None, **make_kwargs: Any
    ) -> None:
        if max_frames is not None:
            max_frames = check_count("max_frames", max_frames)
        env = self.internal_env = _make(env_name, make_kwargs)
        self._name = env_name if isinstance(env_name, str) else type(env.unwrapped).__name__
        self.max_frames = _shortest_limit(env)
        if _READING_VERSION.get() == 1:
            self._count_limit_outside(max_frames)
        else:
            self._leave_limit_in_place(max_frames)
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(env, space, None), gymnasium.Space):
                raise UsageError(
                    f"{self._name} has no {space} from gymnasium.spaces. Set one in its __init__."
                )
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.clock = 0
        self.info: dict[str, Any] = {}
        self.custom_init()

    def custom_init(self) -> None:
        """A hook that runs last in the constructor."""

    def reset(self, seed: int | None = None) -> Any:
        """Starts an episode and returns its first observation. `seed` also seeds `sample`."""
        if seed is not None:
            seed = check_count("seed", seed, minimum=0)
            self.action_space.seed(seed)
            if self._isolation:
                self._isolation.seed(seed)
        try:
            with self._isolation or nullcontext():
                result = self.internal_env.reset(seed=seed)
        except TypeError as error:
            if re.search("unexpected keyword argument '(seed|options)'", str(error)):
                raise self._old_api("its reset takes no seed or no options") from error
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise self._old_api("its reset returns no info")
        observation, self.info = result
        self.clock = 0
        return self.preprocess_obs(observation)

    def step(self, normalized_action: Any) -> tuple[Any, Any, float, bool]:
        """Takes an action of `action_space` and returns (observation, reward, done, reset).

        `done` is 1.0 at a true terminal state and otherwise 0.0. `reset` says that the episode is
        over, there or at a time limit. Nothing resets by itself.
        """
        try:
            with self._isolation or nullcontext():
                result = self.internal_env.step(normalized_action)
            observation, reward, terminated, truncated, self.info = result
        except gymnasium.error.ResetNeeded:
            raise UsageError(f"Call reset() before the first step() of {self._name}.") from None
        except ValueError as error:
            # One of gymnasium's wrappers may be the first to unpack the result.
            if "(expected 5, got 4)" in str(error):
                raise self._old_api("its step returns four values") from error
            raise
        self.clock += 1
        limit = step_limit(self)
        out_of_time = truncated or (limit is not None and self.clock >= limit)
        reset = bool(terminated or out_of_time)
        return self.preprocess_obs(observation), reward, float(bool(terminated)), reset

    def sample(self) -> Any:
        """A random action of `action_space`."""
        return self.action_space.sample()

    def normalize_actions(self, actions: Any) -> Any:
        """A hook from a network's form of an action to the environment's."""
        return actions

    def unnormalize_actions(self, actions: Any) -> Any:
        """A hook from the environment's form of an action to a network's."""
        return actions

    def preprocess_obs(self, obs: Any) -> Any:
        """A hook applied to every observation. Being Python, it is not part of an export."""
        return obs

    def render_rollout(self, states: Iterable[Any]) -> list[Any]:
        """Resets, then puts the simulator in each state in turn and returns what it renders.

        A state is a value for the simulator's `state` attribute or, for gymnasium's MuJoCo
        environments, qpos followed by qvel. Without a `render_mode`, the frames are RGB arrays.
        """
        self.reset()
        simulator = self.internal_env.unwrapped
        render_mode = simulator.render_mode
        if render_mode is None and "rgb_array" in simulator.metadata.get("render_modes", ()):
            simulator.render_mode = "rgb_array"
        try:
            frames: list[Any] = []
            for state in states:
                self._set_state(simulator, np.asarray(state))
                frames.append(self.internal_env.render())
            return frames
        finally:
            simulator.render_mode = render_mode

    def close(self) -> None:
        """Frees the environment's windows and other resources."""
        self.internal_env.close()

    def _leave_limit_in_place(self, max_frames: int | None) -> None:
        inside = self.internal_env
        while type(inside) is TimeLimit:
            inside = inside.env
        self._inner_limit = _shortest_limit(inside)
        if self._inner_limit is None and not self._keeps_time_limit:
            self.internal_env = inside  # No wrapper would see the flag, so `step` counts instead.
        set_max_frames(self, max_frames)

    def _count_limit_outside(self, max_frames: int | None) -> None:
        if not self._keeps_time_limit:
            self.internal_env = _without_time_limits(self.internal_env)
        if max_frames is not None:
            self.max_frames = self._allowed(max_frames)

    def _allowed(self, max_frames: int) -> int:
        own = self.max_frames if self._keeps_time_limit else None
        return min(max_frames, own or max_frames)

    def _set_state(self, simulator: Any, state: np.ndarray) -> None:
        if hasattr(simulator, "state"):
            simulator.state = state
        elif hasattr(simulator, "set_state") and hasattr(simulator, "model"):
            positions, velocities = simulator.model.nq, simulator.model.nv
            if state.shape != (positions + velocities,):
                raise UsageError(
                    f"A state of {self._name} is {positions} positions and then {velocities} "
                    f"velocities, but render_rollout got the shape {state.shape}."
                )
            simulator.set_state(state[:positions], state[positions:])
        else:
            raise UsageError(
                f"render_rollout cannot set the state of {self._name}: the simulator has neither "
                "a `state` attribute nor MuJoCo's set_state(qpos, qvel)."
            )

    def _old_api(self, problem: str) -> UsageError:
        return UsageError(_OLD_API.format(name=self._name, problem=problem))


class CartPoleWrapper(GymWrapper):
    """CartPole, with hooks that let a continuous policy drive it.

    `normalize_actions(unnormalize_actions(sample()))` is 0 or 1, equally often.
    """

    def sample(self) -> np.ndarray:
        """One number, uniform on [0, 1), from NumPy's global generator."""
        return np.random.uniform(size=1)  # noqa: NPY002

    def normalize_actions(self, actions: Any) -> int:
        """1 (push right) if the first element is at least 0, otherwise 0 (push left)."""
        return int(np.ravel(actions)[0] >= 0)

    def unnormalize_actions(self, actions: Any) -> Any:
        """Maps [0, 1] to [-1, 1]."""
        return 2.0 * np.asarray(actions) - 1.0


class NoTimeLimitMujocoWrapper(GymWrapper):
    """Any environment. `max_frames` replaces its time limit, and so may also be longer."""

    _keeps_time_limit = False


def get_env(
    env_name: str | gymnasium.Env, max_frames: int | None = None, **make_kwargs: Any
) -> GymWrapper:
    """Wraps 'CartPole-v0' in `CartPoleWrapper` and anything else in `NoTimeLimitMujocoWrapper`."""
    wrapper = CartPoleWrapper if env_name == "CartPole-v0" else NoTimeLimitMujocoWrapper
    return wrapper(env_name, max_frames, **make_kwargs)


def set_max_frames(wrapper: GymWrapper, max_frames: int | None) -> None:
    """Gives a wrapper that is already made the limit that its argument `max_frames` would.

    Of several `TimeLimit`s the shortest becomes `max_frames` and the others keep their ratio to
    it, since they may count on different sides of a frame skip.
    """
    if max_frames is None or _READING_VERSION.get() == 1:
        return
    wrapper.max_frames, wrapper._inner_limit = wrapper._allowed(max_frames), None
    if (shortest := _shortest_limit(wrapper.internal_env)) is None:
        return
    for each in wrappers_around(wrapper.internal_env):
        each._cached_spec = None  # It states the limit.
        if isinstance(each, TimeLimit):
            scaled = each._max_episode_steps * wrapper.max_frames / shortest
            each._max_episode_steps = math.ceil(scaled)


def isolate(wrapper: GymWrapper) -> None:
    """Gives a wrapper's environment global random generators of its own, which its resets seed."""
    wrapper._isolation = Isolation(wrapper.internal_env.unwrapped)


def step_limit(wrapper: GymWrapper) -> int | None:
    """The number of steps after which an episode is sure to be over, if there is one.

    It is `max_frames`, unless that only repeats a `TimeLimit` inside other wrappers. How many of
    the agent's steps such a limit allows, and whether it ends the episode, is up to them.
    """
    return None if wrapper.max_frames == wrapper._inner_limit else wrapper.max_frames


@contextmanager
def using_reading_version(version: int) -> Iterator[None]:
    """Sets the `reading_version` of the wrappers made inside, by a user's factory too.

    Version 1 takes each `TimeLimit` out of the stack and counts the agent's steps in its place.
    """
    token = _READING_VERSION.set(version)
    try:
        yield
    finally:
        _READING_VERSION.reset(token)


def _make(env_name: str | gymnasium.Env, kwargs: dict[str, Any]) -> gymnasium.Env:
    if isinstance(env_name, gymnasium.Env):
        if kwargs:
            raise UsageError(
                f"The environment {env_name} is already made, so it cannot take the arguments "
                f"{sorted(kwargs)}. Pass them where it is made, or give its id."
            )
        return env_name
    if not isinstance(env_name, str) or env_name.count(":") > 1:
        raise UsageError(
            "An environment must be a gymnasium id such as 'Pendulum-v1' or 'my_module:MyEnv-v0', "
            f"or a gymnasium.Env, not {env_name!r}."
        )
    try:
        # The passive checker only adds warnings and time to what is checked here and in training.
        return gymnasium.make(env_name, **{"disable_env_checker": True, **kwargs})
    except UsageError:
        raise
    except Exception as error:
        raise _explain_failure(env_name, error) from error


def _explain_failure(env_name: str, error: Exception) -> UsageError:
    reason = str(error).rstrip(".")
    if isinstance(error, gymnasium.error.UnregisteredEnv | gymnasium.error.DeprecatedEnv):
        return UsageError(
            f"Unknown environment {env_name!r}: {reason.rstrip('?')}. {_how_to_register(env_name)}"
        )
    if isinstance(error, gymnasium.error.DependencyNotInstalled | ImportError):
        message = f"The environment {env_name!r} needs something that cannot be imported: {reason}."
        for module, extra in _EXTRAS.items():
            if module in reason.lower() and "mujoco-py" not in reason:
                return UsageError(f"{message} The extra tf_hrl[{extra}] has it.")
        return UsageError(f"{message} Install it, or put its folder on PYTHONPATH.")
    if isinstance(error, gymnasium.error.Error) or "unexpected keyword argument" in reason:
        return UsageError(f"Cannot make the environment {env_name!r}: {reason}.")
    message = f"Making the environment {env_name!r} raised {error!r}."
    if isinstance(error, AssertionError) and env_name.startswith("gymnasium_robotics:"):
        message += " It does so on MuJoCo 3.12 or later. The extra tf_hrl[robotics] has one before."
    return UserEnvironmentError(message)


def _how_to_register(env_name: str) -> str:
    for module, pattern in _REGISTERING_MODULES.items():
        if re.match(pattern, env_name):
            return f"To import the package that registers it, write '{module}:{env_name}'."
    return (
        "If a package or a module of yours registers it, write 'module:Id', as in "
        "'minigrid:MiniGrid-Empty-5x5-v0'."
    )


def wrappers_around(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    """The environment's gymnasium wrappers, outermost first."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def _shortest_limit(env: gymnasium.Env) -> int | None:
    limits = (each for each in wrappers_around(env) if isinstance(each, TimeLimit))
    return min((each._max_episode_steps for each in limits), default=None)


def _without_time_limits(env: gymnasium.Env) -> gymnasium.Env:
    if not isinstance(env, gymnasium.Wrapper):
        return env
    env.env = _without_time_limits(env.env)
    return env.env if isinstance(env, TimeLimit) else env
