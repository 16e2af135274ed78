"""The controllers and events that run beside simulators, and what they tell the levels."""

import logging
from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_hrl.core.spaces import raw_rows
from tf_hrl.envs.controllers import CAN_START, IS_DONE, RunningControllers
from tf_hrl.envs.events import EVENT_INPUTS, named_events, read_flags, remember
from tf_hrl.envs.host.simulators import Arrays
from tf_hrl.envs.parameters import EnvironmentParameters

_LOG = logging.getLogger(__name__)


class Companions:
    """Keeps the inputs that levels get beside the observation.

    Attributes:
        inputs: Those of the observation to act on next, by name.
        info_keys: The keys of a step's info that `after_step` needs.
    """

    def __init__(
        self,
        parameters: EnvironmentParameters,
        rows: int,
        space: spaces.Space,
        origins: Mapping[str, np.ndarray],
        actions: spaces.Space,
    ) -> None:
        self._space, self._origins, self._rows = space, origins, rows
        self.events = named_events(parameters.events, "EnvironmentParameters.events")
        self.info_keys = [x for x in self.events.values() if isinstance(x, str)]
        self.inputs: Arrays = {}
        self._controllers = None
        if skills := parameters.controllers:
            self._controllers = RunningControllers(skills, actions)
            self.inputs[CAN_START] = np.zeros([rows, len(skills)], bool)
            self.inputs[IS_DONE] = np.zeros(rows, bool)
        for name in EVENT_INPUTS if self.events else ():
            self.inputs[name] = np.zeros([rows, len(self.events)], np.float32)
        self.runs_users_code = bool(skills) or len(self.info_keys) < len(self.events)

    def begin(self, observation: Arrays, rows: np.ndarray) -> None:
        """Starts an episode in the rows where `rows` is true. No event counts at its start."""
        if not (self.inputs and rows.any()):
            return
        self.inputs = {name: x.copy() for name, x in self.inputs.items()}
        for x in self.inputs.values():
            x[rows] = 0
        if self._controllers:
            seen = self._raw(observation)
            for row in np.flatnonzero(rows).tolist():
                self.inputs[CAN_START][row] = self._controllers.can_start(row, seen[row])

    def act(
        self,
        observation: Arrays,
        action: np.ndarray,
        orders: np.ndarray,
        masks: Any,
        rows: np.ndarray,
    ) -> None:
        """Writes the controllers' actions into `action`, where `rows` is true."""
        assert self._controllers
        for row, seen in compress(enumerate(self._raw(observation)), rows):
            mask = None if masks is None else masks[row]
            if (own := self._controllers.act(row, seen, orders[row], mask)) is not None:
                action[row] = own

    def after_step(self, reached: Arrays, numbers: np.ndarray) -> Arrays:
        """Returns the inputs where a step has led. `numbers` are its `info_keys`, in columns."""
        seen = self._raw(reached) if self.runs_users_code else [None] * self._rows
        self.inputs = inputs = dict(self.inputs)
        if running := self._controllers:
            inputs[CAN_START] = np.array([running.can_start(*each) for each in enumerate(seen)])
            inputs[IS_DONE] = np.array([running.is_done(*each) for each in enumerate(seen)])
        if self.events:
            flags: Any = numbers > 0
            if len(self.info_keys) < len(self.events):
                infos = (dict(zip(self.info_keys, x, strict=True)) for x in numbers.tolist())
                flags = [
                    read_flags(self.events, x, info.__getitem__)
                    for x, info in zip(seen, infos, strict=True)
                ]
            after = remember([inputs[x] for x in EVENT_INPUTS], np.array(flags, np.float32))
            inputs.update(zip(EVENT_INPUTS, after, strict=True))
        return inputs

    def get_record(self) -> Arrays:
        """All that `restore` needs."""
        return {f"beside/{name}": x.copy() for name, x in self.inputs.items()}

    def restore(self, record: Mapping[str, np.ndarray], is_new: bool) -> None:
        """The inverse of `get_record`. `is_new` says that the controllers have not yet run."""
        self.inputs = {name: record[f"beside/{name}"].copy() for name in self.inputs}
        if is_new and self._controllers and self._controllers.may_keep_state:
            _LOG.warning(
                "The controllers are new copies, so any state that they kept starts again."
            )

    def _raw(self, observation: Arrays) -> list[Any]:
        return raw_rows(self._space, observation, self._origins)
