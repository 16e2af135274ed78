"""Named events of a task, and what the levels remember of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.envs.controllers import name_of

# What the levels are told beside the observation: a number for each event in each.
EVENTS, HAPPENED, RECENCY = EVENT_INPUTS = ("events", "events_happened", "events_recency")
_FADING = 0.7

Event = str | Callable[[Any], Any]
Events = Sequence[Event] | Mapping[str, Event]


def named_events(events: Events, setting: str) -> dict[str, Event]:
    """Returns each event by its name: a key of `info`, or a predicate."""
    listed = events.values() if isinstance(events, Mapping) else events
    if isinstance(events, str) or not all(isinstance(x, str) or callable(x) for x in listed):
        raise UsageError(
            f"{setting} must be a list of keys of info and of functions, or a dict that names "
            f"them, not {events!r:.100}."
        )
    if isinstance(events, Mapping):
        return dict(events)
    named = {x if isinstance(x, str) else name_of(x) or "": x for x in events}
    if "" in named or len(named) < len(events):
        raise UsageError(
            f"Each of {setting} needs a name of its own. Give a dict: {{'lifted': function}}."
        )
    return named


def read_flags(
    events: Mapping[str, Event], observation: Any, number_in_info: Callable[[str], float]
) -> list[bool]:
    """Returns which events hold. A key that the info lacks gives NaN, and does not hold."""
    flags = []
    for name, event in events.items():
        try:
            value = number_in_info(event) if isinstance(event, str) else event(observation)
            flags.append(bool(np.asarray(value, float).item() > 0))
        except UsageError:
            raise
        except Exception as error:
            message = f"The event {name!r} must give one bool, but asking it raised {error!r}."
            raise UserEnvironmentError(message) from error
    return flags


def remember(before: Sequence[Any], flags: Any) -> tuple[Any, Any, Any]:
    """Moves the `EVENT_INPUTS` on by a step. All are float32 [B, events], in NumPy or TensorFlow.

    An event happens when its flag comes on. Its recency is then 1, and fades with each later one,
    so that a manager can tell their order.
    """
    held, happened, recency = before
    is_new = flags * (1 - held)
    fading = _FADING ** (is_new @ np.ones([flags.shape[1], 1], np.float32))
    return flags, happened + flags * (1 - happened), is_new + (1 - is_new) * recency * fading
