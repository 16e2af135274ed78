"""Switches off gymnasium's normalising wrappers, whose work the filters do instead.

Each copy would keep statistics of its own, so training, evaluation and the export would see
different inputs, and returns would be on a moving scale.
"""

import copy
import math

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import split
from tf_hrl.envs.wrappers import wrappers_around

_HUGE = 1e6


class SwitchedOff(gymnasium.Wrapper):
    """What a wrapper becomes when it is switched off. It passes everything on."""


class RawObservations(SwitchedOff):
    """What `NormalizeObservation` becomes."""


def without_normalizers(env: gymnasium.Env) -> gymnasium.Env:
    """Switches off `NormalizeObservation`, `NormalizeReward` and any clip after them, in place.

    Training does the same, so this gives the observations that an exported policy takes.
    """
    unnormalize_rewards(env)
    layers = list(wrappers_around(env))[::-1]
    for index, layer in enumerate(layers):
        if isinstance(layer, NormalizeObservation):
            _switch_off_clips(layer, layers[index + 1 :])
            _switch_off(layer, RawObservations)
    return env


def unnormalize_rewards(env: gymnasium.Env) -> None:
    """Switches off `NormalizeReward`, and the wrappers around it that rely on its scale."""
    is_outside = False
    for layer in list(wrappers_around(env))[::-1]:
        if isinstance(layer, NormalizeReward):
            is_outside = True
            _switch_off(layer)
        elif is_outside and isinstance(layer, gymnasium.RewardWrapper):
            low, zero, one, high = (float(layer.reward(x)) for x in (-_HUGE, 0.0, 1.0, _HUGE))
            if not np.allclose([zero - low, high - zero], _HUGE * (one - zero), rtol=1e-3):
                _switch_off(layer)


def _switch_off_clips(normalizer: NormalizeObservation, outer: list[gymnasium.Wrapper]) -> None:
    """Has the normaliser give huge values, to see which of the `outer` wrappers hold them back."""
    before = normalizer.obs_rms, normalizer.update_running_mean
    huge = copy.copy(normalizer.obs_rms)
    huge.mean, huge.var = huge.mean * 0 - _HUGE, huge.var * 0 + 1
    normalizer.obs_rms, normalizer.update_running_mean = huge, False
    try:
        for layer in outer:
            if type(layer).reset is gymnasium.Wrapper.reset:  # It passes observations on.
                continue
            arrays = split(layer.observation_space, layer.reset(seed=0)[0]).values()
            if max(np.abs(np.float64(x)).max(initial=0) for x in arrays) > _HUGE / 1000:
                continue
            if not _keeps_small_values(layer):
                raise UsageError(
                    f"{type(layer).__name__} relies on the scale that NormalizeObservation gives, "
                    "but that wrapper's statistics cannot be saved or exported. Put "
                    "NormalizeObservation outside it, or remove it: the filter "
                    "ObservationNormalization does the same work."
                )
            _switch_off(layer)
    finally:
        normalizer.obs_rms, normalizer.update_running_mean = before


def _keeps_small_values(layer: gymnasium.Wrapper) -> bool:
    shape = layer.env.observation_space.shape
    if not isinstance(layer, gymnasium.ObservationWrapper) or shape is None:
        return False
    small = np.linspace(-0.5, 0.5, math.prod(shape), dtype=np.float32).reshape(shape)
    return np.array_equal(layer.observation(small.copy()), small)


def _switch_off(layer: gymnasium.Wrapper, kind: type[SwitchedOff] = SwitchedOff) -> None:
    # In place, so that whoever holds the stack sees the observations that the policy takes.
    layer.__class__, layer._observation_space = kind, None
