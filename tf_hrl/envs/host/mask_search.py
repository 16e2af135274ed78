"""Looks for a gymnasium environment's action mask, and says why one that is there goes unused."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, entry_name, leaves
from tf_hrl.envs import masks
from tf_hrl.envs.host.inspection import declared_by, layers_of
from tf_hrl.envs.wrappers import GymWrapper

_NAME_OF_A_MASK = re.compile(r"action_?masks?|(legal|valid|avail\w*)_(actions|moves)", re.I)


class FoundMask(NamedTuple):
    """Where the mask that will be obeyed is, if anywhere, and what to tell the user."""

    source: str | None
    notes: list[str]


def find_mask(wrapper: GymWrapper, observation: Mapping[str, np.ndarray]) -> FoundMask:
    """Takes the first mask that fits. `wrapper` has just been reset, to this flat observation."""
    actions, notes = wrapper.action_space, []
    for source, mask in _masks_given(wrapper, observation):
        if not masks.choice_counts(actions):
            notes.append(
                f"The action mask in {source} is ignored, since the actions are a Box. Declare "
                "them as Discrete or MultiDiscrete."
            )
            continue
        try:
            masks.MaskLayout(wrapper.observation_space, actions, source).read(mask)
        except UsageError as error:
            notes.append(f"{error} Until then the mask is ignored.")
        else:
            return FoundMask(source, _notes_on_wrappers(wrapper, source))
    return FoundMask(None, notes or [_note_on_lookalike(x) for x in _lookalikes(wrapper)])


def _masks_given(wrapper: GymWrapper, observation: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    entries = leaves(wrapper.observation_space)
    if parts := [observation[x] for x, leaf in entries.items() if leaf.path[:1] == (ACTION_MASK,)]:
        yield masks.FROM_ENTRY, parts
    if callable(method := declared_by(wrapper, "action_masks")):
        yield masks.FROM_METHOD, method()
    if wrapper.info.get(ACTION_MASK) is not None:
        yield masks.FROM_INFO, wrapper.info[ACTION_MASK]


def _notes_on_wrappers(wrapper: GymWrapper, source: str) -> list[str]:
    """Which layer writes an info cannot be seen, so that is taken to be the innermost."""
    layers = layers_of(wrapper)
    if source == masks.FROM_METHOD:
        layers = layers[: [hasattr(x, "action_masks") for x in layers].index(True)]
    elif source == masks.FROM_ENTRY:
        layers = [x for x in layers if masks.has_mask_entry(x.observation_space)][:-1]
    return [
        f"{type(layer).__name__} changes actions after the mask in {source} has been applied. If "
        "it renumbers them, it has to change the mask too."
        for layer in layers
        if isinstance(layer, gymnasium.ActionWrapper)
    ]


def _lookalikes(wrapper: GymWrapper) -> Iterator[str]:
    for leaf in leaves(wrapper.observation_space).values():
        if leaf.path and _NAME_OF_A_MASK.fullmatch(str(leaf.path[-1])):
            yield f"the entry {entry_name(leaf.path)!r}"
    for key, value in wrapper.info.items():
        if value is not None and _NAME_OF_A_MASK.fullmatch(str(key)):
            yield f"info[{key!r}]"
    for name in ("action_mask", "action_masks"):
        if declared_by(wrapper, name) is not None:
            yield f"the attribute {name}"
    if masks.has_mask_entry(getattr(wrapper.internal_env.unwrapped, "observation_space", None)):
        yield "an entry action_mask that its wrappers take away"


def _note_on_lookalike(place: str) -> str:
    return (
        f"The environment has {place}, which is not read as an action mask. To have it obeyed, "
        "return a flag for each action from a method action_masks()."
    )
