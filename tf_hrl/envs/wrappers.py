"""STEVE's environment wrappers, on gymnasium. Training steps gymnasium environments with them."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError, UserEnvironmentError

_OLD_API = (
    "{name} follows the old gym API: {problem}. In gymnasium, reset(seed=None, options=None) "
    "returns (observation, info), and step(action) returns five values: (observation, reward, "
    "terminated, truncated, info). Update the environment, or wrap it with shimmy."
)


class GymWrapper:
    """An environment that tells a true terminal state from the end of its time.

    Args:
        env_name: A gymnasium id (`module:Id` imports the module first), or a `gymnasium.Env`.
        max_frames: The most steps in an episode; by default, the registered limit. This class
            keeps the environment's own time limit too, so the shorter one holds.
        **make_kwargs: Arguments for `gymnasium.make`.

    Attributes:
        internal_env: The gymnasium environment.
        max_frames: The limit in effect, or None if there is none.
        clock: The steps since the last reset.
        info: The info of the latest reset or step.
    """

    _keeps_time_limit = True

    def __init__(
        self, env_name: str | gymnasium.Env, max_frames: int | None = None, **make_kwargs: Any
    ) -> None:
        limits = [] if max_frames is None else [check_count("max_frames", max_frames)]
        env = _make(env_name, make_kwargs)
        self._name = env_name if isinstance(env_name, str) else type(env.unwrapped).__name__
        if self._keeps_time_limit or max_frames is None:
            limits += [
                w._max_episode_steps for w in wrappers_around(env) if isinstance(w, TimeLimit)
            ]
        self.max_frames: int | None = min(limits, default=None)
        self.internal_env = env if self._keeps_time_limit else _without_time_limits(env)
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
        try:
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
            observation, reward, terminated, truncated, self.info = self.internal_env.step(
                normalized_action
            )
        except gymnasium.error.ResetNeeded:
            raise UsageError(f"Call reset() before the first step() of {self._name}.") from None
        except ValueError as error:
            # One of gymnasium's wrappers may be the first to unpack the result.
            if "(expected 5, got 4)" in str(error):
                raise self._old_api("its step returns four values") from error
            raise
        self.clock += 1
        out_of_time = truncated or (self.max_frames is not None and self.clock >= self.max_frames)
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
    """Any environment, with its time limit removed so that `max_frames` may also be longer."""

    _keeps_time_limit = False


def get_env(
    env_name: str | gymnasium.Env, max_frames: int | None = None, **make_kwargs: Any
) -> GymWrapper:
    """Wraps 'CartPole-v0' in `CartPoleWrapper` and anything else in `NoTimeLimitMujocoWrapper`."""
    wrapper = CartPoleWrapper if env_name == "CartPole-v0" else NoTimeLimitMujocoWrapper
    return wrapper(env_name, max_frames, **make_kwargs)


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
            f"Unknown environment {env_name!r}: {reason.rstrip('?')}. If a module of yours "
            "registers it, write 'module:Id'."
        )
    if isinstance(error, gymnasium.error.DependencyNotInstalled | ImportError):
        message = f"The environment {env_name!r} needs something that cannot be imported: {reason}."
        if "mujoco" in reason.lower() and "mujoco-py" not in reason:
            return UsageError(f"{message} The extra tf_hrl[mujoco] has it.")
        return UsageError(f"{message} Install it, or put its folder on PYTHONPATH.")
    if isinstance(error, gymnasium.error.Error) or "unexpected keyword argument" in reason:
        return UsageError(f"Cannot make the environment {env_name!r}: {reason}.")
    return UserEnvironmentError(f"Making the environment {env_name!r} raised {error!r}.")


def wrappers_around(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    """The environment's gymnasium wrappers, outermost first."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def _without_time_limits(env: gymnasium.Env) -> gymnasium.Env:
    if not isinstance(env, gymnasium.Wrapper):
        return env
    env.env = _without_time_limits(env.env)
    return env.env if isinstance(env, TimeLimit) else env
