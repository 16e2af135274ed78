"""Runs an exported policy from Python. TensorFlow is imported when the first one is loaded."""

from pathlib import Path
from typing import Any

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import Leaf, leaves, pick
from tf_hrl.serving.description import space_from_json
from tf_hrl.serving.tensors import check_inputs
from tf_hrl.serving.versions import find_version


class LoadedPolicy:
    """An exported hierarchy that keeps its goals and clocks between calls.

    Attributes:
        path: The version folder.
        description: The model's JSON asset.
        observation_space: The gymnasium space of one environment's observations.
        action_space: The gymnasium space of its actions.
        directives: `directive_1`, `directive_2`, ... as of the latest action.
    """

    def __init__(self, version: Path) -> None:
        from tf_hrl.serving.model import DEFAULT_SIGNATURE, Model

        model = Model(version)
        self.path = version
        self.description = model.description
        self.observation_space = space_from_json(model.description["observation_space"])
        self.action_space = space_from_json(model.description["action_space"])
        self.directives: dict[str, np.ndarray] = {}
        self._leaves = leaves(self.observation_space)
        self._step = model.signatures[DEFAULT_SIGNATURE]
        self._state_size = model.description["inputs"]["state"]["shape"][1]
        self._state: np.ndarray | None = None

    def reset(self) -> None:
        """Starts an episode in every row at the next `act`, whose batch may have any size."""
        self._state = None
        self.directives = {}

    def act(self, observation: Any, is_first: Any = False) -> Any:
        """The action for one observation, or the actions for a batch of them.

        Args:
            observation: As the environment gives it, with dicts and tuples. In a batch every
                array has one more axis in front, as in gymnasium's vector environments.
            is_first: Whether an episode starts here: one flag, or one for each row.
        """
        inputs = {name: _entry(observation, leaf) for name, leaf in self._leaves.items()}
        is_batch = self._is_batch(inputs)
        if not is_batch:
            inputs = {name: array[None] for name, array in inputs.items()}
        rows = len(next(iter(inputs.values())))
        inputs |= self._memory(rows, np.asarray(is_first, bool))

        outputs = self._step(check_inputs(self._step.inputs, inputs))
        self._state = outputs.pop("state")
        if not is_batch:
            outputs = {name: array[0] for name, array in outputs.items()}
        action = outputs.pop("action")
        self.directives = outputs
        return action

    def _is_batch(self, inputs: dict[str, np.ndarray]) -> bool:
        name, leaf = next(iter(self._leaves.items()))
        shape = inputs[name].shape
        if leaf.shape not in (shape, shape[1:]):
            raise UsageError(
                f"{name!r} must have the shape {list(leaf.shape)}, with one more axis in front "
                f"for a batch, not {list(shape)}."
            )
        return shape != leaf.shape

    def _memory(self, rows: int, is_first: np.ndarray) -> dict[str, np.ndarray]:
        """The inputs `is_first` and `state`."""
        if is_first.shape not in ((), (rows,)):
            raise UsageError(
                f"is_first must be one flag or {rows}, one for each row, not an array of shape "
                f"{list(is_first.shape)}."
            )
        if self._state is None or is_first.all():
            state = np.zeros((rows, self._state_size), np.float32)
            return {"is_first": np.ones(rows, bool), "state": state}
        if len(self._state) != rows:
            raise UsageError(
                f"The policy is following {len(self._state)} rows, and this observation has "
                f"{rows}. Call reset() before changing the size of the batch."
            )
        return {"is_first": np.full(rows, is_first), "state": self._state}


def load_policy(path: str | Path) -> LoadedPolicy:
    """Loads a version folder, or the latest version of a policy folder or a run folder."""
    return LoadedPolicy(find_version(path))


def _entry(observation: Any, leaf: Leaf) -> np.ndarray:
    where = "observation" + "".join(f"[{key!r}]" for key in leaf.path)
    try:
        return np.asarray(pick(observation, leaf.path))
    except (LookupError, TypeError, ValueError):
        raise UsageError(
            f"The policy needs an array at {where}. Pass the observation as the environment gives "
            "it; in a batch, stack each entry."
        ) from None
