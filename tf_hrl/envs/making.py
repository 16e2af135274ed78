"""Makes copies of an environment from its id or its factory. Nothing here imports TensorFlow."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import psutil
from gymnasium.spaces import Dict, Tuple
from gymnasium.vector import VectorEnv

from tf_hrl.core.actions import ActionLayout
from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.core.resources import check_fits
from tf_hrl.envs.goals import GOAL_KEYS, chosen_elements
from tf_hrl.envs.normalizers import unnormalize_rewards, without_normalizers
from tf_hrl.envs.wrappers import GymWrapper, get_env, set_max_frames, using_reading_version

ENTRY_POINT = "tf_hrl.envs.adapter:GymnasiumAdapter"  # of every tensor task's gymnasium id
SHARING_REMEDY = (
    "Make a new simulator for each copy. If sharing it is safe, give the environment the attribute "
    "sharing_is_safe = True."
)

_LEAST_BYTES_PER_COPY = 4096  # an empty environment with its wrappers and generators
_MEASURABLE_BYTES = 16 * 2**20  # less growth than this may be the allocator's own


class SecondCopyError(UsageError):
    """The environment exists once, and a further copy cannot be made. The message says why."""


class SharedSimulatorError(SecondCopyError):
    """A further copy would step the simulator of another."""


class GoalFromInfo(gymnasium.Wrapper):
    """Observes {'observation': s, 'desired_goal': g}, where g is `info[key]` of the last reset.

    With `indices`, goals are only those elements, and the observation also has 'achieved_goal'.
    """

    def __init__(
        self, env: gymnasium.Env, key: str, task_id: int | None, indices: Sequence[int] | None
    ) -> None:
        super().__init__(env)
        self._key, self._task_id, self._indices = key, task_id, indices
        self._goal: Any = None
        space = env.observation_space
        entries = {"observation": space, "desired_goal": space}
        if indices:
            entries |= dict.fromkeys(GOAL_KEYS, chosen_elements(space, indices))
        self.observation_space = Dict(entries)

    def choose_task(self, number: int) -> None:
        """Gives later resets this `task_id`."""
        self._task_id = number

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if self._task_id is not None:
            options = (options or {}) | {"task_id": self._task_id}
        observation, info = self.env.reset(seed=seed, options=options)
        if self._key not in info:
            raise UsageError(
                f"EnvironmentParameters.goal_info_key is {self._key!r}, but the info of reset has "
                f"no observation under that key; its keys are {list(info)}. Use an environment "
                "that gives a goal there or as 'desired_goal', or a config without goals."
            )
        self._goal = goal = info[self._key]
        if np.shape(goal) == np.shape(observation):
            self._goal = np.take(goal, self._indices) if self._indices else goal
        elif not self._indices or np.shape(goal) != (len(self._indices),):
            raise UsageError(
                f"The goal in the info of reset has the shape {np.shape(goal)}, and an observation "
                f"{np.shape(observation)}. Set EnvironmentParameters.goal_indices to the element "
                "of the observation that each number of the goal stands for."
            )
        return self._with_goal(observation), info

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, *results = self.env.step(action)
        return self._with_goal(observation), *results

    def _with_goal(self, observation: Any) -> dict[str, Any]:
        achieved = {"achieved_goal": np.take(observation, self._indices)} if self._indices else {}
        return {"observation": observation, "desired_goal": self._goal, **achieved}


class FlatActions(gymnasium.Wrapper):
    """Takes one vector in place of a `Dict` or `Tuple` of actions."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._layout = ActionLayout(env.action_space)
        self.action_space = self._layout.space

    def step(self, action: Any) -> tuple[Any, ...]:
        return self.env.step(self._layout.unflat(np.asarray(action)))


class Recipe(NamedTuple):
    """All that making a copy takes, in this process or another."""

    env: str | Callable[..., Any]
    kwargs: Mapping[str, Any]
    max_frames: int | None
    reading_version: int
    goal_info_key: str | None = None
    task_id: int | None = None
    goal_indices: Sequence[int] | None = None

    def make(self) -> Any:
        """A gymnasium environment in its `GymWrapper`, or whatever else the factory returns."""
        made, key = self._wrapped(), self.goal_info_key
        if not isinstance(made, GymWrapper):
            return made
        space = made.internal_env.observation_space
        # An older run's policy takes normalised observations.
        switch_off = without_normalizers if self.reading_version > 2 else unnormalize_rewards
        call_factory(self.env, switch_off, {"env": made.internal_env})
        if made.observation_space is space:
            made.observation_space = made.internal_env.observation_space
        if key and (self.goal_indices or not isinstance(made.observation_space, Dict)):
            made.internal_env = GoalFromInfo(
                made.internal_env, key, self.task_id, self.goal_indices
            )
            made.observation_space = made.internal_env.observation_space
        if isinstance(made.action_space, Dict | Tuple):
            made.internal_env = FlatActions(made.internal_env)
            made.action_space = made.internal_env.action_space
        return made

    def _wrapped(self) -> Any:
        with using_reading_version(self.reading_version):
            if isinstance(self.env, str):
                return get_env(self.env, self.max_frames, **self.kwargs)
            made = call_factory(self.env, self.env, self.kwargs)
            if isinstance(made, gymnasium.Env) and not isinstance(made, VectorEnv):  # as EnvPool is
                return get_env(made, self.max_frames)
            if isinstance(made, GymWrapper):
                set_max_frames(made, self.max_frames)
            return made


def registration_of(env: object) -> Any:
    """Gymnasium's record of an id, or None."""
    if not isinstance(env, str) or env.startswith("envpool:"):
        return None
    module, _, name = env.rpartition(":")
    with suppress(Exception):  # `get_env` meets the same failure, and explains it
        importlib.import_module(module)
    return gymnasium.registry.get(name)


def call_factory(env: object, factory: Any, kwargs: Mapping[str, Any]) -> Any:
    """Calls the factory of `env`, and explains its failure."""
    try:
        return factory(**kwargs)
    except UsageError:
        raise
    except Exception as error:
        if isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
            raise UsageError(f"Cannot make {env!r}: {error}. Correct its kwargs.") from None
        raise UserEnvironmentError(f"Making the environment {env!r} raised {error!r}.") from error


def make_copies(
    recipe: Recipe, count: int, existing: Sequence[GymWrapper] = (), processes: int = 1
) -> tuple[list[Any], int]:
    """`count` copies besides the `existing` ones, and the bytes that they take.

    If the recipe gives no gymnasium environment, the list holds just what it gave. `processes`
    is the number of processes that are making as many.
    """
    copies: list[Any] = []
    in_use = {id(x): x for copy in existing for x in _simulators_of(copy)}
    at_start = after_first = _resident_bytes()
    with ExitStack() as on_failure:
        while len(copies) < count:
            copy = _make_further(recipe) if copies or existing else recipe.make()
            if not isinstance(copy, GymWrapper):
                return [copy], 0
            _claim(copy, in_use)
            on_failure.callback(copy.close)
            copies.append(copy)
            made, left = len(copies), (count - len(copies)) * processes
            if made == 1:
                check_rows_fit(count * processes, left * _LEAST_BYTES_PER_COPY)
                after_first = _resident_bytes()  # which includes what only the first one imports
            elif made.bit_count() == 1:
                growth = _resident_bytes() - after_first
                if growth > _MEASURABLE_BYTES:
                    check_rows_fit(count * processes, left * growth // (made - 1))
        on_failure.pop_all()
    return copies, max(_resident_bytes() - at_start, count * _LEAST_BYTES_PER_COPY)


def check_rows_fit(rows: int, size: int) -> None:
    """Refuses that many copies if their `size` in bytes is not available."""
    what = f"{rows:,} copies of the environment"
    check_fits(size, what, "Lower EnvironmentParameters.num_envs (--num_envs).")


def second_copy_failed(error: UserEnvironmentError) -> SecondCopyError:
    """What the failure to make a copy means, given that another was made."""
    return SecondCopyError(
        f"Making a further copy of the environment raised {error.__cause__ or error!r}."
    )


def _make_further(recipe: Recipe) -> Any:
    try:
        return recipe.make()
    except UserEnvironmentError as error:
        raise second_copy_failed(error) from error.__cause__


def _claim(copy: GymWrapper, in_use: dict[int, Any]) -> None:
    simulators = _simulators_of(copy)
    for simulator in simulators:
        if id(simulator) in in_use:
            is_whole = simulator is simulators[0]
            raise SharedSimulatorError(
                f"EnvironmentParameters.env gave the same {type(simulator).__name__} twice, so its "
                "copies would step one simulator. "
                + ("It has to make a new one on each call." if is_whole else SHARING_REMEDY)
            )
    in_use.update({id(x): x for x in simulators})


def _simulators_of(copy: GymWrapper) -> list[Any]:
    """Lists the innermost environment, and whatever it holds that can be stepped."""
    env = copy.internal_env
    if env.has_wrapper_attr("sharing_is_safe") and env.get_wrapper_attr("sharing_is_safe"):
        return [env.unwrapped]
    values = (vars(type(env.unwrapped)) | vars(env.unwrapped)).values()
    held = [x for x in values if callable(getattr(type(x), "step", None))]
    return [x.unwrapped if isinstance(x, gymnasium.Env) else x for x in (env, *held)]


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss
