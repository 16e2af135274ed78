"""One call that a config asks for, and the check of its arguments."""

import contextlib
import dataclasses
from typing import Any

from tf_hrl.config.registry import Configurable, Registry
from tf_hrl.config.statements import Binding, Location, Reference, to_gin
from tf_hrl.config.type_checks import WrongTypeError, conform, describe
from tf_hrl.core.errors import UsageError


@dataclasses.dataclass(eq=False)
class Call:
    """A configurable in a scope, with its arguments, in which references are Calls too."""

    configurable: Configurable
    scope: str
    called: bool
    location: Location
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)
    bindings: dict[str, Binding] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return repr(Reference(self.scope, self.configurable.name, self.called))


def holds_calls(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.items())
    return (
        any(map(holds_calls, value)) if isinstance(value, list | tuple) else isinstance(value, Call)
    )


def checked_argument(call: Call, name: str, value: Any, registry: Registry | None) -> Any:
    """The value that was built for a parameter, in that parameter's type. Refuses a wrong one."""
    parameter = call.configurable.parameters.get(name)
    if parameter is None or name not in call.bindings or value is parameter.default:
        return value
    if parameter.annotation is Any and type(parameter.default) is int:
        return int(value) if isinstance(value, float) and value.is_integer() else value
    try:
        return conform(value, parameter.annotation)
    except WrongTypeError:
        binding, written = call.bindings[name], call.arguments[name]
        hint = _hint(written, value, parameter.annotation, registry)
        raise binding.location.error(
            f"{binding.target} must be {describe(parameter.annotation)}, "
            f"not {to_gin(written)}.{hint}"
        ) from None


def _hint(written: Any, value: Any, annotation: Any, registry: Registry | None) -> str:
    with contextlib.suppress(WrongTypeError):
        conform([value], annotation)
        return f" Write [{to_gin(written)}]."
    called_later = "@Name" in describe(annotation)
    for item in written if isinstance(written, list | tuple) else [written]:
        if isinstance(item, Call) and item.called == called_later:
            return (
                " Remove the (): it is called later."
                if item.called
                else f" To call it, write {item}()."
            )
        if isinstance(item, str) and registry:
            with contextlib.suppress(UsageError):
                name = item.lstrip("@").removesuffix("()")
                registry.find(name.rpartition("/")[2], Location(item))
                return f" Write @{name}{'' if called_later else '()'}, without quotes."
    return ""
