"""Finds the bindings that an error's message speaks of."""

import re
from collections.abc import Iterable

from tf_hrl.config.statements import Binding


def plain_message(error: Exception) -> str:
    """The message without what gin's wrapper around a user's class adds to it."""
    return str(error).partition("\n  In call to configurable")[0]


def names_binding(message: str, binding: Binding, among_many: bool = False) -> bool:
    """Whether a message speaks of a binding. Among many, a plain word such as `low` is too weak."""
    word = re.escape(binding.parameter)
    if among_many and "_" not in binding.parameter:
        return bool(
            re.search(rf"\b{re.escape(binding.setting)}\b|`{word}`|\b{word} [-\[\d]", message)
        )
    return bool(re.search(rf"\b{word}\b", message))


def located(bindings: Iterable[Binding]) -> str:
    return "".join(dict.fromkeys(f"\n  in {binding.location}" for binding in bindings))
