"""Runs an exported policy from Python. TensorFlow is imported when the first one is loaded."""

import copy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_hrl.core.actions import flat_space, layout_of
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import ACTION_MASK, pad_sequences, raw_rows
from tf_hrl.envs.events import Events
from tf_hrl.envs.masks import joined_mask
from tf_hrl.serving.description import key_to_json, space_from_json
from tf_hrl.serving.python_parts import PythonParts
from tf_hrl.serving.tensors import check_inputs, input_specs
from tf_hrl.serving.versions import find_version

Arrays = dict[str, np.ndarray]


class LoadedPolicy:
    """An exported hierarchy that keeps its goals and clocks between calls.

    Attributes:
        path: The version folder.
        description: The model's JSON asset.
        observation_space: The gymnasium space of one environment's observations.
        action_space: The gymnasium space of its actions.
        mask_name: The input that holds the action mask, or None. If it is "action_mask", `act`
            needs that argument.
        origins: What the model subtracts from its float64 inputs, by their names.
        directives: `directive_1`, `directive_2`, ... as of the latest action.
        choices: The names of those that are from a list, such as skills.
    """

    path: Path

    def __init__(
        self,
        description: dict[str, Any],
        step: Callable[[Arrays], Arrays],
        skills: Sequence[Any] = (),
        events: Events = (),
    ) -> None:
        self.description, self._step, self._specs = description, step, input_specs(description)
        self.observation_space = space_from_json(description["observation_space"])
        self.action_space = space_from_json(description["action_space"])
        self.directives: Arrays = {}
        self.mask_name: str | None = (description["action_mask"] or {}).get("input")
        inputs = description["inputs"]
        self._paths = {name: x["path"] for name, x in inputs.items() if "path" in x}
        origins = description["environment"].get("origins") or {}
        self.origins = {name: np.array(origins[name]) for name in origins.keys() & inputs}
        self._state_size = inputs["state"]["shape"][1]
        self._state: np.ndarray | None = None
        self._is_told_of_starts, self._actions = False, flat_space(self.action_space)
        self.python = PythonParts(description, self._actions, skills, events)

    @property
    def choices(self) -> dict[str, Any]:
        lists = self.description["directive_names"].items()
        return {
            x: np.array(names)[self.directives[x]].tolist() for x, names in lists if self.directives
        }

    def __deepcopy__(self, memo: dict[int, Any]) -> "LoadedPolicy":
        """Shares the model and not the state, so that a policy can be another's controller."""
        own = copy.copy(self)
        own.python = self.python.fresh()
        return own

    def reset(self) -> None:
        """Starts an episode in every row at the next `act`, whose batch may have any size."""
        self._state, self._is_told_of_starts = None, True
        self.directives = {}

    def act(
        self, observation: Any, is_first: Any = None, action_mask: Any = None, info: Any = None
    ) -> Any:
        """The action for one observation, or the actions for a batch of them.

        Args:
            observation: As the environment gives it, with dicts and tuples. In a batch every
                array has one more axis in front, as in gymnasium's vector environments.
            is_first: Whether an episode starts here: one flag, or one for each row. A policy with
                goals or memory needs to be told of every start, by this or by `reset`.
            action_mask: What the environment's `action_masks()` or `info["action_mask"]` gives,
                if the policy was trained with that. One in the observation is found there.
            info: What came with the observation, if the policy has events that are flags in it. For
                a batch, a list of those, or one with an array for each key.
        """
        if is_first is None and self.description["has_state"] and not self._is_told_of_starts:
            raise UsageError(
                "This policy keeps goals or memory from step to step, so it must be told where "
                "episodes start. Pass is_first=True on each episode's first step, or call reset() "
                "before it."
            )
        observation = pad_sequences(self.observation_space, observation)
        inputs = {name: _entry(observation, path) for name, path in self._paths.items()}
        is_batch = self._is_batch(inputs)
        if not is_batch:
            inputs = {name: array[None] for name, array in inputs.items()}
        rows = len(next(iter(inputs.values())))
        inputs |= self._memory(rows, np.asarray(is_first, bool))
        inputs |= self._mask(
            observation, action_mask, rows, self._state is None or np.all(is_first)
        )

        inputs = check_inputs({name: self._specs[name] for name in inputs}, inputs)
        seen = raw_rows(self.observation_space, inputs, {}) if self.python.is_needed else []
        infos = info if is_batch or info is None else [info]
        outputs = self._step(inputs | self.python.inputs(seen, inputs["is_first"], infos))
        self._state, self._is_told_of_starts = outputs["state"], True

        layout, row = layout_of(self._actions), slice(None) if is_batch else 0
        action = layout.flat(layout.nest(outputs), (rows,)) if layout else outputs["action"]
        action = self.python.act(seen, outputs, action, inputs.get(self.mask_name or ""))[row]
        self.directives = {n: x[row] for n, x in outputs.items() if n.startswith("directive_")}
        return layout.unflat(action) if layout else action

    def _is_batch(self, inputs: Arrays) -> bool:
        name = next(iter(inputs))
        shape, of_row = inputs[name].shape, self._specs[name].shape[1:]
        if of_row not in (shape, shape[1:]):
            raise UsageError(
                f"{name!r} must have the shape {list(of_row)}, with one more axis in front "
                f"for a batch, not {list(shape)}."
            )
        return shape != of_row

    def _mask(self, observation: Any, mask: Any, rows: int, is_start: Any) -> Arrays:
        """The input `action_mask`, if the model has it."""
        if self.mask_name != ACTION_MASK:
            if mask is not None and self.mask_name is None:
                raise UsageError("The policy was trained without masks. Leave action_mask out.")
            return {}
        if mask is None and isinstance(observation, Mapping):
            mask = observation.get(ACTION_MASK)
        size = self._specs[ACTION_MASK].shape[1]
        if mask is None and is_start:  # Some environments give none before their first step.
            mask = np.ones((rows, size or 0), bool)
        if mask is None:
            raise UsageError(
                "The policy was trained with action masks. Pass action_mask, as the environment's "
                'action_masks() or info["action_mask"] gives it.'
            )
        flags = _flags(joined_mask(self._actions, mask), rows)
        if flags is None or flags.shape[1] != size:
            raise UsageError(
                f"action_mask must be {size} flags for each of {rows} rows, not {mask!r:.100}."
            )
        return {ACTION_MASK: flags}

    def _memory(self, rows: int, is_first: np.ndarray) -> Arrays:
        """The inputs `is_first` and `state`."""
        if is_first.shape not in ((), (rows,)):
            raise UsageError(
                f"is_first must be one flag or {rows}, one for each row, not an array of shape "
                f"{list(is_first.shape)}."
            )
        if self._state is None or is_first.all() or not self.description["has_state"]:
            state = np.zeros((rows, self._state_size), np.float32)
            return {"is_first": np.ones(rows, bool), "state": state}
        if len(self._state) != rows:
            raise UsageError(
                f"The policy is following {len(self._state)} rows, and this observation has "
                f"{rows}. Call reset(), or pass is_first=True, to change the size of the batch."
            )
        return {"is_first": np.full(rows, is_first), "state": self._state}


def load_policy(path: str | Path, skills: Sequence[Any] = (), events: Events = ()) -> LoadedPolicy:
    """Loads an export.

    Args:
        path: A version folder, or a policy folder or a run folder for its latest version.
        skills: The list that training had, if it holds controllers, which no export does.
        events: Those that training had, if any is a predicate.
    """
    from tf_hrl.serving.model import DEFAULT_SIGNATURE, Model

    model = Model(version := find_version(path))
    policy = LoadedPolicy(model.description, model.signatures[DEFAULT_SIGNATURE], skills, events)
    policy.path = version
    return policy


def _entry(observation: Any, path: Sequence[Any]) -> np.ndarray:
    try:
        for key in path:
            if isinstance(observation, Mapping) and key not in observation:
                observation = {key_to_json(each): x for each, x in observation.items()}
            observation = observation[key]
        return np.asarray(observation)
    except (LookupError, TypeError, ValueError):
        where = "observation" + "".join(f"[{key!r}]" for key in path)
        raise UsageError(
            f"The policy needs an array at {where}. Pass the observation as the environment gives "
            "it; in a batch, stack each entry."
        ) from None


def _flags(mask: Any, rows: int) -> np.ndarray | None:
    """A row of flags for each row. A tuple, or for one row a list, may have a part per element."""
    in_parts = isinstance(mask, tuple) or (isinstance(mask, list) and rows == 1)
    try:
        parts = [np.asarray(part).reshape(rows, -1) for part in (mask if in_parts else [mask])]
        joined = np.concatenate(parts, axis=1)
    except ValueError:
        return None
    return joined != 0 if joined.dtype.kind in "biuf" else None
