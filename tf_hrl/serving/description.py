"""The JSON asset in which an exported model describes its inputs, outputs and spaces."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_hrl.core.errors import UsageError

FILE_NAME = "policy.json"
FORMAT_VERSION = 1

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_DESCRIBED = (spaces.Dict, spaces.Tuple, *_ARRAYS)


def read_description(version: Path) -> dict[str, Any]:
    """The description of the model in a version folder."""
    path = version / "assets" / FILE_NAME
    damaged = UsageError(
        f"{path} is missing or damaged, so {version} is not a whole export of tf_hrl. "
        "Export the policy again."
    )
    try:
        description = json.loads(path.read_bytes())
        format_version = description["format_version"]
    except (OSError, ValueError, LookupError, TypeError):
        raise damaged from None
    if format_version not in range(1, FORMAT_VERSION + 1):
        raise UsageError(
            f"{path} has format version {format_version!r}, and this tf_hrl reads up to "
            f"version {FORMAT_VERSION}. Upgrade tf_hrl."
        )
    if not {"inputs", "outputs", "observation_space", "action_space"} <= description.keys():
        raise damaged
    defaults: dict[str, Any] = {"action_mask": None, "left_out": [], "notes": [], "state_tag": None}
    defaults |= {"directive_names": {}, "controllers": [], "events": []}
    return defaults | {"has_state": _has_state(description), "environment": {}} | description


def _has_state(description: dict[str, Any]) -> bool:
    """For an export that does not say. A flat policy's state is three counters and its goal."""
    inputs = description["inputs"]
    goals = [x["shape"][1:] for x in inputs.values() if x.get("path", [])[:1] == ["desired_goal"]]
    return inputs["state"]["shape"][1] > 3 + sum(map(math.prod, goals))


def key_to_json(key: Any) -> Any:
    """A key of an observation. One that JSON has no type for, such as an enum, becomes its text."""
    return key if key is None or isinstance(key, str | int | float) else str(key)


def space_to_json(space: Any) -> dict[str, Any]:
    """A gymnasium space as plain data. What is no array is left out, or in a tuple is ()."""
    if isinstance(space, spaces.Dict):
        kept = {key_to_json(key): x for key, x in space.items() if isinstance(x, _DESCRIBED)}
        children = [space_to_json(child) for child in kept.values()]
        return {"type": "Dict", "keys": list(kept), "spaces": children}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(child) for child in space]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if not isinstance(space, spaces.Box):
        return space_to_json(spaces.Tuple([]))
    return {
        "type": "Box",
        "shape": list(space.shape),
        "dtype": space.low.dtype.name,
        "low": _bound_to_json(space.low),
        "high": _bound_to_json(space.high),
    }


def space_from_json(data: dict[str, Any]) -> spaces.Space:
    """The inverse of `space_to_json`."""
    children = [space_from_json(child) for child in data.get("spaces", ())]
    match data["type"]:
        case "Dict":
            return spaces.Dict(list(zip(data["keys"], children, strict=True)))
        case "Tuple":
            return spaces.Tuple(children)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
    shape, dtype = tuple(data["shape"]), data["dtype"]
    low, high = (np.full(shape, np.array(data[end], dtype)) for end in ("low", "high"))
    return spaces.Box(low, high, shape, dtype)


def _bound_to_json(bound: np.ndarray) -> Any:
    """One value if all entries are equal, as in an image. JSON has no infinity, so that is text."""
    entries = bound.astype(object)
    entries[np.isposinf(bound)] = "inf"
    entries[np.isneginf(bound)] = "-inf"
    return entries.flat[0] if np.unique(bound).size == 1 else entries.tolist()
