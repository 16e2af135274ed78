"""Messages about a config, and the bindings that an error's message speaks of."""

import re
from collections.abc import Iterable, Sequence

from tf_hrl.config.statements import Binding, did_you_mean


def no_such_configurable(name: str, known: Iterable[str], hint: str = "") -> str:
    own = "If it is your own, decorate it with @gin.configurable and import its module here."
    hint = hint or did_you_mean(name.rpartition(".")[2], known, own)
    return f"There is no configurable named {name}. {hint}"


def no_such_parameter(name: str, parameter: str, known: Sequence[str]) -> str:
    hint = did_you_mean(parameter, known, f"It has {', '.join(known) or 'none'}.")
    return f"{name} has no parameter named {parameter}. {hint}"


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
