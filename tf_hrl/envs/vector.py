"""Gymnasium's vector environments and EnvPool: making one, and trying it as a single one."""

import copy
import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from tf_hrl.core.actions import flat_space, layout_of
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK
from tf_hrl.envs.info import row_of
from tf_hrl.envs.making import Recipe, call_factory, registration_of
from tf_hrl.envs.masks import choice_counts, random_action

ENVPOOL = "envpool:"
_LIMIT = "_max_episode_steps"  # of gymnasium's TimeLimit
_GOAL_FUNCTIONS = ("compute_reward", "compute_terminated")
_OF_THE_WHOLE = (*_GOAL_FUNCTIONS, "get_checkpoint", "set_checkpoint", "default_eval_kwargs")


class Pool(VectorEnv):
    """An EnvPool that obeys the seed of `reset`. EnvPool itself takes one only when it is made."""

    steps_on_any_thread = True

    def __init__(self, task: str, num_envs: int, **kwargs: Any) -> None:
        try:
            import envpool
        except ImportError:
            raise UsageError(
                "EnvPool is not installed. The extra tf_hrl[envpool] has it."
            ) from None
        options = {"num_envs": num_envs, "num_threads": 1} | kwargs
        self._make = lambda seed: envpool.make_gymnasium(task, **options | {"seed": seed % 2**30})
        self._pool = pool = self._make(0)
        self.num_envs, self.metadata = num_envs, pool.metadata
        self.max_episode_steps = pool.config["max_episode_steps"]
        self.single_observation_space = pool.single_observation_space
        self.single_action_space = pool.single_action_space

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._pool = self._pool if seed is None else self._make(seed)
        return self._pool.reset()

    def step(self, actions: Any) -> tuple[Any, ...]:
        return self._pool.step(actions)


def for_rows(recipe: Recipe, rows: int, vectorized: bool | None, processes: int) -> Recipe:
    """Returns the recipe of a vector environment of `rows` copies, if it can make one.

    An id that can make both kinds gives single ones in processes, in older runs, and if it is
    gymnasium's own, since only those resume exactly.
    """
    env, kwargs, registered = recipe.env, recipe.kwargs, registration_of(recipe.env)
    if isinstance(env, str) and env.startswith(ENVPOOL):
        return recipe._replace(env=lambda: Pool(env[len(ENVPOOL) :], rows, **kwargs), kwargs={})
    if registered and (entry := registered.vector_entry_point):
        is_preferred = processes == 1 and recipe.reading_version > 2
        is_preferred &= not str(entry).startswith("gymnasium.")
        if not registered.entry_point or (is_preferred if vectorized is None else vectorized):
            options = {"id": registered, "num_envs": rows} | dict(kwargs)
            return recipe._replace(
                env=lambda: call_factory(env, gymnasium.make_vec, options), kwargs={}
            )
    with suppress(TypeError, ValueError):  # an id, or a factory that is not written in Python
        if "num_envs" in inspect.signature(env).parameters and "num_envs" not in kwargs:  # type: ignore[arg-type]
            return recipe._replace(kwargs=dict(kwargs) | {"num_envs": rows})
    return recipe


class Vector:
    """A vector environment, with what has been found out about it.

    Attributes:
        mode: When it resets a copy whose episode is over.
        has_copies: Whether it steps single environments, as gymnasium's own two do.
        resets_rows: Whether it can reset some copies and leave the others.
        max_frames: Its own time limit, if it says.
    """

    def __init__(self, env: VectorEnv) -> None:
        self.env, self.rows, inner = env, env.num_envs, env.unwrapped
        self.layers = [env]
        while isinstance(self.layers[-1], VectorWrapper):
            self.layers.append(self.layers[-1].env)
        self.has_copies = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        mode = getattr(inner, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        if mode not in (*AutoresetMode, *(x.value for x in AutoresetMode)):
            raise UsageError(
                f"The vector environment {env} does not say when it resets. Set its "
                'metadata["autoreset_mode"] to one of gymnasium.vector.AutoresetMode.'
            )
        self.mode = AutoresetMode(mode)
        self.resets_rows = self.has_copies or self.mode == AutoresetMode.DISABLED
        if self.declared("obs_rms") or self.declared("return_rms"):
            raise UsageError(
                f"{env} normalises by statistics that it gathers, which evaluation and the export "
                "would lack. Remove NormalizeObservation and NormalizeReward: the filters do that."
            )
        if self.has_copies:  # Its spec is the registry's, whatever limit the copies were given.
            has_limits = all(inner.call("has_wrapper_attr", _LIMIT))
            self.max_frames = max(inner.call("get_wrapper_attr", _LIMIT)) if has_limits else None
        else:
            of_spec = getattr(env.spec or self.declared("spec"), "max_episode_steps", None)
            self.max_frames = self.declared("max_episode_steps") or of_spec
        self._space = batch_space(env.single_observation_space, self.rows)

    def declared(self, name: str) -> Any:
        """Returns an attribute of it, or else of its first copy, or None."""
        own = next(
            (x for x in (getattr(y, name, None) for y in self.layers) if x is not None), None
        )
        if own is not None or not self.has_copies:
            return own
        inner: Any = self.env.unwrapped
        if not inner.call("has_wrapper_attr", name)[0]:
            return None
        if name in _GOAL_FUNCTIONS and isinstance(inner, AsyncVectorEnv):
            return lambda *inputs: inner.call(name, *inputs)[0]
        if name == "action_masks":
            return lambda: inner.call(name)
        return inner.call("get_wrapper_attr", name)[0]

    def split(self, observations: Any) -> list[Any]:
        """Returns each row of a batch of observations, which may be a list of them already."""
        rows = observations if is_listed(observations) else iterate(self._space, observations)
        return list(rows)

    def reset_rows(self, rows: np.ndarray) -> tuple[Any, dict[str, Any]]:
        """Resets the copies where `rows` is true. The result has all of them."""
        if not self.resets_rows:
            raise UsageError(
                f"The vector environment {self.env} resets its copies only by itself, so no "
                "condition, max_frames or max_eval_frames can end an episode. Have it end them, or "
                "give it AutoresetMode.DISABLED and the option reset_mask."
            )
        return self.env.reset(options={"reset_mask": rows.copy()})


class FirstRow(gymnasium.Env):
    """The first copy of a vector environment, for trials and videos. The others play at random."""

    sharing_is_safe = True

    def __init__(self, vector: Vector) -> None:
        self._vector, env = vector, vector.env
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self.hides_wrappers = vector.has_copies or any(
            type(x).step is not VectorWrapper.step for x in vector.layers[:-1]
        )
        self.steps_on_any_thread = bool(getattr(env.unwrapped, "steps_on_any_thread", False))
        self._actions = flat_space(copy.deepcopy(self.action_space))
        self._all_masks = vector.declared("action_masks")
        if self._all_masks:
            self.action_masks = lambda: self._all_masks()[0]
        for name in _GOAL_FUNCTIONS if vector.has_copies else _OF_THE_WHOLE:
            if (own := vector.declared(name)) is not None:
                setattr(self, name, own)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._actions.seed(seed)
        self._latest = observations, infos = self._vector.env.reset(seed=seed)
        return self._vector.split(observations)[0], row_of(infos, 0)

    def step(self, action: Any) -> tuple[Any, ...]:
        vector, space = self._vector, self.action_space
        actions = [action, *self._other_actions()]
        batch = concatenate(space, actions, create_empty_array(space, vector.rows))
        observations, rewards, terminated, truncated, infos = vector.env.step(batch)
        self._latest, is_over = (observations, infos), np.logical_or(terminated, truncated)
        if is_over[0] and vector.mode == AutoresetMode.SAME_STEP:
            observations, infos = final_parts(infos)
        first = copy.deepcopy(vector.split(observations)[0])
        if vector.mode == AutoresetMode.DISABLED and is_over.any() and not is_over[0]:
            self._latest = vector.reset_rows(is_over)[0], infos
        return first, rewards[0], terminated[0], truncated[0], row_of(infos, 0)

    def render(self) -> Any:
        frames = self._vector.env.render()
        return frames[0] if frames else None

    def close(self) -> None:
        self._vector.env.close()

    def _other_actions(self) -> list[Any]:
        (observations, infos), size = self._latest, sum(choice_counts(self._actions))
        masks = self._all_masks() if self._all_masks else infos.get(ACTION_MASK)
        masks = observations.get(ACTION_MASK, masks) if isinstance(observations, Mapping) else masks
        layout, drawn = layout_of(self._actions), []
        for row in range(1, self._vector.rows):
            mask = np.ravel(masks[row]) if isinstance(masks, np.ndarray | list | tuple) else ()
            is_usable = 0 < size == len(mask) and np.any(mask)
            action = random_action(self._actions, np.asarray(mask) if is_usable else None)
            drawn.append(layout.unflat(action) if layout else action)
        return drawn


def is_listed(observations: Any) -> bool:
    """Whether a batch is a list of its rows, as the final observations of a step are."""
    return isinstance(observations, list) or getattr(observations, "dtype", "") == "O"


def final_parts(infos: Mapping[str, Any]) -> tuple[Any, Any]:
    """Returns the last observations and infos of the episodes that a step has ended and reset."""
    if "final_obs" not in infos:
        raise UsageError(
            "The vector environment resets in the same step, so it has to give each ended "
            'episode\'s last observation as info["final_obs"].'
        )
    return infos["final_obs"], infos.get("final_info", infos)
