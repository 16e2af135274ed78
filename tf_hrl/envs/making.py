"""Makes copies of an environment from its id or its factory. Nothing here imports TensorFlow."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import gymnasium
import psutil
from gymnasium.spaces import Dict

from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.core.resources import check_fits
from tf_hrl.envs.goal_from_info import GoalFromInfo
from tf_hrl.envs.wrappers import GymWrapper, get_env, set_max_frames, using_reading_version

ENTRY_POINT = "tf_hrl.envs.adapter:GymnasiumAdapter"  # of every tensor task's gymnasium id

_LEAST_BYTES_PER_COPY = 4096  # an empty environment with its wrappers and generators
_MEASURABLE_BYTES = 16 * 2**20  # less growth than this may be the allocator's own


class SecondCopyError(UsageError):
    """The environment exists once, and a further copy cannot be made. The message says why."""


class Recipe(NamedTuple):
    """All that making a copy takes, in this process or another."""

    env: str | Callable[..., Any]
    kwargs: Mapping[str, Any]
    max_frames: int | None
    reading_version: int
    goal_info_key: str | None = None

    def make(self) -> Any:
        """A gymnasium environment in its `GymWrapper`, or whatever else the factory returns."""
        made, key = self._wrapped(), self.goal_info_key
        if key and isinstance(made, GymWrapper) and not isinstance(made.observation_space, Dict):
            made.internal_env = GoalFromInfo(made.internal_env, key)
            made.observation_space = made.internal_env.observation_space
        return made

    def _wrapped(self) -> Any:
        with using_reading_version(self.reading_version):
            if isinstance(self.env, str):
                return get_env(self.env, self.max_frames, **self.kwargs)
            made = call_factory(self.env, self.env, self.kwargs)
            if isinstance(made, gymnasium.Env):
                return get_env(made, self.max_frames)
            if isinstance(made, GymWrapper):
                set_max_frames(made, self.max_frames)
            return made


def registration_of(env: object) -> Any:
    """Gymnasium's record of an id, or None."""
    if not isinstance(env, str):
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
    in_use = {id(x) for copy in existing for x in _simulators_of(copy)}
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


def _claim(copy: GymWrapper, in_use: set[int]) -> None:
    for simulator in _simulators_of(copy):
        if id(simulator) in in_use:
            raise SecondCopyError(
                f"EnvironmentParameters.env gave the same {type(simulator).__name__} twice, so its "
                "copies would step one simulator. It has to make a new one on each call."
            )
    in_use.update(map(id, _simulators_of(copy)))


def _simulators_of(copy: GymWrapper) -> list[gymnasium.Env]:
    """The innermost environment, and any that it holds and so presumably steps."""
    simulator = copy.internal_env.unwrapped
    held = (x.unwrapped for x in vars(simulator).values() if isinstance(x, gymnasium.Env))
    return [simulator, *held]


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss
