"""Holds a bound value against its parameter's annotation."""

import inspect
import os
import types
import typing
from collections import abc
from typing import Any

from tf_hrl.core.steps import EnvironmentSteps

_UNIONS = (typing.Union, types.UnionType)
_LISTS = (list, tuple, set, frozenset, abc.Sequence, abc.Collection, abc.Iterable)
_DICTS = (dict, abc.Mapping, abc.MutableMapping)
_WORDS: dict[Any, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    type(None): "None",
    abc.Callable: "a class or function (@Name)",
    type: "a class (@Name)",
}


class WrongTypeError(Exception):
    """The value does not fit."""


def conform(value: Any, annotation: Any) -> Any:
    """The value as the annotation wants it (1e6 as an int, a list as a tuple), or an error."""
    kind, inner = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in _UNIONS:
        return _conform_to_any(value, inner)
    if kind is typing.Literal:
        return _require(value in inner, value)
    if kind in _LISTS:
        return _conform_list(value, kind, inner)
    if kind in _DICTS:
        _require(isinstance(value, abc.Mapping), value)
        keys, items = inner or (Any, Any)
        return {conform(key, keys): conform(item, items) for key, item in value.items()}
    if kind is EnvironmentSteps and isinstance(value, int | float):
        return EnvironmentSteps(conform(value, int))
    if kind in (int, float):
        _require(isinstance(value, int | float) and not isinstance(value, bool), value)
        _require(kind is float or value % 1 == 0, value)
        return kind(value)
    if kind is type:  # A class with bindings arrives as a partial.
        return _require(inspect.isclass(getattr(value, "func", value)), value)
    if not _is_checkable(kind):
        return value
    if issubclass(kind, os.PathLike) and isinstance(value, str) and not inspect.isabstract(kind):
        return kind(value)
    return _require(isinstance(value, kind), value)


def describe(annotation: Any) -> str:
    """An annotation in the words of someone who writes gin files."""
    kind, inner = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in _UNIONS:
        return " or ".join(dict.fromkeys(map(describe, inner)))
    if kind is typing.Literal:
        return " or ".join(map(repr, inner))
    if kind in _LISTS:
        if kind is tuple and inner and inner[-1] is not Ellipsis:
            return f"a list of {len(inner)} ({', '.join(map(describe, inner))})"
        return f"a list (each {describe(inner[0])})" if inner else "a list"
    if kind in _DICTS:
        return "a dict"
    name = getattr(kind, "__name__", str(kind))
    return _WORDS.get(kind, f"{'an' if name[0] in 'AEIOU' else 'a'} {name}")


def _conform_to_any(value: Any, options: tuple[Any, ...]) -> Any:
    # The value's own type first, so that 3 stays an int where a float would do too.
    for option in sorted(options, key=lambda option: option is not type(value)):
        try:
            return conform(value, option)
        except WrongTypeError:
            continue
    raise WrongTypeError


def _conform_list(value: Any, kind: Any, inner: tuple[Any, ...]) -> Any:
    _require(isinstance(value, abc.Collection) and not isinstance(value, str | dict), value)
    if not isinstance(value, list | tuple):
        return value
    if kind is tuple and inner and inner[-1] is not Ellipsis:
        _require(len(value) == len(inner), value)
        return tuple(map(conform, value, inner))
    container = type(value) if inspect.isabstract(kind) else kind
    return container(conform(item, inner[0] if inner else Any) for item in value)


def _is_checkable(kind: Any) -> bool:
    """Protocols cannot be checked, and what wants an array or a tensor takes a list as well."""
    if kind is Any or not inspect.isclass(kind) or getattr(kind, "_is_protocol", False):
        return False
    return kind.__module__.partition(".")[0] not in ("numpy", "tensorflow")


def _require(fits: bool, value: Any) -> Any:
    if not fits:
        raise WrongTypeError
    return value
