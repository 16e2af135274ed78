"""The layout of an action mask: a flag for each choice of each element, as in sb3-contrib."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_hrl.core.actions import MixedActions, flat_space, layout_of
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, leaves

# Where an environment gives its mask, in the words of messages.
FROM_ENTRY = "the entry action_mask"
FROM_METHOD = "action_masks()"
FROM_INFO = 'info["action_mask"]'
HOW_TO_IGNORE = "To train without the mask, set EnvironmentParameters.ignore_action_mask = True."


def choice_counts(actions: spaces.Space) -> list[int]:
    """The number of choices of each element of an action. A Box has none that a mask could bar."""
    if isinstance(actions := flat_space(actions), MixedActions):
        return list(actions.choices)
    if isinstance(actions, spaces.Discrete):
        return [int(actions.n)]
    if isinstance(actions, spaces.MultiDiscrete):
        return actions.nvec.ravel().tolist()
    return [2] * int(np.prod(actions.shape)) if isinstance(actions, spaces.MultiBinary) else []


def random_action(actions: Any, mask: np.ndarray | None) -> Any:
    """A uniform draw, by the space's own generator, among the actions that a flat mask allows."""
    if mask is None:
        return actions.sample()
    choices = [actions.np_random.choice(allowed) for allowed in _allowed(actions, mask)]
    if isinstance(actions, MixedActions):
        return np.array([*choices, *actions.sample()[len(choices) :]], np.float32)
    return np.reshape(choices, actions.shape) + getattr(actions, "start", 0)


def nearest_allowed(actions: Any, action: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Moves each choice of one action that a flat mask bars to the nearest allowed value."""
    first = np.ravel(getattr(actions, "start", 0))
    moved = action.ravel() - first
    for index, allowed in enumerate(_allowed(actions, mask)):
        moved[index] = allowed[np.abs(allowed - moved[index]).argmin()]
    return np.reshape(moved + first, action.shape).astype(action.dtype)


def joined_mask(actions: Any, mask: Any) -> Any:
    """Returns a mask that is nested as the actions are as a tuple, and any other as it is."""
    is_nested = isinstance(mask, Mapping) or (isinstance(mask, tuple) and not np.isscalar(mask[0]))
    if (layout := layout_of(actions)) and is_nested:
        with suppress(LookupError, TypeError):  # Its size is then refused.
            return tuple(layout.masks(mask))
    return mask


def _allowed(actions: Any, mask: np.ndarray) -> list[np.ndarray]:
    elements = np.split(np.ravel(mask), np.cumsum(choice_counts(actions))[:-1])
    return list(map(np.flatnonzero, elements))


def has_mask_entry(observations: Any) -> bool:
    """Whether the observation has an entry that holds a mask."""
    return isinstance(observations, spaces.Dict) and ACTION_MASK in observations.spaces


class MaskLayout:
    """Reads the masks that an environment gives at `source`.

    Attributes:
        name: The mask's key in a flat observation. An entry that is one array is its own mask.
    """

    def __init__(self, observations: spaces.Space, actions: Any, source: str) -> None:
        self.source, self._actions, self.counts = source, actions, choice_counts(actions)
        self.size = sum(self.counts)
        self._starts = np.cumsum([0, *self.counts[:-1]])
        self._first_choices = np.ravel(getattr(actions, "start", 0))
        self.name = ACTION_MASK
        for name, leaf in leaves(observations).items():
            if source == FROM_ENTRY and leaf.path == ("action_mask",):
                self.name = name
                self.check_size(int(np.prod(leaf.shape)))

    def read(self, mask: Any) -> np.ndarray:
        """One mask as `size` flags. It may be a tuple with a mask for each element."""
        flags = _joined(joined_mask(self._actions, mask))
        if flags.dtype.kind not in "biuf" or (flags < 0).any():
            raise UsageError(
                f"The action mask in {self.source} is {mask!r:.100}. It must be {self.size} flags, "
                "true or 1 for each allowed action and false or 0 for each other."
            )
        self.check_size(flags.size)
        return flags != 0

    def check_size(self, size: int) -> None:
        """Refuses a mask of any other size."""
        if size != self.size:
            raise UsageError(
                f"The action mask in {self.source} has {size} flags, but {self._actions} needs "
                f"{self.size}: one for each choice of each element, and so two for a switch. If a "
                "wrapper changes the actions or stacks masks, it has to give a mask that fits."
            )

    def is_empty(self, masks: np.ndarray) -> np.ndarray:
        """For each row, whether some element of the action has no choice left."""
        flags = masks.reshape(len(masks), -1) != 0
        return np.logical_not(np.logical_or.reduceat(flags, self._starts, axis=1).all(axis=1))

    def allows(self, mask: np.ndarray, action: np.ndarray) -> bool:
        """Whether one row's mask allows an action."""
        choices = action.ravel()[: len(self.counts)].astype(int) - self._first_choices
        return bool(mask.ravel()[self._starts + choices].all())

    def empty_error(self, where: str) -> UsageError:
        """The refusal of an empty mask on an observation that has to be acted on."""
        return UsageError(
            f"The action mask in {self.source} is empty {where}: it allows no action, and the "
            "episode goes on. End the episode there, or always allow an action, such as a pass."
        )


def _joined(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return np.concatenate([_joined(part) for part in mask])
    return np.ravel(mask)
