"""Tries a goal environment's functions on one real step, before training relies on them."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.core.spaces import leaves, pick
from tf_hrl.envs.goals import GOAL_KEYS
from tf_hrl.envs.host.goal_functions import REWARD, TERMINATED, GoalFunctions
from tf_hrl.envs.host.inspection import BOOKKEEPING_WRAPPERS, layers_of, wrappers_with_statistics
from tf_hrl.envs.info import InfoEntry, InfoTable, entries_of
from tf_hrl.envs.wrappers import GymWrapper

_SMALL_ARRAY = 64  # A larger one in an info is stored only if the functions are seen to need it.
# Whether each trial's achieved and desired goal is the step's achieved one. There are more trials
# than most goals have numbers, so that a function which mistakes the axes shows it.
_TRIALS = np.array([[1, 0], [1, 1], [0, 1], [0, 0]] * 2 + [[1, 1], [1, 0], [1, 0]], bool)
_UNDERSTOOD_WRAPPERS = (
    *BOOKKEEPING_WRAPPERS,
    *(gymnasium.ObservationWrapper, gymnasium.ActionWrapper, gymnasium.RewardWrapper, GymWrapper),
)


class GoalContract(NamedTuple):
    """What the trial showed."""

    info: list[InfoEntry] | None  # of the step, or None if the functions do not read it
    largest_array: float  # of those in an info that they may need
    can_terminate: bool
    has_side_effects: bool
    notes: list[str]


def check_contract(
    wrapper: GymWrapper, functions: GoalFunctions, take_step: Callable[[], tuple[Any, float]]
) -> GoalContract:
    """Fits `functions` to the environment, or says why they cannot score its goals.

    `take_step` steps `wrapper`, and gives the flat observation as a batch of one and the reward.
    """
    if REWARD not in functions.functions:
        raise UsageError(
            "Relabelling goals needs the environment's compute_reward(achieved_goal, desired_goal, "
            "info). Add that method, or remove the relabeller."
        )
    layers = layers_of(wrapper)
    depths = {x: [hasattr(layer, x) for layer in layers].index(True) for x in functions.functions}
    with _watching(layers, set(depths.values()) - {0}) as seen:
        observation, reward = take_step()
    achieved, desired = goals = [
        np.concatenate([observation[name].reshape(1, -1) for name in names], 1, dtype=np.float32)
        for names in functions.layout.names
    ]
    changed = {
        name: _changed_goals(layers[depth], seen.get(depth), wrapper, observation)
        for name, depth in depths.items()
    }
    around = layers[: depths[REWARD]]
    if "achieved_goal" in changed[REWARD]:
        raise _changed_by_wrappers("achieved_goal", around)
    if set(wrappers_with_statistics(wrapper)[1]) & {type(x).__name__ for x in around}:
        raise _changed_by_wrappers("the scale of rewards", around)
    if "achieved_goal" in changed.get(TERMINATED, ()):
        del functions.functions[TERMINATED]  # It would misread them, so real endings stand.
    functions.reward_wrappers = [x for x in around[::-1] if isinstance(x, gymnasium.RewardWrapper)]
    functions.drop_unimplemented(achieved, desired, wrapper.info)

    trials = [np.where(is_achieved[:, None], *goals) for is_achieved in _TRIALS.T]
    has_side_effects = _isolate_side_effects(functions, trials, wrapper.info)
    info, largest = _needed_info(functions, trials, wrapper.info)
    computed, notes = functions.score(achieved, desired, [wrapper.info])[0].item(), []
    if not math.isclose(computed, reward, rel_tol=1e-3, abs_tol=1e-5):
        if changed[REWARD]:
            raise _changed_by_wrappers("desired_goal", around)
        if unknown := [type(x).__name__ for x in around if not isinstance(x, _UNDERSTOOD_WRAPPERS)]:
            notes.append(
                f"A step paid {reward:.4g} where compute_reward gives {computed:.4g}. Relabelling "
                f"keeps the difference, as a cost that no goal changes. If {' or '.join(unknown)} "
                "scales or sums the goal's reward instead, give it a compute_reward of its own."
            )
    return GoalContract(info, largest, TERMINATED in functions.functions, has_side_effects, notes)


@contextmanager
def _watching(layers: list[Any], depths: set[int]) -> Iterator[dict[int, Any]]:
    """Keeps the observation that the layer at each depth gives, before others can change it."""
    seen: dict[int, Any] = {}

    def watch(depth: int, step: Callable[..., Any]) -> Callable[..., Any]:
        def watched_step(action: Any) -> Any:
            result = step(action)
            seen[depth] = copy.deepcopy(result[0])
            return result

        return watched_step

    watched = {depth: layers[depth] for depth in depths if "step" not in vars(layers[depth])}
    for depth, layer in watched.items():
        layer.step = watch(depth, layer.step)
    try:
        yield seen
    finally:
        for layer in watched.values():
            del layer.step


def _changed_goals(layer: Any, own: Any, wrapper: GymWrapper, observation: Any) -> list[str]:
    """The goals that reach training other than as `layer` gave them in its `own` observation."""
    if not (isinstance(own, Mapping) and set(GOAL_KEYS) <= set(own)):
        return []
    inner, outer = (
        {leaf.path: name for name, leaf in leaves(x.observation_space).items()}
        for x in (layer, wrapper)
    )

    def is_same(path: Any) -> bool:
        if path not in inner or path not in outer:
            return False
        given, arrived = np.ravel(pick(own, path)), observation[outer[path]].ravel()
        return given.shape == arrived.shape and np.allclose(given, arrived, rtol=1e-3, atol=1e-6)

    return [key for key in GOAL_KEYS if not all(is_same(x) for x in inner | outer if x[0] == key)]


def _changed_by_wrappers(what: str, around: list[Any]) -> UsageError:
    names = [type(x).__name__ for x in around[1:] if not isinstance(x, BOOKKEEPING_WRAPPERS)]
    return UsageError(
        f"{' or '.join(names) or type(around[0]).__name__} changes {what}, but compute_reward "
        "lies beneath it, so relabelled rewards would be wrong. Give the wrapper a compute_reward "
        "of its own, or do its work with a filter, such as ObservationNormalization or "
        "RewardRescale."
    )


def _isolate_side_effects(functions: GoalFunctions, trials: list[np.ndarray], info: Any) -> bool:
    """Makes functions that change the environment run on a copy of its attributes."""
    frozen, (achieved, desired) = functions.freeze(), trials
    try:
        # The whole batch comes first, since it decides how they are called.
        with frozen.in_place():
            functions.score(achieved, desired, [info] * len(achieved))
        changes = any(
            frozen.are_changed_by(partial(functions.score, first[None], second[None], [info]))
            for first, second in zip(achieved[:4], desired[:4], strict=True)
        )
    except Exception as error:
        raise UserEnvironmentError(
            f"{_names(functions)} raised {error!r} when called as relabelling calls it: with "
            "(achieved_goal, desired_goal, info), where info is that of a real step and the goals "
            "may be others. It has to give one number for each pair of goals."
        ) from error
    functions.frozen = frozen if changes else None
    return changes


def _needed_info(
    functions: GoalFunctions, trials: list[np.ndarray], info: Any
) -> tuple[list[InfoEntry] | None, float]:
    """The entries of `info` to store, and the size of the largest array to look for."""
    if not functions.may_read_info():
        return None, 0
    (achieved, desired), rows = trials, len(_TRIALS)
    wanted, _ = functions.score(achieved, desired, [info] * rows)
    usable, failure = [], None
    for largest in (_SMALL_ARRAY, math.inf):
        table = InfoTable(entries := list(entries_of(info, largest)))
        try:
            rewards, _ = functions.score(
                achieved, desired, table.decode(table.example[None]) * rows
            )
        except Exception as error:
            failure = error
            continue
        if np.allclose(rewards, wanted, rtol=1e-3, atol=1e-5):
            return entries, largest
        usable.append((entries, largest))
    if usable:  # What they miss is in the difference from the real reward, which is stored too.
        return usable[0]
    raise UsageError(
        f"{_names(functions)} raised {failure!r} when given only the numbers, flags and arrays in "
        "a step's info, which are all that replay keeps of it. Put what it needs there as a number."
    )


def _names(functions: GoalFunctions) -> str:
    return "The environment's " + " or ".join(functions.functions)
