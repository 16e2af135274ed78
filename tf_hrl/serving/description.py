"""The JSON asset in which an exported model describes its inputs, outputs and spaces."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_hrl.core.errors import UsageError

FILE_NAME = "policy.json"
FORMAT_VERSION = 1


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
    if format_version != FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {format_version!r}, and this tf_hrl reads version "
            f"{FORMAT_VERSION}. Upgrade tf_hrl."
        )
    if not {"inputs", "outputs", "observation_space", "action_space"} <= description.keys():
        raise damaged
    return description


def space_to_json(space: Any) -> dict[str, Any]:
    """A gymnasium space as plain data."""
    if isinstance(space, spaces.Dict):
        children = [space_to_json(child) for child in space.values()]
        return {"type": "Dict", "keys": list(space.keys()), "spaces": children}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(child) for child in space]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    return {
        "type": "Box",
        "shape": list(space.shape),
        "dtype": space.dtype.name,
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
