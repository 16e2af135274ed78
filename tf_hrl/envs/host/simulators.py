"""All that training asks of gymnasium environments, and its answer for those in this process."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import (
    ACTION_MASK,
    Leaf,
    bounds,
    entry_name,
    leaves,
    left_out,
    pad_sequences,
    pick,
    readable_space,
    unreadable,
)
from tf_hrl.envs import masks
from tf_hrl.envs.host import inspection
from tf_hrl.envs.host.goal_functions import GoalFunctions, Scores
from tf_hrl.envs.host.inspection import declared_by
from tf_hrl.envs.host.own_state import OwnState
from tf_hrl.envs.info import SUCCESS_UNKNOWN, logged_number, success_in
from tf_hrl.envs.wrappers import GymWrapper, isolate, step_limit, wrappers_around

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
    wrappers: set[type]  # the classes of gymnasium's and ours that its wrappers derive from
    is_known_code: bool
    has_own_state: bool
    stacked_frames: int
    clipped_actions: spaces.Space | None


class Reading(NamedTuple):
    """How every copy is to be read and seeded. Most are settings of `EnvironmentParameters`."""

    version: int = 3
    log_info: Sequence[str] = ()
    seed_once: bool = False
    ignored_keys: Sequence[str] = ()
    max_sequence_length: int = 32
    ignore_action_mask: bool = False
    origins: Mapping[str, np.ndarray] | None = None  # With None, arrays keep their precision.
    mask_source: str | None = None

    def space_of(self, space: spaces.Space) -> spaces.Space:
        """Gives the space of the observations as they are read, before they are centred."""
        if self.version < 3:
            return space
        return readable_space(space, self.max_sequence_length, self.ignored_keys)


class Simulators(Protocol):
    """Copies of one environment, wherever they run. `rows` are always in ascending order."""

    description: Description
    rows: int

    def reset_rows(self, rows: np.ndarray, seeds: np.ndarray) -> list[Arrays]:
        """Resets `rows`, and gives each one's observation as a batch of one."""

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[Arrays, list[Result]]:
        """Steps `rows`, and gives their observations by input name and each one's result."""

    def new_episode(self, row: int) -> Arrays | None:
        """Tells one copy that an episode begins, and gives the new observation if there is one."""

    def set_states(self, rows: np.ndarray, states: np.ndarray) -> None:
        """Gives `rows` their own states back, each as `OwnState.read` gave it."""

    def declared(self, name: str, default: Any = None) -> Any:
        """Gives an attribute that the first copy may have."""

    def on_first(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `function(group, *arguments)` for the `WrapperGroup` with the first copy."""

    def on_all(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Calls it for each `WrapperGroup`, and gives the answers in the order of the rows."""

    def close(self) -> None:
        """Frees the copies."""


class BatchStepper(Protocol):
    """A faster way to step, which an environment class may offer through `batch_stepper`."""

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[Arrays, Any, Any, Any]:
        """The observations by input name, rewards, terminations and successes of `rows`."""


class WrapperGroup(Simulators):
    """Copies of one environment in this process, each in its wrapper. `read_as` comes first.

    Attributes:
        space: That of the observations as they are read, before they are centred.
        left_out: The paths of the entries that cannot be read, and so have to be constant.
        timings: For each step of a trial, its seconds and those that it spent on a core.
    """

    def __init__(self, members: Sequence[GymWrapper]) -> None:
        self.members, self.rows, first = members, len(members), members[0]
        self.states = [OwnState(member) for member in members]
        kinds = {kind for x in wrappers_around(first.internal_env) for kind in type(x).__mro__}
        self.description = Description(
            first.observation_space,
            first.action_space,
            first.max_frames,
            step_limit(first),
            inspection.python_hooks(first),
            {kind for kind in kinds if inspection.package_of(kind) in ("gymnasium", "tf_hrl")},
            inspection.is_known_code(first),
            bool(self.states[0].layers),
            inspection.stacked_frames(first),
            inspection.clipped_actions(first),
        )
        for member in () if self.description.is_known_code else members:
            isolate(member)
        self._is_index = isinstance(first.action_space, spaces.Discrete)
        self._action_dtype = first.action_space.dtype
        self.timings: list[tuple[float, float]] = []
        self._seeded: set[int] = set()
        self._constants: dict[Any, Any] = {}
        self._fast: BatchStepper | None = None
        make_stepper = getattr(first.internal_env.unwrapped, "batch_stepper", None)
        if make_stepper and not inspection.overridden_methods(first) and _is_bare(first):
            self._fast = make_stepper([member.internal_env.unwrapped for member in members])

    @property
    def steps_together(self) -> bool:
        """Whether the environment's own `batch_stepper` steps the copies."""
        return self._fast is not None

    def read_as(self, reading: Reading) -> None:
        """Sets how the copies are read."""
        declared, actions = self.description[:2]
        self.reading, self.space = reading, reading.space_of(declared)
        self.leaves, self._origins = leaves(self.space), reading.origins or {}
        self.left_out = list(unreadable(self.space)) if reading.version > 2 else []
        self._pads = left_out(self.space) != left_out(declared)
        self._ranges = {n: bounds(x.space) for n, x in self.leaves.items() if x.dtype == "int64"}
        self._forms = {name: (leaf.shape, leaf.dtype) for name, leaf in self.leaves.items()}
        for name, leaf in self.leaves.items() if reading.origins is None else ():
            if leaf.dtype == "float32" and leaf.space.dtype.itemsize >= 4:
                self._forms[name] = leaf.shape, leaf.space.dtype
        source = reading.mask_source
        self.mask = None if source is None else masks.MaskLayout(self.space, actions, source)
        if self.mask and self.mask.name == ACTION_MASK:
            self._forms = {ACTION_MASK: ((self.mask.size,), "bool"), **self._forms}
        is_settled = reading.origins is not None and reading.version > 2
        may_have_mask = bool(masks.choice_counts(actions)) and not reading.ignore_action_mask
        self._expects_no_mask = is_settled and may_have_mask and source is None
        if ACTION_MASK in self._forms or reading.log_info or self._origins or self._pads:
            self.keep_infos()

    def reset(self, row: int, seed: int | None) -> Arrays:
        """Resets one copy, and gives its observation as a batch of one."""
        if self.reading.seed_once and seed is not None:
            seed = None if row in self._seeded else seed
            self._seeded.add(row)
        self.states[row].at_reset = self.states[row].read()
        return self.read(self.members[row].reset(seed=seed), row)

    def choose_task(self, number: int) -> None:
        """Has every copy play that one of its numbered tasks, from its next reset."""
        for member in self.members:
            declared_by(member, "choose_task", None)(number)

    def forget_seeds(self) -> None:
        """Has `seed_once` seed each copy once more."""
        self._seeded.clear()

    def reset_rows(self, rows: np.ndarray, seeds: np.ndarray) -> list[Arrays]:
        return list(map(self.reset, rows.tolist(), seeds.tolist()))

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[Arrays, list[Result]]:
        if self._fast is None:
            return self.step_each(rows, actions)
        batch, reward, terminated, success = self._fast.step(rows, actions)
        batch = {name: np.array(batch[name], leaf.dtype) for name, leaf in self.leaves.items()}
        columns = reward, terminated, np.zeros(len(rows), bool), success
        return batch, list(zip(*(np.asarray(x).tolist() for x in columns), strict=True))

    def step_each(self, rows: np.ndarray, actions: np.ndarray) -> tuple[Arrays, list[Result]]:
        """Steps `rows` one by one, through all their wrappers."""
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
            if self.reading.log_info:
                result += tuple(logged_number(member.info, key) for key in self.reading.log_info)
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
        return None if observation is None else self.read(observation, row)

    def declared(self, name: str, default: Any = None) -> Any:
        return declared_by(self.members[0], name, default)

    def on_first(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self, *arguments)

    def on_all(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [function(self, *arguments)]

    def infos(self) -> list[Mapping[str, Any]]:
        """Gives each copy's latest info."""
        return [member.info for member in self.members]

    def get_states(self) -> list[tuple[str, str]]:
        """Gives each copy's own state: before its latest reset, and now."""
        return [(state.at_reset, state.read()) for state in self.states]

    def set_states(self, rows: np.ndarray, states: np.ndarray) -> None:
        for row, state in zip(rows, states, strict=True):
            self.states[row].write(state)

    @cached_property
    def goal_functions(self) -> GoalFunctions:
        """Those of the first copy."""
        return GoalFunctions(self.members[0], self.space, self._origins)

    def score(
        self, achieved: np.ndarray, desired: np.ndarray, infos: Sequence[Any] | None
    ) -> Scores:
        """Gives what the goal functions give for flat goals."""
        return self.goal_functions.score(achieved, desired, infos)

    def keep_only(self, rows: int) -> None:
        """Closes all but the first copies."""
        for member in self.members[rows:]:
            member.close()
        self.members, self.states, self.rows = self.members[:rows], self.states[:rows], rows

    def keep_infos(self) -> None:
        """Gives up the faster way to step, which has no infos and reads arrays as they come."""
        self._fast = None

    def read(self, observation: Any, row: int = 0) -> Arrays:
        """Gives a copy's latest observation as a flat batch of one."""
        self._write(batch := self._empty(1), 0, self.members[row], observation, is_last=False)
        return self._checked(batch)

    def close(self) -> None:
        for member in self.members:
            member.close()

    def _empty(self, rows: int) -> Arrays:
        return {name: np.empty((rows, *shape), kind) for name, (shape, kind) in self._forms.items()}

    def _write(
        self, batch: Arrays, index: int, member: GymWrapper, observation: Any, is_last: Any
    ) -> None:
        """Copies an observation at once, since the next step of any copy may overwrite it."""
        if self._pads:
            observation = pad_sequences(self.space, observation)
        for name, leaf in self.leaves.items():
            origin = self._origins.get(name)
            try:
                kind = batch[name].dtype if origin is None else np.float64
                array = np.asarray(pick(observation, leaf.path), kind)
            except (LookupError, TypeError, ValueError):
                raise _mismatch(name, leaf, f"is missing from {observation!r:.200}") from None
            if array.shape != leaf.shape:
                raise _mismatch(name, leaf, f"has the shape {array.shape}")
            batch[name][index] = array if origin is None else array - origin
        for path in self.left_out:
            self._check_constant(path, pick(observation, path))
        if ACTION_MASK in batch:
            batch[ACTION_MASK][index] = read_mask(self.mask, member, observation, is_last)
        elif self._expects_no_mask and member.info.get(ACTION_MASK) is not None:
            raise UsageError(
                f"The environment gave {masks.FROM_INFO} at step {member.clock:,} of an episode, "
                f"but not when it was tried. Give it after every step. {masks.HOW_TO_IGNORE}"
            )

    def _check_constant(self, path: Any, value: Any) -> None:
        if path not in self._constants:
            self._constants[path] = copy.deepcopy(value)
        elif not data_equivalence(first := self._constants[path], value, exact=True):
            key = entry_name(path)
            raise UsageError(
                f"The observation's {key!r} changes, from {first!r:.60} to {value!r:.60}, but a "
                f"{left_out(self.space)[key]} cannot be read. Have a wrapper turn it into an "
                f"array, or train without it: EnvironmentParameters.ignored_keys = [{key!r}]."
            )

    def _checked(self, batch: Arrays) -> Arrays:
        for name, (low, high) in self._ranges.items():
            if (outside := (batch[name] < low) | (batch[name] > high)).any():
                raise _mismatch(name, self.leaves[name], f"has the value {batch[name][outside][0]}")
        return batch


def read_mask(layout: Any, member: GymWrapper, observation: Any, is_last: bool) -> Any:
    """Reads a copy's mask. One that is missing after a reset or at the end allows everything."""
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
    if mask is None and member.clock and not is_last:
        raise UsageError(
            f"The action mask in {layout.source} is missing at step {member.clock:,} of an "
            "episode. An environment that gives a mask has to, after every step."
        )
    return True if mask is None else layout.read(mask)


def _is_bare(wrapper: GymWrapper) -> bool:
    env = wrapper.internal_env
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
