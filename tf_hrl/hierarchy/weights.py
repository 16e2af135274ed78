"""Loads the weights of a trained level into a new one, if they mean the same there."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.agents.agent import rehearse
from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import SavedArrays
from tf_hrl.core.spaces import is_image, useful_bounds
from tf_hrl.core.tensors import compiled
from tf_hrl.core.variables import load_variables
from tf_hrl.filters.observation import ObservationRescale
from tf_hrl.hierarchy.directives import origins_of
from tf_hrl.hierarchy.learner import Level

_logger = logging.getLogger(__name__)

OPTIONAL_PARTS = ("goals/", "relabellers/", "learners/", "samples")
_TRAINED_ON = "trained_on/"
_OTHER_UNITS = 10.0  # A range that differs by this factor is no longer just a larger maze.


def spaces_as_variables(level: Level) -> dict[str, tf.Variable]:
    """Returns what gives a level's inputs and outputs their meaning, to be saved beside weights."""
    spaces, env = level.agent.spaces, level.real_environment
    if spaces.is_discrete:
        last = (spaces.action.nvec if spaces.is_multi_discrete else spaces.action.n) - 1
        ends = np.array([0 * last, last])
    else:
        ends = np.array([spaces.action.low, spaces.action.high])
    facts = {
        "actions": level.output(tf.constant(ends, spaces.action_spec.dtype)).numpy(),
        "goals": level.in_action_space.signature(),
    }
    for name in filter(env.leaves.__contains__, level.input.feature_entries):
        if not is_image((leaf := env.leaves[name]).space):
            origin = origins_of({name: leaf}, env)
            facts[name] = np.array([*map(np.ravel, useful_bounds(leaf.space)), origin])
    # Not float32, which data-parallel processes would average.
    return {
        name: tf.Variable(np.float64(x), trainable=False) for name, x in facts.items() if x.size
    }


def load_weights_into(level: Level, weights: Mapping[str, Any], frozen: bool) -> None:
    """Gives a level the weights of a trained one.

    A loaded level may be given other relabellers or learners, so those take what values there are.
    The observation keys that its agent does not see may have other shapes.
    """
    saved = SavedArrays.of(weights)
    optional = (*OPTIONAL_PARTS, _TRAINED_ON)
    make_lazy_variables(level, [name for name in saved if not name.startswith(optional)])
    variables = level.variables()
    saved = saved.upgraded(variables)
    unmatched = {x for x in variables.keys() ^ saved.keys() if x.startswith(OPTIONAL_PARTS)}
    unseen = (_TRAINED_ON, *(f"input/late/{name}/" for name in level.input.hidden))
    unmatched |= {x for x in variables.keys() | saved.keys() if x.startswith(unseen)}
    try:
        load_variables(
            {name: x for name, x in variables.items() if name not in unmatched},
            saved.renamed({name: name for name in saved if name not in unmatched}),
        )
    except UsageError as error:
        raise UsageError(
            f"The loaded level does not fit here. {error} It needs the observations, goals and "
            "actions that it was trained with."
        ) from None
    if change := _changed_space(level, saved):
        if frozen:
            raise UsageError(
                f"The loaded level does not fit here: {change}. Restore that (gymnasium's "
                "RescaleAction and RescaleObservation can), or set load_level.frozen = False so "
                "that the level adapts."
            )
        _logger.warning(f"{level.name}: The loaded level has to adapt, since {change}.")


def _changed_space(level: Level, saved: SavedArrays) -> str | None:
    """Says what differs from the spaces on which a level was trained, if its run recorded them."""
    old, new = (
        {
            n.removeprefix(_TRAINED_ON): np.asarray(x)
            for n, x in each.items()
            if n.startswith(_TRAINED_ON)
        }
        for each in (saved, level.variables())
    )
    env = level.real_environment
    for name in filter(env.leaves.__contains__, level.input.feature_entries):
        # A run that recorded nothing is older than origins.
        then = old[name][2] if name in old else 0.0
        if np.any(origins_of({name: env.leaves[name]}, env) != then):
            return (
                f"its {name} is measured from another origin. EnvironmentParameters.origins must "
                f"give it {np.asarray(then).tolist()}, as in training"
            )
    if not (old and new):
        return None
    if old.keys() != new.keys():
        return f"it was trained with {', '.join(old)}, and now has {', '.join(new)}"
    for name, then in old.items():
        now = new[name]
        if then.shape == now.shape and np.allclose(then, now, rtol=1e-6, atol=0):
            continue
        if name == "goals":
            return "its directives have other bounds, elements or periods than in training"
        filters = [*level.input.early.get(name, ()), *level.input.late.get(name, ())]
        reads_bounds = name == "actions" or any(isinstance(x, ObservationRescale) for x in filters)
        if reads_bounds or then.shape != now.shape or _has_other_units(then, now):
            was, has = (" to ".join(map(_short, x[:2] + x[2:].sum(0))) for x in (then, now))
            return f"the range of its {name} was {was}, and now is {has}"
    return None


def _has_other_units(then: np.ndarray, now: np.ndarray) -> bool:
    """Whether an observation's low, high and origin, [3, n], differ by more than a maze's size."""
    known = np.isfinite([then, now]).all(axis=(0, 1)) & (then[1] > then[0]) & (now[1] > now[0])
    (low, high, _), (new_low, new_high, _) = then[:, known], now[:, known]
    is_scaled = np.abs(np.log((new_high - new_low) / (high - low))) >= np.log(_OTHER_UNITS)
    return bool((is_scaled | (new_low >= high) | (new_high <= low)).any())


def _short(x: np.ndarray) -> str:
    return np.array2string(np.ravel(x), precision=4, threshold=8, separator=", ")


def make_lazy_variables(level: Level, saved: Collection[str]) -> None:
    """Traces the level if `saved` names variables that it lacks. No value changes.

    Keras layers and optimisers that nobody built make their variables on their first call.
    """
    if level.agent is None or set(saved) <= level.variables().keys():
        return

    def use_everything() -> None:
        rehearse(level.agent)
        level.input.reward(tf.zeros([1]), tf.zeros([1]))

    compiled(use_everything, xla=False).get_concrete_function()
