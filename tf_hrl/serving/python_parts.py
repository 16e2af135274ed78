"""The parts of a hierarchy that no export holds: its controllers, and its events' predicates."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.envs.controllers import CAN_START, IS_DONE, Controller, RunningControllers
from tf_hrl.envs.events import EVENTS, Events, named_events, read_flags
from tf_hrl.envs.info import logged_number, row_of
from tf_hrl.serving.description import space_to_json


class PythonParts:
    """Gives an export the inputs that come from those parts, and carries out its orders.

    An export loads without them. What is missing is refused once it is needed.
    """

    def __init__(
        self, description: Mapping[str, Any], actions: Any, skills: Sequence[Any], events: Events
    ) -> None:
        wanted, given = description["controllers"], named_events(events, "events")
        self._controllers, self._actions = _matched(wanted, skills), actions
        self._events: dict[str, Any] = {
            name: key or given.get(name) for name, key in description["events"]
        }
        self._missing = [
            f"{what} {names}"
            for what, names in (
                ("skills=, the controllers", [] if skills else [x["name"] for x in wanted if x]),
                ("events=, the predicates", [n for n, x in self._events.items() if x is None]),
            )
            if names
        ]
        self._running = RunningControllers(self._controllers, actions)
        self.is_needed = bool(wanted or self._events)

    def fresh(self) -> Self:
        """Returns a copy whose controllers have not run."""
        own = copy.copy(self)
        own._running = RunningControllers(self._controllers, self._actions)
        return own

    def environment_settings(self) -> dict[str, Any]:
        """Returns the `EnvironmentParameters` under which a batch runs these parts itself."""
        self._refuse_if_missing()
        return {"controllers": self._controllers, "events": self._events}

    def inputs(self, seen: list[Any], is_first: np.ndarray, infos: Any) -> dict[str, np.ndarray]:
        """Returns the export's further inputs, given each row's raw observation."""
        self._refuse_if_missing()
        inputs, rows = dict[str, Any](), list(enumerate(seen))
        if self._controllers:
            inputs[CAN_START] = [self._running.can_start(*each) for each in rows]
            inputs[IS_DONE] = [not is_first[i] and self._running.is_done(i, x) for i, x in rows]
        if self._events:
            inputs[EVENTS] = [
                [False] * len(self._events)
                if is_first[row]
                else read_flags(self._events, x, partial(_number, infos, row))
                for row, x in rows
            ]
        return {name: np.array(x, bool) for name, x in inputs.items()}

    def act(self, seen: list[Any], outputs: Mapping[str, Any], action: Any, masks: Any) -> Any:
        """Returns the export's `action`, with the controllers' own in the rows that they run."""
        if not self._controllers:
            return action
        orders = np.column_stack([outputs[x] for x in ("skill", "is_new_turn", "arguments")])
        action = action.copy()
        for row, observation in enumerate(seen):
            mask = None if masks is None else masks[row]
            if (own := self._running.act(row, observation, orders[row], mask)) is not None:
                action[row] = own
        return action

    def _refuse_if_missing(self) -> None:
        if self._missing:
            raise UsageError(
                "The export holds no Python. Give load_policy what training had as "
                f"{', and as '.join(self._missing)}. A command finds them if the run's config "
                "names their module."
            )


def _matched(wanted: Sequence[Any], skills: Sequence[Any]) -> list[Controller | None]:
    """Returns the given controllers, each at the index that the export has for it."""
    if not skills:
        return []
    given = [x for x in skills if isinstance(x, Controller)]
    found = [(x.name, None if x.arguments is None else space_to_json(x.arguments)) for x in given]
    if found != (trained := [(x["name"], x["arguments"]) for x in wanted if x]):
        names = [[name for name, _ in each] for each in (trained, found)]
        raise UsageError(
            f"The policy was trained with the controllers {names[0]}, and skills has {names[1]}. "
            "Give the same ones, in the same order and with the same arguments."
        )
    each = iter(given)
    return [x and next(each) for x in wanted]


def _number(infos: Any, row: int, key: str) -> float:
    if infos is None:
        raise UsageError(
            f"The policy has the event {key!r}. Pass each step's info to act as info=."
        )
    return logged_number(row_of(infos, row) if isinstance(infos, Mapping) else infos[row], key)
