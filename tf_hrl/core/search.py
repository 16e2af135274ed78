"""Finds the variables that an object holds, and names each by its path of attributes."""

import collections
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

Path = tuple[str, ...]

# Objects of these packages hold settings, graphs or other owners' variables, unless marked.
_NOT_SEARCHED = {"tf_hrl", "tensorflow", "keras", "tf_keras", "tf_agents", "numpy", "gymnasium"}
_NOT_SEARCHED |= sys.stdlib_module_names


class Stateful:
    """Marks an object whose attributes `named_variables` searches."""


def named_variables(root: object) -> dict[str, tf.Variable]:
    """Every variable that `root` holds, by its path of attribute names.

    It looks into `Stateful` objects, containers, Keras objects, and the user's own objects such as
    dataclasses. Leading underscores are dropped, except where two names would then be the same.
    """
    found: dict[int, tuple[Path, tf.Variable]] = {}
    # The marked objects first, so that a helper which shares a variable does not rename it.
    for children in (_marked_children, _all_children):
        for path, variable in _search(root, (), children, {}):
            found.setdefault(id(variable), (path, variable))
    uses = collections.Counter(_plain(path) for path, _ in found.values())
    named: dict[str, tf.Variable] = {}
    for path, variable in found.values():
        name = _plain(path) if uses[_plain(path)] == 1 else "/".join(path)
        while name in named:  # such as the keys 1 and "1"
            name += "'"
        named[name] = variable
    return named


def _plain(path: Path) -> str:
    return "/".join(part.lstrip("_") for part in path)


def _search(
    node: Any, path: Path, children: Any, seen: dict[int, Any]
) -> Iterator[tuple[Path, tf.Variable]]:
    if isinstance(node, keras.Variable):
        node = node.value
    if isinstance(node, tf.Variable):
        yield path, node
    elif id(node) not in seen:
        seen[id(node)] = node  # kept alive, so that no other object takes its id
        for name, child in children(node):
            yield from _search(child, (*path, str(name)), children, seen)


def _marked_children(node: Any) -> list[tuple[Any, Any]]:
    if isinstance(node, keras.Layer | keras.Optimizer | tf.Module):
        return list(enumerate(node.variables))
    if isinstance(node, Stateful):
        return _attributes(node)
    if isinstance(node, Mapping):
        return list(node.items())
    if isinstance(node, list | tuple):
        return list(zip(getattr(node, "_fields", range(len(node))), node, strict=True))
    return []


def _all_children(node: Any) -> list[tuple[Any, Any]]:
    if isinstance(node, keras.Layer | tf.Module):  # neither lists the other's kind of variable
        return [(name, x) for name, x in vars(node).items() if not name.startswith("_self_")]
    if isinstance(node, keras.Metric):
        return list(enumerate(node.variables))
    if isinstance(node, keras.random.SeedGenerator | tf.random.Generator):
        return [("state", node.state)]
    if isinstance(node, collections.deque):
        return list(enumerate(node))
    return _marked_children(node) or (_attributes(node) if _is_users_own(node) else [])


def _is_users_own(node: Any) -> bool:
    packages = [kind.__module__.partition(".")[0] for kind in type(node).__mro__]
    if "tf_hrl" in packages or isinstance(node, type):
        return False
    # `make_dataclass` puts its classes in the module `types`.
    is_record = isinstance(node, types.SimpleNamespace) or hasattr(node, "__dataclass_fields__")
    return is_record or packages[0] not in _NOT_SEARCHED


def _attributes(node: Any) -> list[tuple[Any, Any]]:
    state: Any = object.__getstate__(node)  # a dict, or with slots a pair of them
    parts = state if isinstance(state, tuple) else [state]
    return [item for part in parts if part for item in part.items()]
