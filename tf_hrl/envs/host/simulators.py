"""All that training asks of gymnasium environments, and its answer for those in this process."""

import copy
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, Leaf, bounds, is_integer_box, leaves, pick
from tf_hrl.envs import masks
from tf_hrl.envs.host.goal_contract import GoalContract, check_contract
from tf_hrl.envs.host.goal_functions import TERMINATED, GoalFunctions, Scores
from tf_hrl.envs.host.inspection import (
    clipped_actions,
    declared_by,
    is_free_of_threads,
    overridden_methods,
    python_hooks,
    shared_simulators,
    stacked_frames,
    wrappers_with_statistics,
)
from tf_hrl.envs.host.mask_search import FoundMask, find_mask
from tf_hrl.envs.info import (
    SUCCESS_UNKNOWN,
    InfoEntry,
    entries_of,
    loggable_keys,
    logged_number,
    success_in,
)
from tf_hrl.envs.wrappers import GymWrapper, step_limit

Arrays = dict[str, np.ndarray]
Result = tuple[Any, ...]  # reward, terminated, truncated, success, and then each logged number

_SCALARS = (float, int, np.number, np.bool_)


class Description(NamedTuple):
    """What the first copy shows without being run."""

    observation_space: spaces.Space
    action_space: spaces.Space
    max_frames: int | None
    step_limit: int | None
    python_hooks: list[str]
    normalizers: tuple[list[str], list[str]]  # the wrappers of observations, and of rewards
    shared_simulators: list[str]
    is_free_of_threads: bool
    stacked_frames: int
    clipped_actions: spaces.Space | None


class Reading(NamedTuple):
    """How every copy is to be read and seeded."""

    mask_source: str | None = None
    log_info: Sequence[str] = ()
    seed_once: bool = False


class Simulators(Protocol):
    """Copies of one environment, wherever they run. `rows` are always in ascending order.

    What is asked of no row in particular, the first copy answers. The three methods that try it
    out reset it, and so come before the first episode.
    """

    description: Description
    rows: int

    def read_as(self, reading: Reading) -> None:
        """Sets how the copies are read."""

    def reset_rows(self, rows: np.ndarray, seeds: np.ndarray) -> list[Arrays]:
        """Resets `rows`, and gives each one's observation as a batch of one."""

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[Arrays, list[Result]]:
        """The observations of `rows` by input name, and each one's result."""

    def new_episode(self, row: int) -> Arrays | None:
        """Tells one copy that an episode begins, and gives the new observation if there is one."""

    def declared(self, name: str, default: Any = None) -> Any:
        """An attribute that the environment may have."""

    def find_mask(self) -> FoundMask:
        """Tries out where the environment gives an action mask, if anywhere."""

    def find_loggable_keys(self) -> list[str]:
        """Tries out which numbers a step's info has."""

    def check_goals(self) -> GoalContract:
        """Tries out the goal functions, and fits `score` to them."""

    def can_terminate(self) -> bool:
        """Whether `score` gives terminations."""

    def score(self, achieved: np.ndarray, desired: np.ndarray, infos: Sequence[Any]) -> Scores:
        """What the goal functions give for flat goals."""

    def keep_infos(self) -> None:
        """Announces that `info_entries` will be called."""

    def info_entries(self, largest: float) -> list[list[InfoEntry]]:
        """The numbers in each copy's latest info, but for arrays of more than `largest`."""

    def close(self) -> None:
        """Frees the copies."""


class BatchStepper(Protocol):
    """A faster way to step, which an environment class may offer through `batch_stepper`."""

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[Arrays, Any, Any, Any]:
        """The observations by input name, rewards, terminations and successes of `rows`."""


class WrapperGroup(Simulators):
    """Copies of one environment in this process, each in its wrapper."""

    def __init__(self, members: Sequence[GymWrapper]) -> None:
        self.members, self.rows, first = members, len(members), members[0]
        self.description = Description(
            first.observation_space,
            first.action_space,
            first.max_frames,
            step_limit(first),
            python_hooks(first),
            wrappers_with_statistics(first),
            shared_simulators(members),
            is_free_of_threads(first),
            stacked_frames(first),
            clipped_actions(first),
        )
        self._leaves = leaves(first.observation_space)
        self._is_index = isinstance(first.action_space, spaces.Discrete)
        self._action_dtype = first.action_space.dtype
        self._ranges = {n: bounds(x.space) for n, x in self._leaves.items() if x.dtype == "int64"}
        self._forms = {name: (leaf.shape, leaf.dtype) for name, leaf in self._leaves.items()}
        self._mask: masks.MaskLayout | None = None
        self._has_own_mask = self._expects_no_mask = self._seeds_once = False
        self._log_info: Sequence[str] = ()
        self._seeded: set[int] = set()
        self._fast: BatchStepper | None = None
        make_stepper = getattr(first.internal_env.unwrapped, "batch_stepper", None)
        if make_stepper and not overridden_methods(first) and _is_bare(first.internal_env):
            self._fast = make_stepper([member.internal_env.unwrapped for member in members])

    def read_as(self, reading: Reading) -> None:
        source, self._log_info, self._seeds_once = reading
        self._expects_no_mask = self._expects_no_mask and source is None
        if source is not None:
            self._mask = masks.MaskLayout(*self.description[:2], source)
            if self._mask.name == ACTION_MASK:
                self._has_own_mask = True
                self._forms = {ACTION_MASK: ((self._mask.size,), "bool"), **self._forms}
        if self._has_own_mask or self._log_info:
            self.keep_infos()

    def reset(self, row: int, seed: int | None) -> Arrays:
        """Resets one copy, and gives its observation as a batch of one."""
        member = self.members[row]
        if self._expects_no_mask and member.info.get(ACTION_MASK) is not None:
            self._expects_no_mask = False
            warnings.warn(
                f"The environment's step gives {masks.FROM_INFO}, but its reset does not, so the "
                "mask is ignored. Return it from reset too.",
                RuntimeWarning,
                stacklevel=1,
            )
        if self._seeds_once and seed is not None:
            seed = None if row in self._seeded else seed
            self._seeded.add(row)
        return self._alone(member, member.reset(seed=seed))

    def reset_rows(self, rows: np.ndarray, seeds: np.ndarray) -> list[Arrays]:
        return list(map(self.reset, rows.tolist(), seeds.tolist()))

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[Arrays, list[Result]]:
        if self._fast is not None:
            batch, reward, terminated, success = self._fast.step(rows, actions)
            batch = {name: np.array(batch[name], leaf.dtype) for name, leaf in self._leaves.items()}
            columns = reward, terminated, np.zeros(len(rows), bool), success
            return batch, list(zip(*(np.asarray(x).tolist() for x in columns), strict=True))
        each = actions.tolist() if self._is_index else actions.astype(self._action_dtype)
        batch, results = self._empty(len(rows)), []
        for index, (row, action) in enumerate(zip(rows.tolist(), each, strict=True)):
            member = self.members[row]
            observation, reward, done, reset = member.step(action)
            self._write(batch, index, member, observation, is_last=reset or done)
            success = success_in(member.info)
            if not isinstance(reward, _SCALARS):
                reward = _as_reward(reward)
            if not isinstance(success, _SCALARS):
                success = _as_number(success, otherwise=SUCCESS_UNKNOWN)
            result: Result = reward, bool(done), reset and not done, success
            if self._log_info:
                result += tuple(logged_number(member.info, key) for key in self._log_info)
            results.append(result)
        return self._checked(batch), results

    def new_episode(self, row: int) -> Arrays | None:
        member = self.members[row]
        if hasattr(member, "new_episode"):
            observation = member.new_episode()
        elif member.internal_env.has_wrapper_attr("new_episode"):
            observation = member.internal_env.get_wrapper_attr("new_episode")()
            observation = None if observation is None else member.preprocess_obs(observation)
        else:
            return None
        return None if observation is None else self._alone(member, observation)

    def declared(self, name: str, default: Any = None) -> Any:
        return declared_by(self.members[0], name, default)

    def find_mask(self) -> FoundMask:
        actions, member = self.description.action_space, self.members[0]
        has_choices = bool(masks.choice_counts(actions))
        if not (has_choices or is_integer_box(actions)):
            return FoundMask(None, [])
        found = find_mask(member, self._trial_reset())
        self._expects_no_mask = has_choices and member.info.get(ACTION_MASK) is None
        return found

    def find_loggable_keys(self) -> list[str]:
        self._trial_step()
        return loggable_keys(self.members[0].info)

    def check_goals(self) -> GoalContract:
        return check_contract(self.members[0], self._goals, self._trial_step)

    def can_terminate(self) -> bool:
        names, _ = self._goals.layout.names
        goal = np.zeros((1, sum(int(np.prod(self._leaves[name].shape)) for name in names)))
        self._goals.drop_unimplemented(goal, goal, {})
        return TERMINATED in self._goals.functions

    def score(self, achieved: np.ndarray, desired: np.ndarray, infos: Sequence[Any]) -> Scores:
        return self._goals.score(achieved, desired, infos)

    def keep_infos(self) -> None:
        self._fast = None  # It gives none.

    def info_entries(self, largest: float) -> list[list[InfoEntry]]:
        return [list(entries_of(member.info, largest)) for member in self.members]

    def close(self) -> None:
        for member in self.members:
            member.close()

    @cached_property
    def _goals(self) -> GoalFunctions:
        return GoalFunctions(self.members[0])

    def _trial_reset(self) -> Arrays:
        return self.reset(0, None if self._seeds_once else 0)

    def _trial_step(self) -> tuple[Arrays, float]:
        """One step of the first copy through all its wrappers, with an action that is allowed."""
        observation, actions = self._trial_reset(), copy.deepcopy(self.description.action_space)
        actions.seed(0)
        mask = None
        if self._mask is not None and self._mask.is_empty(mask := observation[self._mask.name])[0]:
            raise self._mask.empty_error("at step 0 of an episode")
        action = masks.random_action(actions, mask)
        fast, self._fast = self._fast, None
        observation, [(reward, *_)] = self.step(np.zeros(1, int), np.asarray(action)[None])
        self._fast = fast
        return observation, float(reward)

    def _empty(self, rows: int) -> Arrays:
        return {name: np.empty((rows, *shape), kind) for name, (shape, kind) in self._forms.items()}

    def _alone(self, member: GymWrapper, observation: Any) -> Arrays:
        self._write(batch := self._empty(1), 0, member, observation, is_last=False)
        return self._checked(batch)

    def _write(
        self, batch: Arrays, index: int, member: GymWrapper, observation: Any, is_last: Any
    ) -> None:
        """Copies an observation at once, since the next step of any copy may overwrite it."""
        for name, leaf in self._leaves.items():
            try:
                array = np.asarray(pick(observation, leaf.path), leaf.dtype)
            except (LookupError, TypeError, ValueError):
                raise _mismatch(name, leaf, f"is missing from {observation!r:.200}") from None
            if array.shape != leaf.shape:
                raise _mismatch(name, leaf, f"has the shape {array.shape}")
            batch[name][index] = array
        if self._has_own_mask:
            batch[ACTION_MASK][index] = read_mask(self._mask, member, observation, is_last)

    def _checked(self, batch: Arrays) -> Arrays:
        for name, (low, high) in self._ranges.items():
            if (outside := (batch[name] < low) | (batch[name] > high)).any():
                raise _mismatch(
                    name, self._leaves[name], f"has the value {batch[name][outside][0]}"
                )
        return batch


def read_mask(layout: Any, member: GymWrapper, observation: Any, is_last: bool) -> Any:
    """An episode's last observation is not acted on, so it need not have a mask."""
    if layout.source == masks.FROM_ENTRY:
        mask = observation["action_mask"]
    elif layout.source == masks.FROM_INFO:
        mask = member.info.get("action_mask")
    else:
        try:
            mask = declared_by(member, "action_masks", lambda: None)()
        except Exception:
            if not is_last:
                raise
            mask = None
    if mask is None and not is_last:
        raise UsageError(
            f"The action mask in {layout.source} is missing at step {member.clock:,} of an "
            "episode. An environment that gives a mask has to, after every reset and step."
        )
    return True if mask is None else layout.read(mask)


def _is_bare(env: gymnasium.Env) -> bool:
    while isinstance(env, OrderEnforcing | PassiveEnvChecker):
        env = env.env
    return env is env.unwrapped


def _as_number(value: Any, otherwise: float | None = None) -> float | None:
    with suppress(TypeError, ValueError):
        return otherwise if value is None else np.asarray(value, np.float64).item()
    return otherwise


def _as_reward(value: Any) -> float:
    if (reward := _as_number(value)) is None:
        raise UsageError(
            f"The environment's step gave the reward {value!r:.100}, which is not one number. If "
            "it has several objectives, weigh them with a wrapper such as TransformReward."
        )
    return reward


def _mismatch(name: str, leaf: Leaf, problem: str) -> UsageError:
    return UsageError(
        f"The environment's observation does not match its space: {name} {problem}, but "
        f"observation_space says {leaf.space}. Correct one of the two."
    )
